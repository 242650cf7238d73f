"""What the commands write: no file, id or result is lost, and no user's text steers the terminal."""

import ctypes
import errno
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAMS, wait_for
from wire import DTYPES, gemm, integers

A, B = integers(5, 7), integers(7, 3)
SMALL = gemm([2, 2], [2, 2])


@pytest.fixture(autouse=True)
def factors(in_own_folder):
    np.save("a.npy", A)
    np.save("b.npy", B)


def scaled(out, alpha=1, **keys):
    return gemm("a.npy", "b.npy", out, alpha=alpha, **keys)


def write_jobs(path, jobs):
    Path(path).write_text("".join(json.dumps(job) + "\n" for job in jobs))


def launch(daemon, *words, stdout=subprocess.PIPE):
    command = [PROGRAMS / "fkq", "--socket", daemon.socket, *map(str, words)]
    return subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True)


def detach(daemon, *jobs):
    return [result["id"] for result in daemon.submit(*jobs, flags=["--detach"])]


def kept_ids(daemon):
    """Once all detached jobs have ended."""
    wait_for(lambda: daemon.status()["detached"] == 0)
    return [result["id"] for result in daemon.ask("results")]


def load_safetensors(path):
    """The metadata and each tensor's bytes. The format allows no gaps."""
    contents = Path(path).read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header, data = json.loads(contents[8:start]), contents[start:]
    metadata = header.pop("__metadata__", None)
    starts, ends = zip(*sorted(entry["data_offsets"] for entry in header.values()), strict=True)
    assert (*starts, len(data)) == (0, *ends)
    return metadata, {name: data[slice(*entry["data_offsets"])] for name, entry in header.items()}


def product(alpha=1, dtype="fp32"):
    return (alpha * (A @ B)).astype(DTYPES[dtype]).tobytes()


@pytest.mark.parametrize("detached", [False, True])
def test_several_jobs_write_one_safetensors_file(daemon, detached):
    jobs = [
        scaled("qkv.safetensors:q", out_dtype="fp16"),
        scaled("qkv.safetensors:k", 2),
        scaled("qkv.safetensors:v", 3),
    ]
    results = daemon.ask("wait", "--remove", *detach(daemon, *jobs)) if detached else daemon.submit(*jobs)
    assert [result["state"] for result in results] == ["done"] * 3
    assert load_safetensors("qkv.safetensors")[1] == {"q": product(1, "fp16"), "k": product(2), "v": product(3)}


def test_the_parts_of_a_split_share_a_file_and_a_later_job_reads_one(daemon):
    split = scaled(["y.safetensors:left", "y.safetensors:right"], split=[1, 2])
    daemon.submit(split, gemm("y.safetensors:right", "y.safetensors:right", "y.safetensors:square", trans_a=True))
    left, right = np.split(A @ B, [1], axis=1)
    expected = {"left": left.tobytes(), "right": right.tobytes(), "square": (right.T @ right).tobytes()}
    assert load_safetensors("y.safetensors")[1] == expected


def test_a_safetensors_file_keeps_what_it_held(daemon):
    header = {"__metadata__": {"format": "pt"}, "mask": {"dtype": "BOOL", "shape": [3], "data_offsets": [0, 3]}}
    text = json.dumps(header).encode()
    Path("m.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + b"\1\0\1")
    for alpha in (1, 2):
        daemon.done(scaled("m.safetensors:y", alpha))
    daemon.ask("tensor", "put", "a", "a.npy")
    daemon.ask("tensor", "get", "a", "m.safetensors:a")
    expected = {"mask": b"\1\0\1", "y": product(2), "a": A.tobytes()}
    assert load_safetensors("m.safetensors") == ({"format": "pt"}, expected)


def test_processes_that_add_to_one_file_lose_nothing(daemon):
    alphas = range(1, 7)
    for alpha in alphas:
        write_jobs(f"{alpha}.jsonl", [scaled(f"y.safetensors:{alpha}", alpha)])
    for process in [launch(daemon, "submit", f"{alpha}.jsonl") for alpha in alphas]:
        assert process.communicate()[1] == ""
    assert load_safetensors("y.safetensors")[1] == {str(alpha): product(alpha) for alpha in alphas}


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("model.onnx", b"\x08\x07\x12\x07pytorch"),
        ("model.bin", b"PK\3\4"),
        ("notes", b"Dear diary"),
        ("archive.npy", b"PK\3\4"),
        ("cut.safetensors", b"\xff\0\0\0\0\0\0\0{"),
    ],
)
def test_a_file_of_another_format_is_not_overwritten(daemon, name, contents):
    Path(name).write_bytes(contents)
    os.symlink(name, "link.npy")
    daemon.ask("tensor", "put", "a", "a.npy")
    for out in (name, "link.npy"):
        assert "cannot write" in daemon.refusal(scaled(out))
        assert daemon.run("tensor", "get", "a", out).returncode == 1
        assert daemon.run("tunings", "report", "--out", out).returncode == 2
    assert Path(name).read_bytes() == contents


