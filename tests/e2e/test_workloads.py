"""`fkq tune`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAMS, fkq

LOGS = Path(__file__).parent / "logs"


def gemm(size, **keys):
    return {"op": "gemm", "a": [size, 8], "b": [8, 8]} | keys


def write(name, *jobs):
    Path(name).write_text("".join(json.dumps(job) + "\n" for job in jobs))
    return name


def records_in(run, status=0):
    assert run.returncode == status, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def test_a_log_is_searched_once_and_its_calls_are_stored(fresh):
    Path("app.log").write_text((LOGS / "cublaslt.log").read_text().splitlines(keepends=True)[6] * 5)
    run = fresh.run("--json", "tune", "app.log")
    [record] = records_in(run)
    assert (record["problem"], record["calls"], record["searched"]) == ("gemm fp32 72x56x40 TN", 5, True)
    assert "[1/1] searched gemm fp32" in run.stderr
    assert [stored["calls"] for stored in fresh.ask("tunings", "list")] == [5]
    assert "1 already done" in fresh.run("tune", "-", input=run.stdout).stderr
    assert fresh.status()["searches"] == 1


def test_the_table_is_weighted_by_calls(daemon):
    jobs = write("jobs", gemm(32), gemm(4, calls=600_000), gemm(4, calls=400_000))
    rare, common = records_in(daemon.run("--json", "tune", jobs))
    headings, first, second, total = [
        re.split(" {2,}", line.strip()) for line in daemon.run("tune", jobs).stdout.splitlines()[:4]
    ]
    assert headings == ["KEY", "PROBLEM", "CALLS", "DEFAULT", "TUNED", "GAIN", "OVER FLOOR", "SHARE", "PLAN"]
    assert first[:3] + first[-1:] == [common["key"][:8], common["problem"], "1000000", common["choice"]]
    assert second[1] == rare["problem"]
    assert first[6] == f"{common['time_us'] / common['floor_us']:.2f}x"
    usual = sum(record["calls"] * record["library"]["time_us"] for record in (rare, common))
    tuned = sum(record["calls"] * record["time_us"] for record in (rare, common))
    assert (total[1], total[4]) == ("1000001", f"{usual / tuned:.2f}x")


def test_a_bad_job_fails_alone_and_no_output_is_written(daemon):
    np.save("x.npy", np.ones((3, 8), np.float32))
    assert daemon.run("tensor", "put", "weight", "x.npy").returncode == 0
    jobs = [gemm(3, a="x.npy", out="y.npy"), gemm(3, b=[9, 9]), gemm(3, device="cuda:99", b=[8, 2])]
    run = daemon.run("--json", "tune", write("jobs", *jobs, gemm(5, b="@weight", trans_b=True)))
    assert [record["job"]["b"] for record in records_in(run, 1)] == [[8, 8], {"shape": [3, 8], "constant": True}]
    assert "jobs:2: the inner sizes differ" in run.stderr
    assert "1 failed" in run.stderr
    assert not Path("y.npy").exists()


def test_an_interrupted_run_resumes(fresh):
    jobs = write("jobs", *(gemm(size, b=[8, 200]) for size in range(200, 206)))
    with subprocess.Popen([PROGRAMS / "fkq", "--socket", fresh.socket, "tune", jobs], stderr=subprocess.PIPE) as first:
        next(line for line in first.stderr if line.startswith(b"[2/6]"))
        first.kill()
    run = fresh.run("--json", "tune", jobs)
    assert len(records_in(run)) == 6
    assert int(re.search(r"(\d) already done", run.stderr)[1]) >= 2


def test_shards_cover_each_problem_once_in_any_order_and_numbering(daemon):
    jobs = [gemm(size) for size in range(10, 15)]
    write("forward", *jobs)
    write("backward", *reversed(jobs))

    def sizes(shard, name):
        return [record["job"]["a"][0] for record in records_in(daemon.run("--json", "tune", "--shard", shard, name))]

    assert sizes("0/2", "forward") == sizes("0/2", "backward") == sizes("2/2", "forward") == [14, 12, 10]
    assert sizes("1/2", "backward") == [13, 11]
    assert sizes("8/9", "forward") == []


@pytest.mark.parametrize(
    "words",
    [[], ["missing"], ["jobs", "--stale"], ["jobs", "--libraries", "."]]
    + [["jobs", f"--shard={shard}"] for shard in ("3/2", "0/0", "-1/2", "1", "a/b")],
)
def test_wrong_usage(daemon, words):
    write("jobs", gemm(1))
    run = daemon.run("tune", *words)
    assert (run.returncode, run.stdout) == (2, "")


def test_the_daemons_configuration_may_change_keys_or_forbid_searches(start):
    daemon = start('[jobs]\nworkspace_limit = "1MiB"\n')
    [record] = records_in(daemon.run("--json", "tune", write("jobs", gemm(2, calls=7))))
    assert (record["job"]["workspace_limit"], record["searched"]) == (2**20, True)
    assert [stored["calls"] for stored in daemon.ask("tunings", "list")] == [7]
    run = daemon.run("tune", write("jobs", gemm(2, deterministic=True)))
    assert (run.returncode, "1 deterministic" in run.stderr) == (0, True)
    daemon.reload('[jobs]\ntune = "off"\nmax_tune = "off"\n')
    run = daemon.run("tune", write("jobs", gemm(3)))
    assert (run.returncode, "max_tune" in run.stderr) == (1, True)


@pytest.fixture
def private(tmp_path, monkeypatch):
    """The environment of a private daemon on the CPU. Returns a folder with an OpenBLAS of another version."""
    for name in ("STATE_HOME", "CONFIG_HOME", "RUNTIME_DIR"):
        monkeypatch.setenv(f"XDG_{name}", str(tmp_path))
    monkeypatch.delenv("FKQ_SOCKET", raising=False)
    if Path("/run/fkq/fkqd.sock").exists():
        pytest.skip("this host has a system service")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert fkq("status").returncode == 0
    [device] = records_in(fkq("--json", "status"))[0]["devices"]
    usual = re.search(r"/\S*libopenblas\S*", Path(f"/proc/{device['worker_pid']}/maps").read_text())[0]
    if Path(usual).is_relative_to(PROGRAMS.parent.resolve()):
        fkq("stop")
        pytest.skip("a bundle's own OpenBLAS cannot be overridden")
    version = device["environment"]["libraries"].split()[1].encode()
    folder = tmp_path / "site/nvidia/openblas/lib"
    folder.mkdir(parents=True)
    patched = Path(usual).read_bytes().replace(b"OpenBLAS " + version, b"OpenBLAS 9" + version[1:])
    (folder / "libopenblas.so.0").write_bytes(patched)
    yield folder
    assert fkq("stop").returncode == 0
    (folder / "libopenblas.so.0").unlink()


def libraries_of(record):
    return record["environment"]["libraries"]


def test_other_libraries_last_for_one_command_and_leave_stale_choices(private, monkeypatch):
    jobs = write("jobs", gemm(2, calls=9), gemm(3))
    run = fkq("--json", "tune", "--libraries", private, jobs, env=os.environ | {"FKQ_SOCKET": "nowhere.sock"})
    assert [libraries_of(record)[:10] for record in records_in(run)] == ["openblas 9"] * 2
    assert "with openblas 9" in run.stderr

    [usual] = records_in(fkq("--json", "tune", write("one", gemm(3))))
    assert not libraries_of(usual).startswith("openblas 9")
    [again] = records_in(fkq("--json", "tune", "--stale"))
    assert (again["job"]["a"], again["calls"], libraries_of(again)) == ([2, 8], 9, libraries_of(usual))
    assert "no choice is stale" in fkq("tune", "--stale").stderr

    os.mkdir("bin")
    Path("bin/python3").write_text(f'#!/bin/sh\nPYTHONPATH={private.parents[2]} exec {sys.executable} -S "$@"\n')
    Path("bin/python3").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")
    assert "2 already done" in fkq("tune", "--libraries", "python", jobs).stderr


def test_other_libraries_must_be_usable_and_cost_no_tensor(private):
    jobs = write("jobs", gemm(2))
    np.save("x.npy", np.ones(3, np.float32))
    assert fkq("tensor", "put", "kept", "x.npy").returncode == 0
    run = fkq("tune", "--libraries", private, jobs)
    assert (run.returncode, "it has resident tensors" in run.stderr) == (1, True)
    assert fkq("tensor", "rm", "kept").returncode == 0

    os.mkdir("other")
    run = fkq("tune", "--libraries", "other", jobs)
    assert (run.returncode, "other holds none of" in run.stderr) == (2, True)
    Path("other/libopenblas.so.77").touch()
    run = fkq("tune", "--libraries", "other", jobs)
    assert (run.returncode, "can use none of the libraries" in run.stderr) == (2, True)
    assert "No daemon was running" in fkq("stop").stdout
