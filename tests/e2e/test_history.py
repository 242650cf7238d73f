"""`fkq history`: filters, sums and CSV."""

import contextlib
import csv
import io
import os
import pwd
import sqlite3
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from conftest import PROGRAMS
from wire import Wire, gemm

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", "\rx", " =1", "1234e56789012345", "007"]
PLAIN = ['say "a, b"', "two\nlines", "a;=1", "1234e5678901234f"]


@pytest.fixture(scope="module")
def ran(daemon):
    """Thirty small jobs, one large one and one refusal, in that order."""
    jobs = [gemm([4, 4], [4, 4], name=f"layer{index}.fc") for index in range(30)]
    return [*daemon.submit(*jobs), daemon.done(gemm([64, 64], [64, 64], name="head")), *daemon.submit({"name": "bad"})]


def ids(rows):
    return [row["id"] for row in rows]


def as_csv(daemon, *flags):
    command = [PROGRAMS / "fkq", "--socket", daemon.socket, "history", "--csv", *flags]
    text = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout.decode()
    assert text.endswith("\r\n")
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_filters_give_all_that_match(daemon, ran):
    assert ids(daemon.ask("history")) == ids(ran[-20:])
    assert ids(daemon.ask("history", "--state", "done")) == ids(ran[:-1])
    assert ids(daemon.ask("history", "--state", "FAILED")) == ids(ran[-1:])
    assert ids(daemon.ask("history", "--key", ran[0]["key"][:6])) == ids(ran[:30])
    assert ids(daemon.ask("history", "--name", "layer1?.*")) == ids(ran[10:20])
    assert ids(daemon.ask("history", "--name", "layer*", "-n", 2)) == ids(ran[28:30])
    assert "the last 20 that match" in daemon.run("history", "--state", "done").stdout
    assert daemon.run("history", "--name", "none").stdout == "No job matches.\n"


def test_times_are_dates_iso_times_or_ages(daemon, ran):
    def count(*flags):
        return len(daemon.ask("history", *flags))

    now = datetime.now(timezone.utc)
    soon = (now + timedelta(minutes=1)).astimezone(timezone(timedelta(hours=-5, minutes=-30)))
    for past in ("1h", "1.5d", "99999999w", "2001-02-03", f"{now - timedelta(hours=1):%F %H:%M}"):
        assert (count("--since", past), count("--until", past)) == (len(ran), 0)
    for future in ("0s", soon.isoformat(), f"{now + timedelta(minutes=1):%FT%TZ}"):
        assert (count("--since", future), count("--until", future)) == (0, len(ran))


@pytest.mark.parametrize("flags", ["--since yesterday", "--until 2026-02-30", "--since 5", "--by day", "--csv --json"])
def test_bad_flags_are_wrong_usage(daemon, flags):
    run = daemon.run("history", *flags.split())
    assert (run.returncode, run.stdout) == (2, "")
    assert flags.split()[-1] in run.stderr


def test_sums_by_problem_and_by_user(daemon, ran):
    sums = {row["key"]: row for row in daemon.ask("history", "--by", "problem", "--state", "done")}
    assert {key: row["jobs"] for key, row in sums.items()} == {ran[0]["key"]: 30, ran[30]["key"]: 1}
    rows = daemon.ask("history", "--key", ran[0]["key"])
    assert sums[ran[0]["key"]]["device_us"] == pytest.approx(sum(row["device_us"] for row in rows))
    [user] = as_csv(daemon, "--by", "user")
    assert (user["uid"], user["jobs"], user["failed"]) == (str(os.getuid()), "32", "1")
    assert user["user"] == {entry.pw_uid: entry.pw_name for entry in reversed(pwd.getpwall())}.get(os.getuid(), "")
    assert "gemm fp32 64x64x64" in daemon.run("history", "--by", "problem").stdout


def test_csv_is_safe_in_a_spreadsheet(fresh):
    fresh.submit(*[gemm([2, 2], [2, 2], name=name) for name in FORMULAS + PLAIN])
    rows = as_csv(fresh)
    assert [row["name"] for row in rows] == ["'" + name for name in FORMULAS] + PLAIN
    assert all(float(row["device_us"]) >= 0 and row["error"] == "" for row in rows)


def test_a_long_history_comes_whole_and_in_order(fresh):
    count = 41_000
    with Wire(fresh) as wire:
        job = wire.prepare(gemm([1, 1], [1, 1]))
        for _ in range(count // 1000):
            wire.done(*[job] * 1000)
    assert [int(row["id"]) for row in as_csv(fresh)] == list(range(1, count + 1))
    assert ids(fresh.ask("history", "-n", 12_345)) == list(range(count - 12_344, count + 1))


def test_a_long_table_is_printed_in_little_memory(fresh):
    runs, length = 200, 1000
    fresh.done(gemm([1, 1], [1, 1], name="layer"))
    fresh.stop()
    with contextlib.closing(sqlite3.connect(fresh.state / "history.db")) as database, database:
        database.execute("UPDATE runs SET count = ?", [length])
        columns = "uid, submitted_us, name, state, count"
        copy = f"INSERT INTO runs (id, {columns}) SELECT ?, {columns} FROM runs WHERE id = 1"
        database.executemany(copy, [[1 + run * length] for run in range(1, runs)])
    command = [PROGRAMS / "fkq", "--socket", fresh.start().socket, "history", "--name", "lay*", "-n", "1000000"]
    peaks = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    ) as history:
        assert history.stdout.readline().split()[0] == "ID"
        for number, line in enumerate(history.stdout, 1):
            assert int(line.split()[0]) == number
            if number == runs * length - 5000:
                peaks.append(int(Path(f"/proc/{history.pid}/status").read_text().split("VmHWM:")[1].split()[0]))
    assert (history.returncode, number) == (0, runs * length)
    assert peaks[0] < 100 << 10, "in KiB"
