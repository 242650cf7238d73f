"""Jobs that no client waits for."""

import os
import time
from pathlib import Path

import numpy as np
from conftest import stopped, wait_for
from wire import Wire, gemm, integers

A, B = integers(5, 7), integers(7, 4)
DETACH = ["--detach"]


def detach(daemon, *jobs):
    results = daemon.submit(*jobs, flags=DETACH)
    assert [result["state"] for result in results] == ["queued"] * len(jobs), results
    return [result["id"] for result in results]


def spooled(daemon):
    return sorted(path.suffix for path in (daemon.state / "spool").iterdir())


def test_a_detached_job_needs_neither_its_files_nor_its_folder_later(fresh, tmp_path):
    np.save("a.npy", A), np.save("b.npy", B)
    fresh.run("device", "drain", fresh.status()["devices"][0]["device"])
    [job] = detach(fresh, gemm("a.npy", "b.npy", ["left.npy", "right.safetensors:r"], split=[1, 3], name="later"))
    assert [(row["id"], row["detached"]) for row in fresh.ask("queue")] == [(job, True)]
    Path("a.npy").unlink(), Path("b.npy").write_text("junk")
    fresh.kill()
    fresh.start().run("device", "resume", fresh.status()["devices"][0]["device"])
    for _ in range(2):
        [result] = fresh.ask("wait", job, cwd="/")
        assert (result["state"], result["name"], result["id"]) == ("done", "later", job)
        assert np.array_equal(np.load(tmp_path / "left.npy"), (A @ B)[:, :1])
        assert Path("right.safetensors").read_bytes().endswith((A @ B)[:, 1:].tobytes())
        Path("left.npy").unlink()
        fresh.restart()
    assert [row["id"] for row in fresh.ask("history")] == [job]
    assert fresh.run("wait", "--remove", job).returncode == 0
    assert "no detached job" in fresh.ask("wait", job)[0]["error"]["message"]
    assert spooled(fresh) == []


def test_only_the_named_tensor_is_spooled_under_a_quota(start):
    daemon = start("[quotas]\nspool_bytes = '100KiB'")
    big, small = integers(300, 300), integers(4, 4)
    header = (
        b'{"big":{"dtype":"F32","shape":[300,300],"data_offsets":[0,360000]},'
        b'"small":{"dtype":"F32","shape":[4,4],"data_offsets":[360000,360064]}}'
    )
    Path("m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + big.tobytes() + small.tobytes())
    [job] = detach(daemon, gemm("m.safetensors:small", "m.safetensors:small", "y.npy"))
    daemon.ask("wait", job)
    assert np.array_equal(np.load("y.npy"), small @ small)
    [refused] = daemon.submit(gemm("m.safetensors:big", [300, 2]), flags=DETACH)
    assert refused["error"]["code"] == "over_limit"
    assert "quotas.spool_bytes" in refused["error"]["message"]


def test_what_cannot_outlast_its_client_is_refused(daemon, wire):
    kept = wire.put("w", B)
    jobs = [gemm([5, 7], "@w"), gemm([5, 7], [7, 4], "@w"), gemm([5, 7], [7, 4], "y.npy"), gemm("y.npy", [4, 4])]
    results = daemon.submit(*jobs, flags=DETACH)
    assert [result["state"] for result in results] == ["failed", "failed", "queued", "failed"]
    assert all("cannot use @w" in result["error"]["message"] for result in results[:2])
    assert "only with `fkq wait`" in results[3]["error"]["message"]
    assert np.array_equal(wire.get("w"), kept)
    assert daemon.run("submit", "--detach", "--print", "-", input="").returncode == 2


def test_failures_and_cancellations_are_results_too(fresh):
    fresh.done(gemm([2, 2], [2, 2]))
    [failing] = detach(fresh, gemm([2, 2], [2, 2], family="lower"))
    assert fresh.ask("wait", failing)[0]["error"]["code"] == "unsupported"
    with stopped(fresh.status()["devices"][0]["searcher_pid"]):
        ids = detach(fresh, *[gemm([3, 3], [3, 3])] * 40)
        assert fresh.run("cancel", ids[0], ids[-1]).returncode == 0
        fresh.kill()
    fresh.start()
    assert [result["state"] for result in fresh.ask("wait", *ids)] == ["cancelled", *["done"] * 38, "cancelled"]
    fresh.restart()
    assert [result["state"] for result in fresh.ask("wait", failing, ids[0])] == ["failed", "cancelled"]


def test_an_output_that_cannot_be_written_is_kept_for_the_next_wait(fresh):
    Path("out").mkdir()
    [job] = detach(fresh, gemm([2, 2], [2, 2], "out/y.npy"))
    Path("out").rmdir()
    assert "wait again" in fresh.ask("wait", "--remove", job)[0]["error"]["message"]
    Path("out").mkdir()
    assert fresh.run("wait", job).returncode == 0
    assert np.load("out/y.npy").shape == (2, 2)


def test_a_stop_is_bounded_and_leaves_unfinished_jobs_for_the_next_daemon(start):
    daemon = start("stop_seconds = 1")
    daemon.done(gemm([2, 2], [2, 2]))
    with stopped(daemon.status()["devices"][0]["worker_pid"]):
        ids = detach(daemon, *[gemm([2, 2], [2, 2])] * 3)
        daemon.stop()
    assert spooled(daemon) == [".draft"] * 3 + [".job"] * 3
    assert [result["state"] for result in daemon.start().ask("wait", *ids)] == ["done"] * 3
    assert spooled(daemon) == [".result"] * 3


def test_a_damaged_job_fails_alone_and_its_file_is_kept(fresh):
    np.save("a.npy", A)
    fresh.run("device", "drain", fresh.status()["devices"][0]["device"])
    ids = detach(fresh, *[gemm("a.npy", [7, 2])] * 3)
    fresh.kill()
    os.truncate(fresh.state / f"spool/{ids[0]}-{os.getuid()}.job", 20)
    with (fresh.state / f"spool/{ids[1]}-{os.getuid()}.job").open("r+b") as file:
        file.write(b"\x55")
    fresh.start().run("device", "resume", fresh.status()["devices"][0]["device"])
    *damaged, whole = fresh.ask("wait", *ids)
    assert ["damaged" in result["error"]["message"] for result in damaged] == [True, True]
    assert whole["state"] == "done"
    assert len(list(fresh.state.glob("spool/*.damaged-*"))) == 2


def test_results_expire(start):
    daemon = start("[retention]\ndetached_seconds = 1")
    [job] = detach(daemon, gemm([2, 2], [2, 2]))
    wait_for(lambda: daemon.status()["detached"] == 0)
    wait_for(lambda: spooled(daemon) == [])
    assert "expires after 1 s" in daemon.ask("wait", job)[0]["error"]["message"]


def test_a_waiting_clients_row_is_on_disk_soon_after_its_result(fresh):
    with Wire(fresh) as wire:
        [result] = wire.done(gemm([2, 2], [2, 2]))
        # The promise is 100 ms. The rest allows for a busy test machine's disk.
        time.sleep(1)
        fresh.kill()
    assert [row["id"] for row in fresh.start().ask("history")] == [result["id"]]
