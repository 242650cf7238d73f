"""Damaged stores, a full disk, retention, and the state folders of earlier releases."""

import contextlib
import json
import os
import sqlite3
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from conftest import Daemon, wait_for
from wire import Wire, gemm, integers

NOW = gemm([9, 8], [8, 7], tune="now")
FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("*.tar.xz"))


def query(daemon, sql):
    with contextlib.closing(sqlite3.connect(daemon.state / "history.db")) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(sql)]


def scribble(path):
    path.write_bytes(b"\xa5" * max(path.stat().st_size, 64))


DAMAGES = {
    "manifest": lambda store: [scribble(path) for path in store.glob("MANIFEST-*")],
    "no manifest": lambda store: [path.unlink() for path in store.glob("MANIFEST-*")],
    "no current": lambda store: (store / "CURRENT").unlink(),
    "format": lambda store: scribble(store / "FORMAT"),
    "tables": lambda store: [scribble(path) for path in store.glob("*.sst")],
    "one block": lambda store: [
        path.write_bytes(b"\xa5" * 64 + path.read_bytes()[64:]) for path in store.glob("*.sst")
    ],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_tuning_store_is_moved_aside_and_jobs_go_on(fresh, damage):
    fresh.done(NOW)
    fresh.restart()
    fresh.stop()
    DAMAGES[damage](fresh.state / "tunings")
    tables = {path.name: path.read_bytes() for path in fresh.state.glob("tunings/*.sst")}
    assert fresh.start().done(NOW)["source"] == "searched"
    [aside] = fresh.state.glob("tunings.damaged-*")
    assert tables
    assert tables == {path.name: path.read_bytes() for path in aside.glob("*.sst")}
    assert "is damaged, so it was moved to" in fresh.log.read_text()
    fresh.restart()
    assert fresh.done(NOW)["source"] == "stored"


@pytest.mark.parametrize("kept_bytes", [0, 8192])
def test_a_damaged_history_is_moved_aside_and_no_id_is_used_twice(fresh, kept_bytes):
    before = fresh.done(NOW)
    fresh.stop()
    history = fresh.state / "history.db"
    damaged = history.read_bytes()[:kept_bytes].ljust(history.stat().st_size, b"\xa5")
    history.write_bytes(damaged)
    after = fresh.start().done(NOW)
    assert after["id"] > before["id"]
    assert [row["id"] for row in fresh.ask("history")] == [after["id"]]
    assert len([path for path in fresh.state.glob("history.db.damaged-*") if path.name[-1].isdigit()]) == 1


@pytest.fixture
def small_disk(tmp_path):
    """A daemon on a disk of its own, and a way to fill that for a while."""
    daemon = Daemon(tmp_path)
    daemon.state.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", daemon.state], capture_output=True).returncode:
        pytest.skip("needs the right to mount")

    @contextlib.contextmanager
    def full():
        with contextlib.suppress(OSError), (daemon.state / "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass
        yield
        (daemon.state / "filler").unlink()

    try:
        yield daemon.start(), full
        daemon.stop()
    finally:
        subprocess.run(["umount", "--lazy", daemon.state], check=True)


def test_a_full_disk_gives_clear_errors_loses_nothing_and_clears_by_itself(small_disk):
    daemon, full = small_disk
    a = integers(64, 64)
    np.save("a.npy", a)
    later = gemm("a.npy", "a.npy", "y.npy")
    results = [daemon.done(later)]
    name = daemon.status()["devices"][0]["device"]
    daemon.run("device", "drain", name)
    [acknowledged] = daemon.submit(later, flags=["--detach"])
    Path("y.npy").unlink()
    with full():
        daemon.run("device", "resume", name)
        searched = [NOW | {"a": [rows, 8]} for rows in range(1, 5)]
        results += [daemon.done(job) for job in searched]
        [refused] = daemon.submit(later, flags=["--detach"])
        assert refused["error"]["code"] == "store_fault"
        assert "No space left" in refused["error"]["message"]
        wait_for(lambda: len(daemon.status()["troubles"]) == 3)
        assert "Make room" in daemon.run("doctor").stdout
        wait_for(lambda: [row.get("awaits") for row in daemon.ask("queue")] == ["the disk"])
    wait_for(lambda: daemon.status()["troubles"] == [])
    assert daemon.ask("wait", acknowledged["id"])[0]["state"] == "done"
    assert np.array_equal(np.load("y.npy"), a @ a)
    daemon.kill()
    daemon.start()
    assert {row["id"] for row in daemon.ask("history")} == {
        result["id"] for result in (*results, acknowledged, refused)
    }
    assert {daemon.done(job)["source"] for job in searched} == {"stored"}


def test_retention_drops_the_oldest_rows_and_the_cheapest_choices(fresh):
    searched = fresh.done(NOW | {"name": "first"})
    results = [fresh.done(gemm([rows, 3], [3, 3], name=f"job {rows}")) for rows in range(1, 7)]
    fresh.ask("history")
    fresh.reload("[retention]\nhistory_rows = 3\nchoices = 2")
    wait_for(
        lambda: len(fresh.ask("tunings", "list")) == 2 and not query(fresh, "SELECT 1 FROM words WHERE text = 'first'")
    )
    assert [row["id"] for row in fresh.ask("history")] == [result["id"] for result in results[-3:]]
    assert searched["key"] in {record["key"] for record in fresh.ask("tunings", "list")}
    fresh.stop()
    with contextlib.closing(sqlite3.connect(fresh.state / "history.db")) as database, database:
        database.execute("UPDATE runs SET submitted_us = 0 WHERE id = ?", [results[-3]["id"]])
    fresh.config.write_text("[retention]\nhistory_days = 30")
    fresh.start()
    wait_for(lambda: len(fresh.ask("history")) == 2)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_state_folder_of_each_format_opens_whole(tmp_path, fixture):
    """A fixture holds a state folder, and what its own release showed of it."""
    with tarfile.open(fixture) as archive:
        archive.extractall(tmp_path)
    expected = json.loads(Path("expected.json").read_text())
    for path in tmp_path.glob("state/spool/*"):
        path.rename(path.with_stem(f"{path.stem.split('-')[0]}-{os.getuid()}")).touch()
    daemon = Daemon(tmp_path).start()
    try:
        for has_restarted in (False, True):
            assert query(daemon, "SELECT * FROM jobs ORDER BY id")[: len(expected["jobs"])] == expected["jobs"]
            for record in expected["tunings"]:
                shown = [one | {"in_use": record["in_use"]} for one in daemon.ask("tunings", "show", record["key"])]
                assert any(one | record == one for one in shown)
                assert not has_restarted or daemon.done(record["job"])["key"] == record["key"]
            with Wire(daemon) as wire:
                for job, values in expected["detached"].items():
                    assert wire.ask("wait", id=int(job))["data"].startswith(np.float32(values).tobytes())
            assert daemon.done(gemm([2, 2], [2, 2]))["id"] > expected["jobs"][-1]["id"]
            daemon.restart()
        assert not list(daemon.state.glob("*.damaged-*"))
    finally:
        daemon.stop()
