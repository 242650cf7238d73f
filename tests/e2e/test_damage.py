"""Damage to the files of a state folder: it is noticed, reported, and costs only the damaged records."""

import contextlib
import itertools
import os
import random
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from conftest import Daemon, fkq, wait_for
from wire import Wire, gemm

NOW = gemm([9, 8], [8, 7], tune="now")
ROUNDS = int(os.environ.get("FKQ_DAMAGES", "300"))
TWOS = {"values": [[2] * 4] * 4}


def flip(path, offset, bits=0xFF):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ bits]), offset)


def scribble(path):
    path.write_bytes(b"\xa5" * max(path.stat().st_size, 64))


def pin(wire, rows):
    [result] = wire.done(gemm([rows, 8], [8, 7]))
    wire.ask("pin", key=result["key"], plan=result["choice"])
    return result["key"]


def choices_of(wire):
    return {record["key"]: record for record in wire.ask("tunings", evidence=True, limit=10_000)["tunings"]}


def add_choices(wire, count):
    """Imports one record for each of many made-up environments, which is quicker than running as many jobs."""
    [result] = wire.done(gemm([3, 3], [3, 3]))
    [record] = wire.ask("tunings", key=result["key"], evidence=True)["tunings"]
    for number in range(count):
        wire.ask("import", records=[record | {"environment": record["environment"] | {"model": f"model {number}"}}])


def count_choices(wire):
    return sum(environment["choices"] for environment in wire.ask("environments")["environments"])


def assert_reported(daemon, words):
    """Until a person acknowledges it."""
    daemon.restart()
    assert words in daemon.run("status").stdout
    doctor = daemon.run("doctor")
    assert (doctor.returncode, words in doctor.stdout) == (1, True)
    assert words in daemon.run("doctor", "--acknowledge").stdout
    daemon.restart()
    assert daemon.status()["troubles"] == []


