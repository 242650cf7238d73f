"""Killing the daemon and its workers at random under load. $FKQ_CRASHES sets how often, and $FKQ_CRASH_SEED when."""

import collections
import contextlib
import itertools
import os
import random
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from wire import Wire, gemm, integers, memfd, passed

CRASHES = int(os.environ.get("FKQ_CRASHES", "20"))
SEED = int(os.environ.get("FKQ_CRASH_SEED", "1"))
TURN = np.roll(np.eye(6, dtype=np.float32), 1, axis=0)


def operands(number):
    rows = 1 + number % 7
    return integers(rows, 16, seed=number), integers(16, 3 + number % 5, seed=number)


def keep_going(daemon, is_over, action):
    while not is_over.is_set():
        try:
            with Wire(daemon) as wire:
                action(wire)
        except OSError:
            time.sleep(0.01)


class Record:
    """What the clients were told, kept outside the daemon."""

    def __init__(self, is_over):
        self.is_over, self.numbers = is_over, itertools.count()
        self.detached, self.early, self.ids, self.steps = {}, {}, [], 0

    def detach(self, wire):
        while not self.is_over.is_set():
            numbers = [next(self.numbers) for _ in range(5)]
            for number in numbers:
                a, b = operands(number)
                job = gemm(passed(a), passed(b, 1), {"fd": 0}, name=str(number))
                wire.send({"command": "detach", "job": job}, fds=[memfd(a.tobytes()), memfd(b.tobytes())])
            for number in numbers:
                answer = wire.receive()
                assert answer["state"] == "queued", answer
                self.ids.append(answer["id"])
                self.detached[answer["id"]] = number
            self.early[answer["id"]] = wire.ask("wait", id=answer["id"])

    def count_in_place(self, wire):
        """Each job turns a matrix by one row, so a job that took effect twice, or not at all, shows."""
        wire.put("turn", TURN)
        while not self.is_over.is_set():
            wire.put("state", TURN)
            results = wire.run(*[gemm("@state", "@turn", "@state")] * 40)
            self.ids += [result["id"] for result in results]
            assert {result["error"]["code"] for result in results if "error" in result} <= {"lost_input"}
            answer = wire.attempt("tensor_get", name="state")
            if "error" in answer:
                assert answer["error"]["code"] == "lost_input"
            else:
                assert answer["data"] == np.linalg.matrix_power(TURN, 41).tobytes()
                self.steps += 40


def test_every_acknowledged_job_is_done_once_with_the_right_output(fresh):
    chance, is_over = random.Random(SEED), threading.Event()
    record, kills = Record(is_over), collections.Counter()
    with ThreadPoolExecutor() as pool:
        clients = [
            pool.submit(keep_going, fresh, is_over, load)
            for load in (record.detach, record.detach, record.count_in_place)
        ]
        try:
            while kills.total() < CRASHES:
                time.sleep(chance.uniform(0, 0.15))
                victim = chance.choice(["daemon", "daemon", "worker_pid", "worker_pid", "searcher_pid"])
                [device] = fresh.status()["devices"]
                if victim == "daemon":
                    fresh.kill()
                    fresh.start()
                elif device[victim] and device["state"] == "ready":
                    os.kill(device[victim], signal.SIGKILL)
                else:
                    continue
                kills[victim] += 1
        finally:
            is_over.set()
        for client in clients:
            client.result()

    assert record.detached
    assert len(set(record.ids)) == len(record.ids)
    with Wire(fresh) as wire:
        for job, number in record.detached.items():
            result, (a, b) = wire.ask("wait", id=job), operands(number)
            assert (result["state"], result["name"]) == ("done", str(number))
            assert result["data"].startswith((a @ b).tobytes())
            assert record.early.get(job, result) == result
    with contextlib.closing(sqlite3.connect(fresh.state / "history.db")) as database:
        rows = database.execute("SELECT id, name, state FROM jobs WHERE name IS NOT NULL").fetchall()
    assert len({name for _, name, _ in rows}) == len(rows)
    assert {(job, str(number), "done") for job, number in record.detached.items()} <= set(rows)
    print(f"{dict(kills)}: {len(record.detached)} detached jobs, {record.steps} verified steps in place")