def test_a_link_to_a_file_that_is_yet_to_be_written_is_followed(daemon):
    Path("scratch").mkdir()
    os.symlink("scratch/y.npy", "y.npy")
    daemon.done({"op": "gemm", "a": {"values": [[2]]}, "b": {"values": [[3]]}, "out": "y.npy"})
    assert Path("y.npy").is_symlink()
    assert np.load("scratch/y.npy").tolist() == [[6]]


def test_a_command_does_not_overwrite_its_own_input(daemon):
    write_jobs("jobs", [scaled("jobs")])
    assert daemon.run("submit", "jobs").returncode == 1
    assert json.loads(Path("jobs").read_text()) == scaled("jobs")
    daemon.done(SMALL | {"tune": "now"})
    export = daemon.run("tunings", "export").stdout
    for name in ("e.jsonl", "e.html"):
        Path(name).write_text(export)
        assert daemon.run("tunings", "report", name, "--out", name).returncode == 2
        assert Path(name).read_text() == export


def test_wait_spares_a_file_that_appeared_after_the_submit(daemon):
    [job] = detach(daemon, scaled("y"))
    Path("y").write_text("Dear diary")
    assert daemon.run("wait", "--remove", job).returncode == 1
    assert Path("y").read_text() == "Dear diary"
    Path("y").unlink()
    assert daemon.run("wait", "--remove", job).returncode == 0
    assert np.array_equal(np.load("y"), A @ B)


def run_on_full_disk(daemon, *words):
    with open("/dev/full", "w") as full, launch(daemon, *words, stdout=full) as process:
        errors = process.communicate()[1]
    assert process.returncode == 1
    assert "cannot write" in errors
    return errors


@pytest.mark.parametrize(
    "command",
    [
        "status",
        "--json status",
        "queue",
        "results",
        "history --csv",
        "kernels",
        "tensor list",
        "tunings list",
        "--help",
    ],
)
def test_a_command_that_cannot_print_fails(daemon, command):
    run_on_full_disk(daemon, *command.split())


def test_ids_and_results_that_cannot_be_printed_are_not_lost(fresh):
    write_jobs("jobs.jsonl", [scaled("y.npy", name="kept")] * 3)
    errors = run_on_full_disk(fresh, "--json", "submit", "--detach", "jobs.jsonl")
    ids = [int(word) for word in re.search(r"ids: ([\d ]+)", errors)[1].split()]
    assert len(ids) == 3
    run_on_full_disk(fresh, "--json", "wait", "--remove", *ids)
    assert kept_ids(fresh) == ids
    first = fresh.ask("results")[0]
    assert (first["name"], first["state"], first["out"]) == ("kept", "done", [os.path.abspath("y.npy")])
    assert "kept" in fresh.run("results").stdout
    fresh.ask("wait", "--remove", *ids)
    assert kept_ids(fresh) == []


def fail_every_fsync():
    """Folders are flushed with fsync, and files with fdatasync."""
    allow, fail_with = 0x7FFF0000, 0x00050000
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    seccomp.seccomp_rule_add(rules, fail_with | errno.EIO, seccomp.seccomp_syscall_resolve_name(b"fsync"), 0)
    seccomp.seccomp_load(rules)


def test_a_result_is_removed_only_once_its_folder_is_on_disk(daemon):
    [job] = detach(daemon, scaled("y.npy"))
    [result] = daemon.ask("wait", "--remove", job, preexec_fn=fail_every_fsync)
    assert result["state"] == "failed"
    assert "Input/output error" in result["error"]["message"]
    assert daemon.ask("wait", "--remove", job)[0]["state"] == "done"


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_submit_prints_every_id_that_was_spooled(fresh, interruption):
    fresh.run("device", "drain", fresh.status()["devices"][0]["device"])
    write_jobs("jobs.jsonl", [SMALL] * 5000)
    with launch(fresh, "--json", "submit", "--detach", "jobs.jsonl") as process:
        lines = [process.stdout.readline()]
        process.send_signal(interruption)
        lines += process.stdout.readlines()
    assert process.returncode == -interruption
    assert len(lines) < 5000
    assert [json.loads(line)["id"] for line in lines] == sorted(job["id"] for job in fresh.ask("queue", "-n", 5000))
    fresh.kill()


def test_escape_characters_never_reach_the_terminal(daemon):
    text = "\x1b[2J\x9b2J\x07"
    write_jobs(text, [SMALL | {"name": text}, scaled(f"{text}/y.npy"), SMALL | {"family": text}, SMALL | {text: 1}])
    Path(f"empty{text}").touch()
    fkq = [PROGRAMS / "fkq", "--socket", daemon.socket]
    for command in [
        [*fkq, "submit", f"missing{text}"],
        [*fkq, "submit", f"empty{text}"],
        [*fkq, "submit", b"missing\x9b2J"],
        [*fkq, "submit", text],
        [*fkq, "submit", "--json", text],
        [*fkq, "shapes", text],
        [*fkq, "history", "--csv"],
        [*fkq, "status", f"--{text}"],
        [*fkq, "wait", text],
        [PROGRAMS / "fkqd", f"--{text}"],
        [PROGRAMS / "fkqd", "--check-config", "--config", f"missing{text}"],
    ]:
        output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
        assert b"2J" in output, command
        assert not re.search(b"[\x1b\x9b\x07]", output), command