DAMAGES = {
    "manifest": lambda store: [scribble(path) for path in store.glob("MANIFEST-*")],
    "no manifest": lambda store: [path.unlink() for path in store.glob("MANIFEST-*")],
    "no current": lambda store: (store / "CURRENT").unlink(),
    "format": lambda store: scribble(store / "FORMAT"),
    "tables": lambda store: [scribble(path) for path in store.glob("*.sst")],
    "no tables": lambda store: [path.unlink() for path in store.glob("*.sst")],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_tuning_store_keeps_its_pins_and_what_its_tables_hold(fresh, damage):
    with Wire(fresh) as wire:
        wire.done(NOW)
        pinned, forgotten = pin(wire, 1), pin(wire, 2)
    fresh.restart()
    fresh.ask("tunings", "forget", forgotten)
    fresh.stop()
    assert sum(path.stat().st_size for path in fresh.state.glob("tunings/*.log")) == 0
    DAMAGES[damage](fresh.state / "tunings")
    tables = {path.name: path.read_bytes() for path in fresh.state.glob("tunings/*.sst")}
    assert fresh.start().done(NOW)["source"] == ("searched" if "tables" in damage else "stored")
    assert [record["key"] for record in fresh.ask("tunings", "list", "--source", "pinned")] == [pinned]
    [aside] = fresh.state.glob("tunings.damaged-*")
    assert tables == {path.name: path.read_bytes() for path in aside.glob("*.sst")}
    assert_reported(fresh, aside.name)
    assert fresh.done(NOW)["source"] == "stored"


@pytest.mark.parametrize(("files", "most_lost"), [("*.sst", 10), ("*.log", 1)])
def test_a_flipped_byte_costs_one_block_of_a_table_or_one_change_of_the_log(fresh, files, most_lost):
    with Wire(fresh) as wire:
        add_choices(wire, 300)
        before = count_choices(wire)
    fresh.kill()
    if files == "*.sst":
        fresh.start().stop()
    [path] = fresh.state.glob(f"tunings/{files}")
    flip(path, path.stat().st_size // 3)
    with Wire(fresh.start()) as wire:
        assert before - most_lost <= count_choices(wire) < before
    assert_reported(fresh, f"of {path.name} are lost")


TABLE_ENDS = {
    "footer": (lambda path: flip(path, path.stat().st_size - 3), 0),
    "last byte": (lambda path: os.truncate(path, path.stat().st_size - 1), 0),
    # The choices come before their evidence.
    "nineteen twentieths": (lambda path: os.truncate(path, path.stat().st_size // 20), 290),
}


@pytest.mark.parametrize("damage", TABLE_ENDS)
def test_a_table_without_its_end_keeps_the_records_before_the_damage(fresh, damage):
    harm, most_lost = TABLE_ENDS[damage]
    with Wire(fresh) as wire:
        add_choices(wire, 300)
        before = choices_of(wire), count_choices(wire)
    fresh.stop()
    [path] = fresh.state.glob("tunings/*.sst")
    harm(path)
    with Wire(fresh.start()) as wire:
        assert before[1] - most_lost <= count_choices(wire) <= before[1]
        assert most_lost or choices_of(wire) == before[0]
    assert_reported(fresh, f"of {path.name} are lost")


NEWEST_TABLE_HARMS = {
    "last byte": lambda path: os.truncate(path, path.stat().st_size - 1),
    "first block": lambda path: flip(path, 30),
    "everything": lambda path: os.truncate(path, 0),
}


def harm_newest_table(daemon, harm):
    daemon.stop()
    tables = sorted(daemon.state.glob("tunings/*.sst"))
    assert len(tables) > 1
    NEWEST_TABLE_HARMS[harm](tables[-1])
    daemon.start()
    assert "is damaged" in daemon.run("status").stdout


@pytest.mark.parametrize("harm", NEWEST_TABLE_HARMS)
def test_a_banned_plan_does_not_come_back_with_an_older_table(fresh, harm):
    winner = fresh.done(NOW)
    fresh.restart()
    with Wire(fresh) as wire:
        wire.ask("ban", key=winner["key"], plan=winner["choice"])
    harm_newest_table(fresh, harm)
    for tune in ("off", "now"):
        assert fresh.done(NOW | {"tune": tune})["choice"] != winner["choice"]


@pytest.mark.parametrize("harm", NEWEST_TABLE_HARMS)
def test_undone_pins_and_bans_do_not_come_back_with_an_older_table(fresh, harm):
    with Wire(fresh) as wire:
        forgotten, unpinned = pin(wire, 1), pin(wire, 2)
        [winner] = wire.done(NOW)
        wire.ask("ban", key=winner["key"], plan=winner["choice"])
    fresh.restart()
    for command, key in (("forget", forgotten), ("unpin", unpinned), ("unban", winner["key"])):
        fresh.ask("tunings", command, key)
    harm_newest_table(fresh, harm)
    with Wire(fresh) as wire:
        choices = choices_of(wire)
    assert forgotten not in choices
    assert not choices[unpinned].get("pinned")
    assert "bans" not in choices[winner["key"]]


def test_the_copy_of_an_undone_pin_goes_once_no_table_holds_the_pin(fresh):
    with Wire(fresh) as wire:
        kept, forgotten, unpinned = pin(wire, 1), pin(wire, 2), pin(wire, 3)
    assert len(list(fresh.state.glob("tunings/copy-*"))) == 3
    fresh.restart()
    fresh.ask("tunings", "forget", forgotten)
    fresh.ask("tunings", "unpin", unpinned)
    fresh.restart()
    wait_for(lambda: len(list(fresh.state.glob("tunings/copy-*"))) == 1)
    fresh.stop()
    os.truncate(max(fresh.state.glob("tunings/*.sst")), 0)
    assert [record["key"] for record in fresh.start().ask("tunings", "list", "--source", "pinned")] == [kept]


def test_a_forgotten_choice_stays_so_if_its_table_only_lacks_its_end(fresh):
    key = fresh.done(NOW)["key"]
    fresh.restart()
    fresh.ask("tunings", "forget", key)
    harm_newest_table(fresh, "last byte")
    assert fresh.ask("tunings", "list") == []


@pytest.mark.parametrize(
    "harm", [scribble, Path.unlink, lambda path: os.truncate(path, 0)], ids=["bytes", "gone", "empty"]
)
def test_a_lost_history_is_reported_and_no_id_is_used_twice(fresh, harm):
    before = fresh.done(NOW)
    fresh.stop()
    harm(fresh.state / "history.db")
    after = fresh.start().done(NOW)
    assert after["id"] > before["id"]
    assert [row["id"] for row in fresh.ask("history")] == [after["id"]]
    assert_reported(fresh, "history.db")


@pytest.mark.skipif(Path("/run/fkq/fkqd.sock").exists(), reason="a system service would answer instead")
def test_doctor_reports_the_damage_of_a_private_daemon_that_has_left(tmp_path):
    user = os.environ | {"FKQ_SOCKET": "", "XDG_RUNTIME_DIR": "", "XDG_STATE_HOME": str(tmp_path)}
    (tmp_path / "fkq").mkdir()
    (tmp_path / "fkq/history.db").write_text("no database " * 100)
    try:
        fkq("status", env=user)
        fkq("stop", env=user)
        doctor = fkq("doctor", env=user)
    finally:
        fkq("stop", env=user)
    assert (doctor.returncode, "history.db is damaged" in doctor.stdout) == (1, True)


@contextlib.contextmanager
def rows_kept_in_the_log(daemon):
    """SQLite cannot move rows out of its log while a reader is older than they are."""
    with contextlib.closing(sqlite3.connect(f"file:{daemon.state}/history.db?mode=ro", uri=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM jobs").fetchall()
        yield


def test_a_damaged_log_of_the_history_is_reported_and_no_id_is_used_twice(fresh):
    fresh.restart()
    with rows_kept_in_the_log(fresh):
        before = fresh.done(NOW)
        fresh.ask("history")
        fresh.kill()
    flip(fresh.state / "history.db-wal", 100)
    assert fresh.start().done(NOW)["id"] > before["id"]
    assert_reported(fresh, "lost the rows of the last 1 job(s)")


@pytest.mark.parametrize("is_running", [False, True])
def test_a_damaged_page_header_of_the_history_costs_no_row(fresh, is_running):
    with Wire(fresh) as wire:
        wire.done(*[gemm([2, 2], [2, 2], name=f"job {number}") for number in range(500)])
    before = fresh.run("history", "--csv").stdout
    fresh.stop()
    with contextlib.closing(sqlite3.connect(fresh.state / "history.db")) as database:
        [[page]] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'runs'")
    if is_running:
        fresh.start()
    flip(fresh.state / "history.db", (page - 1) * 4096)
    if not is_running:
        fresh.start()
    assert fresh.run("history", "--csv").stdout == before
    assert_reported(fresh, "The rows of 500 job(s) were kept")
    fresh.reload("[retention]\nhistory_rows = 3")
    wait_for(lambda: len(fresh.ask("history")) == 3)


def detach(wire):
    job = gemm(TWOS, TWOS, {"fd": 0})
    return wire.ask("detach", [os.memfd_create("out")], job=job)["id"]


def has_its_result(wire, job):
    result = wire.attempt("wait", id=job)
    if result["state"] == "done":
        assert result["data"].startswith(np.full(16, 16, np.float32).tobytes())
    return result["state"] == "done"


def test_a_damaged_result_is_reported_before_anybody_waits_for_it(fresh):
    with Wire(fresh) as wire:
        damaged, whole = detach(wire), detach(wire)
        wire.ask("wait", id=damaged), wire.ask("wait", id=whole)
    fresh.stop()
    flip(fresh.state / f"spool/{damaged}-{os.getuid()}.result", 3)
    fresh.start()
    wait_for(lambda: fresh.status()["troubles"], 20)
    assert_reported(fresh, f"job {damaged} has lost its result")
    with Wire(fresh) as wire:
        assert "damaged" in wire.attempt("wait", id=damaged)["error"]["message"]
        assert has_its_result(wire, whole)


def test_inputs_that_are_damaged_while_their_job_waits_give_no_result(fresh):
    np.save("a.npy", np.ones((4, 4), np.float32))
    name = fresh.status()["devices"][0]["device"]
    fresh.run("device", "drain", name)
    [job] = fresh.submit(gemm("a.npy", "a.npy", "y.npy"), flags=["--detach"])
    flip(fresh.state / f"spool/{job['id']}-{os.getuid()}.job", 2)
    fresh.run("device", "resume", name)
    assert fresh.ask("wait", job["id"])[0]["state"] == "failed"
    assert_reported(fresh, f"job {job['id']} has failed")


class Folder:
    """A state folder with records in every kind of file, as a crash leaves it, and what it holds."""

    def __init__(self, daemon):
        with Wire(daemon.start()) as wire:
            wire.done(NOW, *[gemm([rows, 3], [3, 3], name=f"early {rows}") for rows in range(1, 20)])
            self.pins = [pin(wire, 1)]
            self.detached = [detach(wire)]
            wire.ask("wait", id=self.detached[0])
        daemon.restart()
        with rows_kept_in_the_log(daemon), Wire(daemon) as wire:
            wire.done(*[gemm([rows, 4], [4, 3], name=f"late {rows}") for rows in range(1, 6)])
            self.pins.append(pin(wire, 2))
            wire.ask("drain", device="cpu")
            self.detached.append(detach(wire))
            self.choices = choices_of(wire)
            self.rows = wire.ask("history", limit=1000)["jobs"]
            daemon.kill()
        self.path = daemon.state.rename(daemon.state.with_name("whole"))
        self.files = sorted(
            path.relative_to(self.path) for path in self.path.rglob("*") if path.is_file() and path.stat().st_size
        )

    def check(self, wire, file, is_flip):
        assert wire.device()["state"].startswith("drain")
        choices = choices_of(wire)
        assert all(choices[key]["pinned"] for key in self.pins)
        rows = wire.ask("history", limit=1000, before_id=self.detached[-1])["jobs"]
        wire.ask("resume", device="cpu")
        has_results = [has_its_result(wire, job) for job in self.detached]
        assert wire.done(gemm([1, 3], [3, 3]))[0]["id"] > self.detached[-1]
        wire.ask("history")

        reports = " ".join(wire.ask("status")["troubles"])
        assert choices == self.choices or (file.parts[0] == "tunings" and "tunings" in reports)
        for job, has_result in zip(self.detached, has_results, strict=True):
            assert has_result or (file.name.startswith(f"{job}-") and f"job {job} " in reports)
        # SQLite cannot tell a changed value from a true one.
        has_changed_a_value = is_flip and file.name == "history.db" and len(rows) == len(self.rows)
        assert (
            rows == self.rows or has_changed_a_value or (file.name.startswith("history.db") and "history.db" in reports)
        )


def test_any_damage_to_any_file_loses_nothing_or_is_reported(tmp_path):
    daemon = Daemon(tmp_path, devices="cpu")
    folder = Folder(daemon)
    assert {".sst", ".log", ".db", ".db-wal", ".job", ".result"} <= {file.suffix for file in folder.files}
    chance = random.Random(1)
    for file, is_flip in itertools.islice(itertools.cycle(itertools.product(folder.files, (True, False))), ROUNDS):
        shutil.copytree(folder.path, daemon.state)
        path = daemon.state / file
        offset, bits = chance.randrange(path.stat().st_size), chance.randrange(1, 256)
        print(f"{file}: " + (f"byte {offset} xor {bits}" if is_flip else f"cut to {offset} bytes"))
        if is_flip:
            flip(path, offset, bits)
        else:
            os.truncate(path, offset)
        try:
            with Wire(daemon.start()) as wire:
                folder.check(wire, file, is_flip)
        finally:
            daemon.stop()
        shutil.rmtree(daemon.state)
