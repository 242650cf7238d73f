"""Workers that crash, hang, fail to start, or are asked to leave."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import stopped, wait_for
from wire import Wire, gemm, integers

X, W = integers(4, 8), integers(8, 8)
SMALL = gemm([4, 8], [8, 8])
FAULTY = SMALL | {"family": "faulty"}


def faults():
    return len(Path("faults").read_text().splitlines())


@pytest.mark.parametrize(("alpha", "config"), [(666, ""), (667, "[workers]\nhang_seconds = 1")])
def test_a_kernel_that_writes_out_of_bounds_or_hangs_fails_alone(start, alpha, config):
    daemon = start(faulty=True)
    with Wire(daemon) as culprit, Wire(daemon) as other:
        other.put("x", X), other.put("w", W)
        number, memory = other.share(200 * X.nbytes)
        jobs = [gemm("@x", "@w", {"memory": number, "offset": job * X.nbytes}, alpha=job) for job in range(200)]
        other.done(jobs[0], FAULTY)
        daemon.reload(config)
        with stopped(other.device()["worker_pid"]):
            culprit.send(FAULTY | {"alpha": alpha})
            wait_for(lambda: daemon.status()["devices"][0]["running"] == 1)
            other.send(*jobs)
        began = time.monotonic()
        assert culprit.receive()["error"]["code"] == "device_fault"
        failed = time.monotonic()
        assert {other.receive()["state"] for _ in jobs} == {"done"}
        print(f"The culprit failed after {failed - began:.2f} s; the rest ended after {time.monotonic() - began:.2f} s")
        assert np.array_equal(
            np.frombuffer(memory[:], np.float32).reshape(200, 4, 8), [job * X @ W for job in range(200)]
        )
        other.done(jobs[1])
        print(f"The next job was done {time.monotonic() - failed:.2f} s after that failure")
        assert (other.device()["restarts"], other.device()["state"]) == (2, "ready")


@pytest.mark.parametrize(("k", "config"), [(66, ""), (67, "[workers]\nhang_seconds = 3")])
def test_a_candidate_that_kills_or_hangs_a_search_does_so_once(start, k, config):
    daemon = start(config, faulty=True)
    job = gemm([4, k], [k, 4], family="faulty")
    assert daemon.done(job)["choice"] == "faulty(variant=2)"
    daemon.restart()
    result = daemon.done(job | {"tune": "now"})
    [record] = daemon.ask("tunings", "show", result["key"])
    assert record["candidates"][0]["rejected"].startswith("banned: ")
    assert faults() == 1


def test_a_searching_worker_that_starts_slowly_has_not_hung(start):
    daemon = start("[workers]\nhang_seconds = 2", devices="cpu", faulty=True)
    worker = daemon.programs / "fkq-worker-cpu"
    real = worker.resolve()
    worker.unlink()
    worker.write_text(f'#!/bin/sh\nsleep 3\nexec "{real}" "$@"\n')
    worker.chmod(0o755)
    daemon.done(SMALL)
    assert "worker is lost" not in daemon.log.read_text()


def test_a_stored_plan_that_no_longer_builds_is_searched_again(start):
    daemon = start(faulty=True)
    before = daemon.done(FAULTY | {"tune": "now"})["choice"]
    Path("stale").write_text(before[-2])
    daemon.restart()
    after = daemon.done(FAULTY | {"tune": "now"})
    assert (after["source"], after["choice"] != before) == ("searched", True)


def test_uploads_come_back_and_lost_results_say_so(fresh):
    with Wire(fresh) as wire:
        wire.put("x", X), wire.put("w", W)
        wire.done(gemm("@x", "@w", "@y"))
        os.kill(wire.device()["worker_pid"], signal.SIGKILL)
        wait_for(lambda: wire.device()["restarts"] == 1)
        assert {row["name"]: row["state"] for row in wire.ask("tensor_list")["tensors"]}["y"] == "lost"
        lost, again, after = wire.run(gemm("@y", "@w"), gemm("@x", "@w", "@y"), gemm("@y", "@w", "@z"))
        assert lost["error"]["message"].startswith("@y was lost with the worker")
        assert (again["state"], after["state"]) == ("done", "done")
        assert np.array_equal(wire.get("z"), X @ W @ W)


def test_a_device_that_keeps_failing_is_shown_and_tried_again(start):
    daemon = start(faulty=True)
    [device] = daemon.status()["devices"]
    worker = daemon.programs / f"fkq-worker-{device['device'].split(':')[0]}"
    daemon.done(SMALL)
    worker.rename("away")
    os.kill(device["worker_pid"], signal.SIGKILL)
    assert "keeps failing: cannot start" in daemon.refusal(SMALL)
    [detached] = daemon.submit(SMALL, flags=["--detach"])
    assert "failing" in daemon.run("status").stdout
    assert "PROBLEM" in daemon.run("doctor").stdout
    Path("away").rename(worker)
    assert daemon.ask("wait", detached["id"])[0]["device"] == device["device"]
    assert [
        int(line.split(" in ")[1].split()[0]) for line in daemon.log.read_text().splitlines() if "tried again" in line
    ][:3] == [250, 500, 1000]


def test_draining_frees_the_device_and_loses_no_tensor(fresh):
    with Wire(fresh) as wire:
        wire.put("x", X), wire.put("w", W)
        wire.done(gemm("@x", "@w", "@y"))
        name = wire.device()["device"]
        assert "is drained" in fresh.run("device", "drain", name).stdout
        device = wire.device()
        assert (device["state"], device["worker_pid"], device["searcher_pid"]) == ("drained", 0, 0)
        assert np.array_equal(wire.get("y"), X @ W)
        wire.send(gemm("@y", "@w", "@z"))
        assert wait_for(lambda: fresh.ask("queue"))[0]["awaits"] == "its device"
        assert fresh.status()["devices"][0]["worker_pid"] == 0
        assert fresh.run("device", "resume", name).returncode == 0
        assert wire.receive()["state"] == "done"
        assert np.array_equal(wire.get("z"), X @ W @ W)
    assert "this daemon has" in fresh.run("device", "drain", "cuda:9").stderr


def test_jobs_leave_a_drained_device_for_another(start):
    with Wire(start(devices="cpu:0,cpu:1")) as wire:
        wire.put("w", W, device="cpu:0")
        wire.done(gemm("@w", "@w", "@y"))
        wire.ask("drain", device="cpu:0")
        assert wire.done(gemm("@y", "@w", "@z"))[0]["device"] == "cpu:1"
        assert np.array_equal(wire.get("z"), W @ W @ W)


def test_an_idle_worker_leaves_unless_it_holds_tensors(start):
    with Wire(start("[workers]\nidle_exit_seconds = 1")) as wire:
        wire.done(SMALL | {"out": "@y"})
        time.sleep(2.5)
        assert wire.device()["state"] == "ready"
        wire.ask("tensor_remove", name="y")
        wait_for(lambda: wire.device()["state"] == "asleep")
        assert (wire.device()["worker_pid"], wire.device()["searcher_pid"]) == (0, 0)
        wire.done(SMALL)
        assert wire.device()["restarts"] == 0
