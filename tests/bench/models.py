#!/usr/bin/env python3
"""Time whole models through fkq.torch.optimize, PyTorch eager and torch.compile. docs/performance.md has the method."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import HERE, Json, say

CASES = [f"{model}/{layout}" for model in ("resnet50", "mobilenet_v2") for layout in ("nchw", "nhwc")]
ROUNDS = 7
GOALS = {"eager": 1.5, "compile": 1.0}
MOST_HOST_RATIO = 1.2


class Side:
    """A process of models_side.py. cuDNN's plans are cached per process, so each setting needs its own."""

    def __init__(self, kind: str, cases: list[str], flags: list[str], environment: dict[str, str]) -> None:
        self.kind, self.cases = kind, cases
        command = [sys.executable, "-B", str(HERE / "models_side.py"), kind, *cases, *flags]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self.facts: Json = {}
        self.us: dict[str, list[float]] = {case: [] for case in cases}

    def begin(self) -> None:
        print("begin", file=self.process.stdin, flush=True)

    def await_ready(self) -> None:
        self.facts = self._answer()

    def ask(self, question: str) -> Json:
        print(question, file=self.process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def _answer(self) -> Json:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith("{"):
                return dict(json.loads(line))
        sys.exit(f"the {self.kind} side exited with status {self.process.wait()}")


def compile_in_turn(sides: list[Side]) -> None:
    """Takes a model's sides, as pairs without and with cudnn.benchmark. Each finds most of its code in the cache."""
    for wave in (sides[:1], sides[1:3], sides[3:]):
        for side in wave:
            side.begin()
        for side in wave:
            side.await_ready()


def measure(programs: Path, scratch: Path, peers: list[str]) -> Json:
    package = HERE.parents[1] / "cli/python"
    environment = dict(os.environ, FKQ_BIN=str(programs), XDG_STATE_HOME=str(scratch), XDG_RUNTIME_DIR=str(scratch))
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(package), os.environ.get("PYTHONPATH")]))
    environment.setdefault("FKQ_BENCH_LOCK", str(scratch / "gpu.lock"))
    environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(scratch / "inductor"))
    environment["TORCHINDUCTOR_COMPILE_THREADS"] = str(min(len(os.sched_getaffinity(0)), 16))

    with contextlib.ExitStack() as stack:

        def start(kind: str, cases: list[str], *flags: str) -> Side:
            return stack.enter_context(contextlib.closing(Side(kind, cases, list(flags), environment)))

        say("preparing every side; torch.compile takes minutes")
        first, second = start("fkq", CASES), start("fkq", CASES)
        sides = [start("eager", CASES), start("eager", CASES, "--search")]
        compilers = [
            start("compile", [case], *flags)
            for case in (CASES if "compile" in peers else [])
            for flags in ([], ["--search"])
        ]
        compilations = ThreadPoolExecutor().map(compile_in_turn, (compilers[:4], compilers[4:]))
        for side in (first, *sides):
            side.begin()
        first.await_ready()
        first.close()
        second.begin()
        sides.append(second)
        for side in sides:
            side.await_ready()
        list(compilations)

        say("timing")
        sides += compilers
        for _ in range(ROUNDS):
            for side in sides:
                for case in side.cases:
                    side.us[case].append(side.ask(case)["us"])
        rows = [
            {"kind": side.kind, "case": case, "search": side.facts["search"], "us": statistics.median(samples)}
            | side.facts["cases"][case]
            for side in sides
            for case, samples in side.us.items()
        ]
        return {"rows": rows, "first": first.facts, "second": second.facts, "host": second.ask("host")}


def report(results: Json, peers: list[str]) -> list[str]:
    """Prints the figures, and returns the goals that they miss."""

    def best(kind: str, *cases: str) -> Json:
        rows = [row for row in results["rows"] if row["kind"] == kind and row["case"] in cases]
        return dict(min(rows, key=lambda row: row["us"]))

    misses = []
    print(f"{results['second']['device']}, PyTorch {results['second']['torch']}; fp16, batch 32, us a batch\n")
    print(f"{'':18}" + "".join(f"{kind:>9} {'error':>7}" for kind in ("fkq", *peers)) + "  layers through fkq")
    for case in CASES:
        rows = [best(kind, case) for kind in ("fkq", *peers)]
        used = [layer["used"] for layer in results["first"]["cases"][case]["report"]]
        cells = "".join(f"{row['us']:9.0f} {row['error']:7.1e}" for row in rows)
        print(f"{case:18}{cells}  {sum(used)} of {len(used)} problems")
        if not rows[0]["error"] <= min(2 * rows[1]["error"], 0.05):
            misses.append(f"the output of {case} differs from the fp32 reference by {rows[0]['error']:.1e}")
    print()
    for peer in peers:
        gain = statistics.geometric_mean(best(peer, case)["us"] / best("fkq", case)["us"] for case in CASES)
        twins = {case: [other for other in CASES if other.split("/")[0] == case.split("/")[0]] for case in CASES}
        strict = statistics.geometric_mean(best(peer, *twins[case])["us"] / best("fkq", case)["us"] for case in CASES)
        print(f"{gain:.2f}x over {peer} (goal {GOALS[peer]}x); {strict:.2f}x over its better layout for each model")
        if gain < GOALS[peer]:
            misses.append(f"{gain:.2f}x over {peer}")

    for process in ("first", "second"):
        cases = results[process]["cases"].values()
        sources = [layer["source"] for case in cases for layer in case["report"]]
        seconds = sum(case["seconds"] for case in cases)
        print(f"The {process} process ran {sources.count('searched')} searches, and optimized all in {seconds:.1f} s.")
        if process == "second" and set(sources) != {"stored"}:
            misses.append("the second process did not find every choice")
    for dtype, calls in results["host"].items():
        for name, (ours, theirs) in calls.items():
            print(f"Host time, {dtype} {name}: fkq {ours:.1f} us, PyTorch {theirs:.1f} us, {ours / theirs:.2f}x")
            if name == "matmul" and ours > MOST_HOST_RATIO * theirs:
                misses.append(f"{ours / theirs:.2f}x the host time of torch.matmul in {dtype}")
    return misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds fkq and fkqd")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--json", type=Path, help="write every figure, with each layer's, to this file")
    arguments = parser.parse_args()
    peers = ["eager"] if arguments.no_compile else ["eager", "compile"]
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(arguments.programs.resolve(), Path(scratch), peers)
    if arguments.json:
        arguments.json.write_text(json.dumps(results))
    if misses := report(results, peers):
        sys.exit("Missed: " + "; ".join(misses))


if __name__ == "__main__":
    main()
