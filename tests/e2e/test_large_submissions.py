"""Job files of any length, and more jobs with files than there are descriptors."""

import gzip
import json
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAMS, Daemon, fkq, wait_for
from wire import Wire, gemm, integers, memfd, passed

A, B = integers(5, 7), integers(7, 3)
LINE = json.dumps(gemm([2, 2], [2, 2])) + "\n"
MIB = 2**20


def run_measured(daemon, *words):
    """The first result of a command, and its peak memory in MiB until then. The rest must fill a pipe."""
    # Sanitizers are told not to hoard what is freed.
    environment = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    command = [PROGRAMS / "fkq", "--socket", daemon.socket, "--json", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        first = json.loads(process.stdout.readline())
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.kill()
    return first, int(status.split("VmHWM:")[1].split()[0]) / 1024


def test_memory_does_not_grow_with_the_job_file(daemon):
    peaks = []
    for lines in (2_000, 40_000):
        Path("jobs.jsonl").write_text(LINE * lines)
        first, peak = run_measured(daemon, "submit", "jobs.jsonl")
        assert first["state"] == "done"
        peaks.append(peak)
    assert peaks[1] < peaks[0] + 8


def test_an_overlong_line_fails_alone_and_is_not_held(daemon):
    peaks = []
    for size in (20 * MIB, 80 * MIB):
        Path("jobs.jsonl").write_text('{"op": "gemm", "a": {"values": [' + "1," * (size // 2) + "1]}}\n" + LINE * 2000)
        first, peak = run_measured(daemon, "submit", "jobs.jsonl")
        assert "line 1 is longer than 16777216 bytes" in first["error"]["message"]
        peaks.append(peak)
    assert peaks[1] < peaks[0] + 8


def test_a_shape_of_millions_of_axes_is_refused_in_little_memory(daemon):
    Path("jobs.jsonl").write_text('{"op": "gemm", "b": [2, 2], "a": [' + "1," * (7 * MIB) + "1]}\n" + LINE * 2000)
    first, peak = run_measured(daemon, "submit", "jobs.jsonl")
    assert "line 1: a job without `values` may have 262144 items" in first["error"]["message"]
    assert peak < 300


def test_a_packed_job_file_is_named_as_such(daemon):
    Path("jobs.gz").write_bytes(gzip.compress(LINE.encode()))
    assert "pipe it through `gzip -dc`" in daemon.run("submit", "jobs.gz").stderr


def test_the_rest_of_an_overlong_line_is_not_parsed(daemon):
    # Read token by token, the rest would open a comment that is never closed.
    Path("jobs.jsonl").write_text('{"op": "gemm", "a": [' + "1," * (9 * MIB) + "/*\n" + LINE)
    first, second = map(json.loads, daemon.run("--json", "submit", "jobs.jsonl").stdout.splitlines())
    assert "line 1 is longer than 16777216 bytes" in first["error"]["message"]
    assert second["state"] == "done"


def test_an_overlong_job_of_many_lines_fails_alone(daemon):
    Path("jobs.jsonl").write_text('{"op": "gemm", "a": [\n' + ("1," * 512 + "\n") * 18_000 + "1]}\n" + LINE)
    results = map(json.loads, daemon.run("--json", "submit", "jobs.jsonl").stdout.splitlines())
    assert [result["state"] for result in results] == ["failed", "done"]


def test_shapes_reads_a_job_file_of_any_length():
    [job] = fkq("shapes", "-", input=(LINE + "#" + "-" * MIB + "\n") * 138).stdout.splitlines()
    assert json.loads(job)["calls"] == 138


def test_a_long_job_file_may_come_through_a_pipe(daemon):
    results = daemon.ask("submit", "-", input=(LINE + " " * MIB) * 6)
    assert [result["state"] for result in results] == ["done"] * 6


@pytest.mark.parametrize("line", ["step 1 of the training\n", '{"loss": 0.3}\n', "[cublasLt][7][Api] A=0X7F00\n"])
def test_a_log_is_refused_by_its_start(daemon, line):
    command = [PROGRAMS / "fkq", "--socket", daemon.socket, "submit", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        try:
            # The input stays open, so an answer cannot have waited for its end.
            process.stdin.write(line.encode() * 2000)
            assert process.wait(20) == 2
            assert b"there is no job up to line" in process.stderr.read()
        finally:
            process.kill()


def test_a_log_is_no_export_by_its_start(daemon):
    run = daemon.run("tunings", "import", "-", input="step 1 of the training\n" * 5000)
    assert run.returncode == 1
    assert "no choice up to line 1000" in run.stderr.splitlines()[-1]


def test_a_broken_line_fails_the_readers_of_its_output(daemon):
    np.save("y.npy", A)
    lines = [json.dumps(gemm([5, 7], [7, 7], "y.npy"))[:-1], json.dumps(gemm("y.npy", [7, 2]))]
    assert "earlier job, which failed" in daemon.ask("submit", "-", input="\n".join(lines))[1]["error"]["message"]


@pytest.fixture
def few_descriptors(tmp_path):
    """A daemon that may open 1,024 files."""
    daemon = Daemon(tmp_path)
    daemon.command = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "-", *daemon.command]
    yield daemon.start()
    daemon.stop()


def test_clients_wait_for_descriptors(few_descriptors):
    np.save("a.npy", A), np.save("b.npy", B)
    device = few_descriptors.status()["devices"][0]["device"]
    few_descriptors.ask("device", "drain", device)
    clients = []
    for client, count in enumerate([400, 60, 60, 60]):
        jobs = [gemm("a.npy", "b.npy", f"{client}-{job}.npy", alpha=job) for job in range(count)]
        Path(f"{client}.json").write_text(json.dumps(jobs))
        clients.append(
            subprocess.Popen(
                [PROGRAMS / "fkq", "--socket", few_descriptors.socket, "submit", f"{client}.json"],
                stdout=subprocess.DEVNULL,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024)),
            )
        )
    # The user's share is 256 descriptors, and each job has three. Commands without files are still answered.
    wait_for(lambda: len(few_descriptors.ask("queue", "-n", 100)) >= 256 // 3)
    few_descriptors.ask("device", "resume", device)
    assert [client.wait(120) for client in clients] == [0] * 4
    for job in range(400):
        assert np.array_equal(np.load(f"0-{job}.npy"), job * (A @ B))


def test_a_program_that_sends_ahead_waits_for_descriptors(few_descriptors):
    device = few_descriptors.status()["devices"][0]["device"]
    few_descriptors.ask("device", "drain", device)
    with Wire(few_descriptors) as wire:
        for _ in range(10):
            wire.send(gemm(passed(A, 0), passed(A, 39), trans_b=True), fds=[memfd(A.tobytes()) for _ in range(40)])
        few_descriptors.ask("device", "resume", device)
        assert [wire.receive()["state"] for _ in range(10)] == ["done"] * 10
