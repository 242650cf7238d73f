#!/usr/bin/env python3
"""Time the daemon under many clients, beside PyTorch on the same GPU. docs/performance.md gives the method."""

import argparse
import contextlib
import fcntl
import json
import os
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import HERE, Daemon, Json, output_of, say

CLIENTS = 8
OTHER_USER = 65534
COPIED_BYTES = 256 << 20


class Client:
    """A process that runs one load for each line that it is sent."""

    def __init__(self, command: list[str | Path], daemon: Daemon | None = None, user: int | None = None) -> None:
        environment = os.environ | ({"FKQ_SOCKET": str(daemon.socket)} if daemon else {})
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment, user=user)

    def tell(self, command: str) -> None:
        print(command, file=self.process.stdin, flush=True)

    def answer(self) -> Json:
        line = self.process.stdout.readline() if self.process.stdout else ""
        return dict(json.loads(line or sys.exit(f"a client has failed: {self.process.args!r}")))

    def run(self, command: str) -> Json:
        self.tell(command)
        return self.answer()


@contextlib.contextmanager
def clients(count: int, start: Callable[[], Client]) -> Iterator[list[Client]]:
    started = [start() for _ in range(count)]
    try:
        together(started, "wait 0.05")
        yield started
    finally:
        for client in started:
            client.process.kill()
            client.process.wait()


def together(group: list[Client], command: str) -> Json:
    """The first client's answer, with the jobs per second of all."""
    for client in group:
        client.tell(command)
    answers = [client.answer() for client in group]
    jobs = sum(answer["jobs"] for answer in answers)
    return answers[0] | {"rate": jobs / max(answer["seconds"] for answer in answers)}


def measure_loads(group: list[Client], seconds: float) -> dict[str, Json]:
    """Each load runs twice. The first run warms it up."""
    loads = {"8 wait": group, "8 pipeline": group, "1 pipeline": group[:1], "1 wait": group[:1]}
    figures = {}
    for name, some in loads.items():
        together(some, f"{name[2:]} {seconds / 2}")
        figures[name] = together(some, f"{name[2:]} {seconds}")
    return figures


def torch_clients(count: int) -> contextlib.AbstractContextManager[list[Client]]:
    return clients(count, lambda: Client([sys.executable, HERE / "torch_serving.py"]))


