"""Choices, history, and what survives a restart."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import PROGRAMS, wait_for

GEMM = {"op": "gemm", "dtype": "fp16", "a": [33, 70], "b": [70, 45], "bias": [45], "name": "fc"}
CONV = {"op": "conv", "x": [2, 3, 9, 9], "w": [4, 3, 3, 3], "padding": "same", "activation": "relu"}
NOW = {"tune": "now"}


def sources(results):
    return [result["source"] for result in results]


def test_a_restart_remembers_the_choice(fresh):
    first = fresh.submit(GEMM | NOW, GEMM | NOW, CONV | NOW)
    assert sources(first) == ["searched", "stored", "searched"]
    fresh.restart()
    again = fresh.submit(GEMM | NOW, GEMM, CONV | {"tune": "auto"})
    assert sources(again) == ["stored"] * 3
    assert [result["choice"] for result in again] == [result["choice"] for result in first]
    assert [result["id"] for result in again] == [4, 5, 6]
    status = fresh.status()
    assert (status["searches"], status["devices"][0]["searcher_pid"]) == (0, 0)


def test_a_heuristic_pick_is_checked_but_never_taken_for_a_search(fresh):
    key = fresh.done(GEMM)["key"]
    fresh.restart()
    assert fresh.done(GEMM)["source"] == "heuristic"
    [record] = fresh.ask("tunings", "show", key[:6])
    assert not record["searched"]
    assert "time_us" not in record
    assert record["candidates"][-1]["error"] < 1e-2
    time.sleep(1)
    assert fresh.status()["searches"] == 0
    assert fresh.done(GEMM | NOW)["source"] == "searched"


def test_exhaustive_searches_again_after_now_but_only_once(fresh):
    job = {"op": "gemm", "dtype": "fp64", "a": [8, 8], "b": [8, 8]}
    modes = ["now", "exhaustive", "exhaustive", "now"]
    assert [fresh.done(job | {"tune": mode})["source"] for mode in modes] == [
        "searched",
        "searched",
        "stored",
        "stored",
    ]


def test_auto_runs_at_once_and_searches_when_idle(fresh):
    assert fresh.done(GEMM | {"tune": "auto"})["source"] == "heuristic"
    wait_for(lambda: fresh.status()["searches"] == 1, seconds=120)
    assert fresh.done(GEMM)["source"] == "stored"


def test_a_constant_weight_starts_from_the_choice_of_its_plain_twin(fresh):
    searched = fresh.done(GEMM | NOW)
    twin = fresh.done(GEMM | {"b": {"shape": [70, 45], "constant": True}})
    assert (twin["choice"], twin["source"]) == (searched["choice"], "heuristic")
    assert twin["key"] != searched["key"]


def test_a_deterministic_job_gives_the_same_bits_whatever_is_searched(fresh):
    job = {"op": "gemm", "a": [40, 3000], "b": [3000, 24], "deterministic": True}
    results = [fresh.done(job | {"tune": tune, "out": f"{tune}.npy"}) for tune in ("off", "now")]
    assert sources(results) == ["heuristic"] * 2
    assert np.load("off.npy").tobytes() == np.load("now.npy").tobytes()


def test_people_can_read_the_choices_and_the_history(fresh):
    result = fresh.done(GEMM | NOW)
    fresh.refusal({"op": "gemm", "a": "missing.npy", "b": [2, 2], "name": "lost\x1b[2J"})
    assert "gemm fp16 33x45x70 NN +bias" in fresh.run("tunings", "list").stdout
    shown = fresh.run("tunings", "show", result["key"]).stdout
    assert any(line.startswith("*") and line.endswith(result["choice"]) for line in shown.splitlines())
    assert fresh.done(fresh.ask("tunings", "list")[0]["job"])["key"] == result["key"]
    assert fresh.run("tunings", "show", "xyz").returncode == 1
    assert "lost?[2J" in fresh.run("history").stdout
    assert "2 done, 1 failed" in fresh.run("status").stdout
    assert "direct" in fresh.run("kernels").stdout

    with contextlib.closing(sqlite3.connect(fresh.state / "history.db")) as database:
        rows = database.execute(
            "SELECT id, name, state, uid, key, device, device_us, submitted_at FROM jobs"
        ).fetchall()
    assert rows[0][:7] == (1, "fc", "done", os.getuid(), result["key"], result["device"], result["device_us"])
    assert rows[1][2] == "failed"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("store", ["tunings", "history"])
def test_a_store_of_a_newer_format_is_refused_untouched(fresh, store):
    fresh.done(GEMM)
    fresh.stop()
    if store == "tunings":
        (fresh.state / "tunings/FORMAT").write_text("99\n")
    else:
        with contextlib.closing(sqlite3.connect(fresh.state / "history.db")) as database:
            database.execute("PRAGMA user_version = 99")
    before = snapshot(fresh.state)
    run = subprocess.run(fresh.command, capture_output=True, text=True, timeout=60)
    assert run.returncode == 1
    assert "format 99, from a newer fkq" in run.stderr
    assert snapshot(fresh.state) == before


def test_choices_and_ids_survive_a_crash(fresh):
    before = fresh.done(GEMM | NOW)
    fresh.process.kill()
    fresh.process.wait()
    after = fresh.start().done(GEMM)
    assert after["source"] == "stored"
    assert after["id"] > before["id"]


@pytest.mark.parametrize("worker", ["worker_pid", "searcher_pid"])
def test_a_killed_worker_costs_no_job(fresh, worker):
    fresh.done(GEMM)
    pid = fresh.status()["devices"][0][worker]
    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        results = pool.submit(fresh.submit, GEMM, CONV, GEMM)
        wait_for(lambda: fresh.status()["devices"][0]["running" if worker == "worker_pid" else "tuning"] > 0)
        os.kill(pid, signal.SIGKILL)
        assert [result["state"] for result in results.result()] == ["done"] * 3
    assert fresh.status()["devices"][0][worker] not in (0, pid)


def test_one_lost_searcher_bans_nothing(fresh):
    job = {"op": "gemm", "a": [400, 400], "b": [400, 400], "tune": "now"}
    with ThreadPoolExecutor() as pool:
        result = pool.submit(fresh.done, job)
        pid = wait_for(lambda: fresh.status()["devices"][0]["searcher_pid"])
        time.sleep(0.1)
        os.kill(pid, signal.SIGKILL)
        [record] = fresh.ask("tunings", "show", result.result()["key"])
    assert not any("banned" in candidate.get("rejected", "") for candidate in record["candidates"])


def submit_to_a_stopped_searcher(daemon):
    daemon.done(GEMM)
    os.kill(daemon.status()["devices"][0]["searcher_pid"], signal.SIGSTOP)
    words = ["--socket", daemon.socket, "--json", "submit", "gemm", "--a", "9x9", "--b", "9x9", "--tune", "now"]
    client = subprocess.Popen([PROGRAMS / "fkq", *words], stdout=subprocess.PIPE, text=True)
    wait_for(lambda: daemon.status()["devices"][0]["tuning"] == 1)
    return client


def test_a_search_ends_when_its_client_leaves(fresh):
    client = submit_to_a_stopped_searcher(fresh)
    client.kill()
    client.communicate()
    wait_for(lambda: fresh.status()["jobs"]["cancelled"] == 1)
    assert fresh.done(CONV)


def test_a_job_cut_off_by_a_stop_gets_a_result_and_a_row(fresh):
    client = submit_to_a_stopped_searcher(fresh)
    fresh.restart()
    assert "the daemon stopped before" in client.communicate()[0]
    assert fresh.ask("history")[-1]["state"] == "cancelled"
