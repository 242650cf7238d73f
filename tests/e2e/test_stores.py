"""A full disk, a busy history, retention, clocks, locks, modes, and the state folders of earlier releases."""

import contextlib
import fcntl
import json
import os
import sqlite3
import stat
import subprocess
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, Daemon, fkq, wait_for
from plugin_builder import build_plugin
from wire import Wire, gemm, integers

DAY = 86_400
NOW = gemm([9, 8], [8, 7], tune="now")
FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("*.tar.xz"))


def query(daemon, sql):
    with contextlib.closing(sqlite3.connect(daemon.state / "history.db")) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(sql)]


@pytest.fixture
def small_disk(tmp_path):
    """A daemon on a disk of its own, and a way to fill that for a while."""
    daemon = Daemon(tmp_path)
    daemon.state.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", daemon.state], capture_output=True).returncode:
        pytest.skip("needs the right to mount")

    @contextlib.contextmanager
    def full():
        # The history would make room when it empties its log.
        wait_for(lambda: not any(log.stat().st_size for log in daemon.state.glob("history.db-wal")))
        with contextlib.suppress(OSError), (daemon.state / "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass
        yield
        (daemon.state / "filler").unlink()

    try:
        yield daemon, full
        if daemon.process:
            daemon.stop()
    finally:
        if daemon.process:
            daemon.kill()
        subprocess.run(["umount", "--lazy", daemon.state], check=True)


def test_a_full_disk_gives_clear_errors_loses_nothing_and_clears_by_itself(small_disk):
    daemon, full = small_disk
    daemon.start()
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


def run_many(daemon, count):
    with Wire(daemon) as wire:
        job = wire.prepare(gemm([1, 1], [1, 1]))
        return [result["id"] for _ in range(count // 1000) for result in wire.done(*[job] * 1000)]


def test_a_daemon_restarts_serves_and_frees_results_on_a_full_disk(small_disk):
    daemon, full = small_disk
    searched = daemon.start().done(NOW)
    [kept] = daemon.submit(gemm([2, 2], [2, 2]), flags=["--detach"])
    daemon.ask("wait", kept["id"])
    daemon.stop()
    with full():
        assert daemon.start().done(NOW)["source"] == "stored"
        ids = run_many(daemon, 5000)
        assert min(ids) > kept["id"]
        history = daemon.run("--json", "history")
        assert [json.loads(line)["id"] for line in history.stdout.splitlines()] == [searched["id"], kept["id"]]
        assert "left out" in history.stderr
        later = daemon.done(NOW | {"a": [3, 8]})
        # The stores try again every two seconds.
        time.sleep(3)
        assert daemon.ask("wait", "--remove", kept["id"])[0]["state"] == "done"
        assert not list(daemon.state.glob("spool/*"))
    wait_for(lambda: daemon.status()["troubles"] == [])
    daemon.restart()
    assert daemon.done(NOW | {"a": [3, 8]})["source"] == "stored"
    assert {*ids, later["id"]} <= {row["id"] for row in query(daemon, "SELECT id FROM jobs")}
    assert daemon.status()["troubles"] == []


def damage_a_result(daemon):
    """Leaves the daemon stopped."""
    [kept] = daemon.start().submit(gemm([2, 2], [2, 2]), flags=["--detach"])
    daemon.ask("wait", kept["id"])
    daemon.stop()
    result = max(daemon.state.glob("spool/*"), key=lambda path: path.stat().st_mtime_ns)
    result.write_bytes(b"x" * result.stat().st_size)


@pytest.mark.parametrize("earlier_reports", [0, 1])
def test_damage_that_is_found_on_a_full_disk_is_still_reported_after_a_crash(small_disk, earlier_reports):
    daemon, full = small_disk
    for _ in range(1 + earlier_reports):
        damage_a_result(daemon)
    with full():
        daemon.start()
        wait_for(lambda: daemon.run("status").stdout.count("is damaged") > earlier_reports)
        daemon.kill()
    assert "Damage was found earlier" in daemon.start().run("status").stdout


def test_a_damaged_tuning_store_serves_its_pins_and_bans_on_a_full_disk(small_disk):
    daemon, full = small_disk
    plain = gemm([3, 8], [8, 7])
    with Wire(daemon.start()) as wire:
        pinned, banned = wire.done(plain, NOW)
        wire.ask("pin", key=pinned["key"], plan=pinned["choice"])
        wire.ask("ban", key=banned["key"], plan=banned["choice"])
    daemon.stop()
    [table] = daemon.state.glob("tunings/*.sst")
    os.truncate(table, table.stat().st_size - 1)

    def assert_honoured():
        assert daemon.done(plain)["source"] == "pinned"
        assert daemon.done(NOW)["choice"] != banned["choice"]
        assert {record["key"] for record in daemon.ask("tunings", "list")} == {pinned["key"], banned["key"]}

    with full():
        daemon.start()
        assert_honoured()
    wait_for(lambda: "was moved to" in daemon.run("status").stdout)
    assert_honoured()


def test_an_unpin_on_a_full_disk_is_not_undone_by_its_old_copy(small_disk):
    daemon, full = small_disk
    plain = gemm([3, 8], [8, 7])
    with Wire(daemon.start()) as wire:
        [pinned] = wire.done(plain)
        wire.ask("pin", key=pinned["key"], plan=pinned["choice"])
    with full():
        # The log's last block has room for it.
        daemon.run("tunings", "unpin", pinned["key"])
        daemon.kill()
    (daemon.state / "tunings/CURRENT").unlink()
    assert daemon.start().done(plain)["source"] != "pinned"


def test_a_first_start_on_a_full_disk_serves_and_recovers(small_disk):
    daemon, full = small_disk
    with full():
        first = daemon.start().done(NOW)
        assert "waits in memory" in daemon.run("tunings", "pin", first["key"], "1").stderr
    wait_for(lambda: daemon.status()["troubles"] == [])
    assert daemon.done(NOW)["source"] == "pinned"
    daemon.restart()
    assert daemon.ask("history")[0]["id"] == first["id"]
    assert daemon.done(NOW)["source"] == "pinned"


def test_a_private_daemon_starts_on_a_full_disk(small_disk, tmp_path):
    daemon, full = small_disk
    # A long path does not fit into a symbolic link's inode.
    runtime = tmp_path / ("long" * 40)
    runtime.mkdir()
    user = os.environ | {"FKQ_SOCKET": "", "XDG_STATE_HOME": str(daemon.state), "XDG_RUNTIME_DIR": str(runtime)}
    if Path("/run/fkq/fkqd.sock").exists():
        pytest.skip("a system service would answer instead")
    with full():
        run = fkq("submit", "-", input=json.dumps(gemm([2, 2], [2, 2])), env=user)
        fkq("stop", env=user)
    assert run.returncode == 0, run.stderr


def test_rows_that_a_full_disk_never_took_are_reported_and_their_ids_stay_used(small_disk):
    daemon, full = small_disk
    daemon.start().restart()
    with full():
        ids = run_many(daemon, 1000)
        daemon.stop()
    assert daemon.start().done(NOW)["id"] > max(ids)
    assert "lost the rows of the last 1000 job(s)" in daemon.run("status").stdout


@contextlib.contextmanager
def busy(daemon):
    with contextlib.closing(sqlite3.connect(daemon.state / "history.db", timeout=60)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


def test_a_busy_history_leaves_no_mark(fresh):
    ids = run_many(fresh, 1000)
    with busy(fresh):
        fresh.reload("[retention]\nhistory_days = 30")
        wait_for(lambda: "old records cannot be removed" in fresh.log.read_text())
    ids += run_many(fresh, 10_000)
    fresh.restart()
    assert [row["id"] for row in query(fresh, "SELECT id FROM jobs ORDER BY id")] == ids
    assert fresh.status()["troubles"] == []


def test_a_history_that_is_busy_through_a_start_and_a_stop_costs_no_row_and_no_id(fresh):
    ids = [fresh.done(NOW)["id"]]
    fresh.stop()
    with busy(fresh):
        ids += run_many(fresh.start(), 5000)
        assert "other program's transaction" in wait_for(
            lambda: fresh.status()["troubles"] and fresh.run("doctor").stdout
        )
        fresh.process.terminate()
        time.sleep(4.5)
    assert fresh.process.wait(60) == 0
    ids.append(fresh.start().done(NOW)["id"])
    assert [row["id"] for row in fresh.ask("history", "-n", 9999)] == ids


@pytest.fixture
def set_clock(tmp_path):
    """A daemon, and a way to move its time of day by some seconds."""
    daemon = Daemon(tmp_path, config="[retention]\nhistory_days = 30")
    offset = tmp_path / "offset"
    library = build_plugin(tmp_path / "clock/clock.so", ROOT / "tests/e2e/shifted_clock.c", OFFSET=f'"{offset}"')
    daemon.environment |= {
        "LD_PRELOAD": str(library),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }

    def shift(seconds):
        offset.with_suffix(".new").symlink_to(str(seconds))
        offset.with_suffix(".new").rename(offset)

    yield daemon.start(), shift
    daemon.stop()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_clock_that_jumps_ahead_expires_nothing(set_clock, restarts):
    daemon, shift = set_clock
    [kept] = daemon.submit(gemm([2, 2], [2, 2]), flags=["--detach"])
    daemon.ask("wait", kept["id"])
    if restarts:
        daemon.stop()
    shift(400 * DAY)
    if restarts:
        daemon.start()
    daemon.reload(daemon.config.read_text())
    daemon.restart()
    assert daemon.ask("wait", kept["id"])[0]["state"] == "done"
    assert [row["id"] for row in daemon.ask("history")] == [kept["id"]]


@pytest.mark.parametrize("seconds", [-3600, 3600])
def test_ages_and_latencies_do_not_follow_the_clock(set_clock, seconds):
    daemon, shift = set_clock
    name = daemon.status()["devices"][0]["device"]
    daemon.run("device", "drain", name)
    [job] = daemon.submit(gemm([2, 2], [2, 2]), flags=["--detach"])
    shift(seconds)
    assert 0 <= daemon.ask("queue")[0]["waited_us"] < 600e6
    daemon.run("device", "resume", name)
    daemon.ask("wait", job["id"])
    assert 0 < daemon.status()["latencies_s"]["sum"] < 600


def test_a_drain_lasts_until_it_is_undone(start):
    daemon = start(devices="cpu:0,cpu:1")
    daemon.run("device", "drain", "cpu:0")
    daemon.kill()
    daemon.start()
    wait_for(lambda: daemon.status()["devices"][0]["state"] != "draining")
    drained, other = daemon.status()["devices"]
    assert (drained["state"], drained["worker_pid"], other["state"]) == ("drained", 0, "ready")
    assert daemon.done(NOW)["device"] == "cpu:1"
    daemon.run("device", "resume", "cpu:0")
    daemon.restart()
    assert [device["state"] for device in daemon.status()["devices"]] == ["ready", "ready"]


def test_the_lock_that_other_hosts_see_keeps_a_daemon_out(tmp_path):
    """Over NFS, only the locks of regular files reach the server."""
    daemon = Daemon(tmp_path)
    daemon.state.mkdir()
    with (daemon.state / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run = subprocess.run([*daemon.command, "--idle-exit", "1"], capture_output=True, text=True, timeout=60)
    assert (run.returncode, "another fkqd is using" in run.stderr) == (1, True)
    assert [path.name for path in daemon.state.iterdir()] == ["lock"]


def open_to_others(*paths):
    return [path.name for path in paths if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]


def test_files_and_socket_are_private_whatever_the_umask(tmp_path):
    daemon = Daemon(tmp_path)
    usual = os.umask(0)
    try:
        daemon.state.mkdir()
        daemon.start()
    finally:
        os.umask(usual)
    try:
        daemon.done(NOW)
        daemon.ask("wait", daemon.submit(NOW, flags=["--detach"])[0]["id"])
        assert open_to_others(daemon.socket, daemon.state, *daemon.state.rglob("*")) == []
        daemon.stop()
        (daemon.state / "notes.txt").touch()
        for path in (daemon.state, *daemon.state.rglob("*")):
            path.chmod(0o755)
        daemon.start()
        assert open_to_others(daemon.state, *daemon.state.rglob("*")) == ["state", "notes.txt"]
    finally:
        daemon.stop()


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
    spooled = [path.rename(path.name) for path in tmp_path.glob("state/spool/*")]

    def is_shown(record):
        shown = [one | {"in_use": record["in_use"]} for one in daemon.ask("tunings", "show", record["key"])]
        return any(one | record == one for one in shown)

    daemon = Daemon(tmp_path).start()
    try:
        # The spool is held back at first, since a job replaces the pick of an older rule.
        assert all(map(is_shown, expected["tunings"]))
        daemon.stop()
        for path in spooled:
            path.rename(daemon.state / "spool" / f"{path.stem.split('-')[0]}-{os.getuid()}{path.suffix}").touch()
        daemon.start()
        for has_restarted in (False, True):
            assert query(daemon, "SELECT * FROM jobs ORDER BY id")[: len(expected["jobs"])] == expected["jobs"]
            for record in expected["tunings"]:
                assert is_shown(record) or "rule" in record["versions"]
                assert not has_restarted or daemon.done(record["job"])["key"] == record["key"]
            with Wire(daemon) as wire:
                for job, values in expected["detached"].items():
                    assert wire.ask("wait", id=int(job))["data"].startswith(np.float32(values).tobytes())
            assert daemon.done(gemm([2, 2], [2, 2]))["id"] > expected["jobs"][-1]["id"]
            daemon.restart()
        assert not list(daemon.state.glob("*.damaged-*"))
    finally:
        daemon.stop()