@dataclass
class Bench:
    daemon: Daemon
    seconds: float
    problems: int

    @property
    def has_gpu(self) -> bool:
        return self.daemon.device != "cpu"

    def clients(self, count: int, user: int | None = None) -> contextlib.AbstractContextManager[list[Client]]:
        return clients(count, lambda: Client([self.daemon.programs / "fkq-serving-client"], self.daemon, user))

    def device(self) -> Json:
        return dict(self.daemon.ask("status")[0]["devices"][0])

    def settle(self) -> None:
        """Wait until the searches that earlier loads asked for are over."""
        deadline = time.monotonic() + 30
        while (now := self.device())["tuning"] + now["awaiting_search"] > 0 and time.monotonic() < deadline:
            time.sleep(0.1)

    def process_figures(self) -> tuple[float, float]:
        """The resident MiB and the CPU seconds of fkqd and its serving worker together."""
        status = self.daemon.ask("status")[0]
        memory = cpu = 0.0
        for pid in (status["pid"], status["devices"][0]["worker_pid"]):
            memory += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
            ticks = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
            cpu += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        return memory, cpu

    def loads(self) -> None:
        with self.clients(CLIENTS) as group:
            for load in ("wait", "pipeline"):
                together(group, f"{load} {self.seconds / 2}")
            self.settle()
            ours = measure_loads(group, self.seconds)
            before = self.device()["replays"]
            chain = group[0].run(f"chain {self.seconds / 2} 16")
            replays = self.device()["replays"] - before
        self.settle()
        theirs = None
        if self.has_gpu:
            with torch_clients(CLIENTS) as group:
                theirs = measure_loads(group, self.seconds)
        for name, figure in ours.items():
            peer = (
                f"PyTorch {theirs[name]['rate']:9,.0f}: {figure['rate'] / theirs[name]['rate']:.2f}x" if theirs else ""
            )
            print(f"{name:12}{figure['rate']:11,.0f} jobs/s, {figure['device_us']:5.2f} us of the device each  {peer}")
        for side, figures in {"fkq": ours, "PyTorch": theirs}.items():
            if figures:
                one = figures["1 wait"]
                print(f"{side}'s round trip: median {one['median_us']:.1f} us, p99 {one['p99_us']:.1f} us")
        rounds = chain["jobs"] // 16
        print(f"A chain of 16 products: median {chain['median_us']:.0f} us; {replays} replays in {rounds} rounds")

    def neighbours(self) -> None:
        other = OTHER_USER if os.geteuid() == 0 else None
        size = "8192 5120" if self.has_gpu else "192 192"
        with self.clients(1) as [small], self.clients(1, other) as [large]:
            large.run(f"flood {self.seconds + 1} {size}")
            beside = small.run(f"wait {self.seconds} 1")
            flood = large.answer()
            print(
                f"Beside {'another user' if other else 'its own user'}'s flood of {flood['device_us']:.0f} us jobs: "
                f"median {beside['median_us']:.0f} us, p99 {beside['p99_us']:.0f} us, of {beside['jobs']} jobs"
            )
            self.settle()
            # An idle search waits for a pause, so the small jobs are far apart and each meets a search under way.
            suite = [json.loads(line) for line in (HERE / "suites/cnn_nhwc.jsonl").read_text().splitlines()]
            jobs = [job | {"calls": 2} for job in (suite[23:63] if self.has_gpu else suite[1:9])]
            self.daemon.submit(jobs, "auto")
            before = self.device()["searches"]
            beside = small.run(f"wait {10 * self.seconds} 280")
            after = self.device()
        print(
            f"Beside idle searches: median {beside['median_us']:.0f} us, p99 {beside['p99_us']:.0f} us, of "
            f"{beside['jobs']} jobs; {after['searches'] - before} searches ended meanwhile, "
            f"and {after['awaiting_search'] + after['tuning']} were left"
        )

    def copies(self) -> None:
        """A job whose one large input takes far longer to reach the device than to multiply."""
        if not self.has_gpu:
            return
        stored = {"file_dtype": "fp16", "file_shape": [COPIED_BYTES // 8192, 4096]}
        job = {"op": "gemm", "b": [4096, 8], "tune": "off"}
        with socket.socket(socket.AF_UNIX) as link, tempfile.TemporaryFile(dir=self.daemon.state) as file:
            link.connect(str(self.daemon.socket))
            answers = link.makefile()

            def ask(request: Json, descriptors: list[int]) -> float:
                start = time.perf_counter()
                socket.send_fds(link, [json.dumps(request).encode() + b"\n"], descriptors)
                if "error" in (answer := json.loads(answers.readline())):
                    sys.exit(json.dumps(answer))
                return time.perf_counter() - start

            memory = os.memfd_create("tensor", os.MFD_ALLOW_SEALING)
            for descriptor in (memory, file.fileno()):
                os.write(descriptor, b"\x00\x3c" * (COPIED_BYTES // 2))
            os.fsync(file.fileno())
            fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
            ask({"command": "share"}, [memory])
            os.close(memory)
            shared = statistics.median(ask(job | {"a": stored | {"memory": 1}}, []) for _ in range(11))
            cached = statistics.median(ask(job | {"a": stored | {"fd": 0}}, [file.fileno()]) for _ in range(11))
        rates = {"shared memory": shared, "a cached file": cached}
        with torch_clients(1) as [peer]:
            theirs = peer.run("copy")
        rates |= {"PyTorch, pinned": theirs["pinned_seconds"], "PyTorch, pageable": theirs["pageable_seconds"]}
        print("256 MiB, GB/s:", "; ".join(f"{way} {COPIED_BYTES / spent / 1e9:.1f}" for way, spent in rates.items()))

    def lookups(self) -> None:
        jobs = [json.loads(line) for suite in HERE.glob("suites/*.jsonl") for line in suite.read_text().splitlines()]
        [found] = output_of([self.daemon.programs / "fkq-time-lookups", self.daemon.state / "lookups"], jobs)
        print(
            f"Finding a plan: {found['ns']:.0f} ns and {found['allocations']} allocations; "
            f"streamed XXH64 {found['streamed_ns']:.0f} ns: {found['streamed_ns'] / found['ns']:.1f}x"
        )

    def endurance(self) -> None:
        step = 1_000_000 if self.has_gpu else 2000
        with self.clients(1) as group:
            together(group, f"pipeline {self.seconds}")
            self.settle()
            steps = [(together(group, f"pipeline 1000 {step}")["rate"], self.process_figures()[0]) for _ in range(10)]
        print(
            f"Ten times {step:,} jobs, in jobs/s and MiB:", ", ".join(f"{rate:,.0f} {mib:.0f}" for rate, mib in steps)
        )
        self.settle()
        time.sleep(1)
        _, before = self.process_figures()
        time.sleep(5)
        print(f"Idle for 5 s, the daemon and its worker took {self.process_figures()[1] - before:.2f} s of CPU")
        done = self.daemon.ask("status")[0]["jobs"]["done"]
        with contextlib.closing(sqlite3.connect(self.daemon.state / "history.db")) as history:
            [(rows,)] = history.execute("SELECT count(*) FROM jobs")
        print(f"{done:,} jobs are done, and the history shows {rows:,}")

    def variety(self) -> None:
        step = self.problems // 10
        jobs = [
            {"op": "gemm", "dtype": "fp16", "a": [1 + n % 50, 1 + n // 2500], "b": [1 + n // 2500, 1 + n // 50 % 50]}
            for n in (number * 7919 % self.problems for number in range(self.problems))
        ]
        steps = []
        for first in range(0, self.problems, step):
            start = time.monotonic()
            self.daemon.submit(jobs[first : first + step], "off")
            steps.append(f"{step / (time.monotonic() - start):,.0f} {self.process_figures()[0]:.0f}")
        print(f"Ten times {step:,} new problems, in jobs/s and MiB:", ", ".join(steps))


PARTS = ("loads", "copies", "lookups", "endurance", "variety", "neighbours")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--programs", type=Path, default=HERE.parent.parent / "build/bin")
    parser.add_argument("--device", default="cuda:0", help="with cpu, PyTorch is left out")
    parser.add_argument("--seconds", type=float, default=2, help="for each load")
    parser.add_argument("--problems", type=int, default=100_000, help="for variety")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(args.programs, Path(folder), args.device)
        with daemon.running():
            daemon.state.chmod(0o711)
            daemon.socket.chmod(0o666)
            bench = Bench(daemon, args.seconds, args.problems)
            print("{model}; {libraries}".format(**bench.device()["environment"]))
            for part in args.parts:
                say(part)
                getattr(bench, part)()
                sys.stdout.flush()


if __name__ == "__main__":
    main()
