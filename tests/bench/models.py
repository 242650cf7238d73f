#!/usr/bin/env python3
"""Time whole models with fkq and without it. docs/performance.md has the method."""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from architectures import SIZES, TRAINED
from harness import HERE, Json, output_of, say

PARTS = ("untuned", "run", "compiled", "live", "optimize", "first", "host", "training")
WITHOUT_CONVOLUTIONS = ("bert", "gpt2", "llama")
# A host's speed drifts from second to second, so sides that may wait for it take many short turns.
ROUNDS = {"graph": 9, "fixed": 45, "changing": 45, "steps": 21}
GOALS = {"graph": 1.27, "fixed": 1.17, "changing": 1.15, "compiled": 1.2}
TRAINING_GOALS = {"contiguous": 1.17, "channels_last": 1.04}
MOST_PEAK_MEMORY = 1.05
LEAST_GAIN = 0.98
MOST_FIRST_RUN = 1.05
MOST_EXTRA_HOST_US = 2
# Between two bf16 outputs, in the norm of the difference over that of the peer's.
MOST_DIFFERENCE = 0.05
# Under a scheduler no daemon starts when a program ends. It would search beside the next one.
NO_DAEMON = {"SLURM_JOB_ID": "1"}


class Side:
    """A process of models_side.py. cuDNN's plans are cached per process, so each setting needs its own."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.name = " ".join(command)
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )

    def ask(self, question: str) -> Json:
        print(question, file=self.process.stdin, flush=True)
        return self.answer()

    def answer(self) -> Json:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith("{"):
                return dict(json.loads(line))
        sys.exit(f"{self.name} exited with status {self.process.wait()}")

    def end(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()


def ask_together(sides: list[Side], question: str) -> None:
    """For sides whose own timings do not count."""
    with ThreadPoolExecutor(len(sides)) as pool:
        list(pool.map(lambda side: side.ask(question), sides))


def warm_at_all_sizes(sides: dict[str, list[Side]]) -> None:
    """Sides that time kernels to choose among them take turns. fkq gets several, since its checks are rationed."""
    ask_together([own[1] for own in sides.values()], "visit_all")
    for model, (_, _, *searching) in sides.items():
        for side in (*searching, *(own[0] for own in sides.values())):
            side.ask("visit_all")
        say(f"{model}'s peers are warm")


class Bench:
    def __init__(self, programs: Path, state: Path, models: list[str]) -> None:
        self.fkq, self.state, self.models = str(programs / "fkq"), state, models
        self.misses: list[str] = []
        self.environment = dict(os.environ, FKQ_BIN=str(programs), FKQ_BENCH_LOCK=str(state / "gpu.lock"))
        self.environment |= {"XDG_STATE_HOME": str(state), "XDG_RUNTIME_DIR": str(state)}
        self.environment |= {"TORCHINDUCTOR_CACHE_DIR": str(state / "inductor"), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        self.environment |= {"PYTHONPATH": str(HERE.parents[1] / "cli/python"), "OMP_NUM_THREADS": "1"}
        self.environment |= NO_DAEMON

    def summary(self, model: str) -> Path:
        return self.state / f"{model}.summary.jsonl"

    def command(self, model: str, kind: str, *flags: str) -> list[str]:
        """The kind "run" is the eager program under `fkq run`."""
        program = [sys.executable, str(HERE / "models_side.py"), model, "eager" if kind == "run" else kind, *flags]
        return [self.fkq, "run", "--summary", str(self.summary(model)), "--", *program] if kind == "run" else program

    def run_fkq(self, *words: str, lines: str = "") -> None:
        subprocess.run(
            [self.fkq, *words], input=lines, text=True, env=self.environment, stdout=subprocess.DEVNULL, check=False
        )

    @contextlib.contextmanager
    def sides(self, commands: dict[str, list[list[str]]]) -> Iterator[dict[str, list[Side]]]:
        """By model. They start together, and are idle once this yields."""
        started = {model: [Side(one, self.environment) for one in own] for model, own in commands.items()}
        everyone = [side for own in started.values() for side in own]
        try:
            for side in everyone:
                side.answer()
            yield started
        finally:
            for side in everyone:
                side.end()
            for side in everyone:
                side.process.wait()

    def with_peers(self, ours: str, peer: str, *flags: str) -> dict[str, list[list[str]]]:
        """Our kind comes first. Then comes the peer, with each setting of cudnn.benchmark that can matter."""
        return {
            model: [self.command(model, ours, *flags), self.command(model, peer, *flags)]
            + [self.command(model, peer, "--search", *flags)] * (model not in WITHOUT_CONVOLUTIONS)
            for model in self.models
        }

    def visit(self, kind: str, question: str, *flags: str) -> None:
        """Runs each program once, so that it reports its problems."""
        with self.sides({model: [self.command(model, kind, *flags)] for model in self.models}) as sides:
            ask_together([own[0] for own in sides.values()], question)

    def search_reported(self) -> None:
        say("searching")
        self.run_fkq("tune", "--pending")
        self.run_fkq("stop")
        say("searched")

    def check_other_sizes(self) -> None:
        """They borrow the plans of the largest. The daemon would also search each bucket, which takes minutes."""
        self.visit("run", "visit_all")
        rows = [json.loads(line) for model in self.models for line in self.summary(model).read_text().splitlines()]
        jobs = [row["job"] | {"tune": "off"} for row in rows if "job" in row]
        say(f"checking {len(jobs)} problems")
        self.run_fkq("submit", "-", lines="".join(json.dumps(job) + "\n" for job in jobs))
        self.run_fkq("stop")
        say("checked")

    def capture(self, sides: dict[str, list[Side]]) -> None:
        for model, own in sides.items():
            ours, theirs, *_ = (side.ask("capture")["sample"] for side in own)
            difference = math.dist(ours, theirs) / (math.hypot(*theirs) or 1)
            say(f"{model}'s output differs from the peer's by {difference:.1e}")
            if not difference <= MOST_DIFFERENCE:
                self.misses.append(f"{model}'s output differs by {difference:.1e}")

    def compare(self, title: str, sides: dict[str, list[Side]], question: str, goal: float) -> None:
        print(f"\n{title}: us a call for fkq, and for the peer without and with cudnn.benchmark")
        gains = []
        for model, own in sides.items():
            rounds = [[side.ask(question)["us"] for side in own] for _ in range(ROUNDS[question])]
            times = list(map(statistics.median, zip(*rounds, strict=True)))
            gains.append(min(times[1:]) / times[0])
            print(f"{model:16}{''.join(f'{one:9.0f}' for one in times):27}{gains[-1]:7.2f}x", flush=True)
            if gains[-1] < LEAST_GAIN:
                self.misses.append(f"{title}: {model} is at {gains[-1]:.2f}x")
        mean = statistics.geometric_mean(gains)
        print(f"geometric mean {mean:.3f}x (goal {goal}x)", flush=True)
        if mean < goal:
            self.misses.append(f"{title}: {mean:.3f}x")

    def compare_with_eager(self, title: str, sides: dict[str, list[Side]], goals: dict[str, float]) -> None:
        self.capture(sides)
        self.compare(f"{title}, fixed size, under graphs", sides, "graph", goals["graph"])
        self.compare(f"{title}, fixed size, no graph", sides, "fixed", goals["fixed"])
        warm_at_all_sizes(sides)
        self.compare(f"{title}, changing sizes", sides, "changing", goals["changing"])

    @contextlib.contextmanager
    def on_empty_store(self, models: Iterable[str]) -> Iterator["Bench"]:
        with tempfile.TemporaryDirectory() as empty:
            fresh = Bench(Path(self.fkq).parent, Path(empty), list(models))
            yield fresh
        self.misses += fresh.misses

    def untuned(self) -> None:
        with self.on_empty_store(self.models) as fresh, fresh.sides(fresh.with_peers("run", "eager")) as sides:
            fresh.compare_with_eager("fkq run on an empty store", sides, dict.fromkeys(GOALS, 1.0))

    def run(self) -> None:
        self.visit("run", "visit_largest")
        self.search_reported()
        # A side reads the choices at its first call, so it may start meanwhile.
        with ThreadPoolExecutor() as pool:
            checking = pool.submit(self.check_other_sizes)
            with self.sides(self.with_peers("run", "eager")) as sides:
                # These peers time nothing, so they can build their plans meanwhile.
                ask_together([own[1] for own in sides.values()], "visit_all")
                checking.result()
                self.compare_with_eager("fkq run", sides, GOALS)

    def backend(self, kind: str, title: str, goal: float) -> None:
        with self.on_empty_store(self.models) as fresh, fresh.sides(fresh.with_peers(kind, "inductor")) as sides:
            fresh.capture(sides)
            fresh.compare(title, sides, "graph", goal)

    def compiled(self) -> None:
        self.backend("fkq", "the backend over Inductor, both with freezing", GOALS["compiled"])

    def live(self) -> None:
        self.backend("fkq-live", "the backend without freezing, over Inductor with it", 1)

    def optimize(self) -> None:
        with self.sides({"resnet50": [self.command("resnet50", "optimize")] * 2}) as sides:
            sides["resnet50"][0].ask("optimize")
            self.capture(sides)
            self.compare("optimize, in fp16 and under graphs, over eager", sides, "graph", 1)

    def first(self) -> None:
        print("\nA first run of changing sizes, start-up included: seconds with fkq, and without")
        for model in self.models:
            seconds = []
            for kind in ("run", "eager"):
                with tempfile.TemporaryDirectory() as empty:
                    places = {"XDG_STATE_HOME": empty, "XDG_RUNTIME_DIR": empty}
                    started = time.perf_counter()
                    command, environment = self.command(model, kind), self.environment | places
                    subprocess.run(command, input=b"first\n", stdout=subprocess.DEVNULL, env=environment, check=True)
                    seconds.append(time.perf_counter() - started)
            print(f"{model:16}{seconds[0]:8.1f}{seconds[1]:8.1f}{seconds[0] / seconds[1]:8.3f}", flush=True)
            if seconds[0] > MOST_FIRST_RUN * seconds[1]:
                self.misses.append(f"the first run of {model} takes {seconds[0] / seconds[1]:.3f} times as long")

    def host(self) -> None:
        print("\nHost time of a small call, in us: with fkq, and without")
        variables = [f"{name}={self.environment[name]}" for name in ("PYTHONPATH", "FKQ_BIN", "XDG_STATE_HOME")]
        for row in output_of(["env", *variables, "SLURM_JOB_ID=1", sys.executable, HERE / "host_times.py"]):
            print("{way:10}{call:24}{fkq_us:7.1f}{pytorch_us:7.1f}".format(**row), flush=True)
            allowed = {"taken": 0, "left": MOST_EXTRA_HOST_US}.get(row["way"], math.inf)
            if row["fkq_us"] > row["pytorch_us"] + allowed:
                self.misses.append("{call}, {way}, costs the host {fkq_us:.1f} us".format(**row))

    def train(self, layout: str, goal: float) -> None:
        self.visit("run", "warm_up", "--train", layout)
        self.search_reported()
        with self.sides(self.with_peers("run", "eager", "--train", layout)) as sides:
            for model, own in sides.items():
                ours, theirs, *_ = (side.ask("warm_up")["peak_bytes"] for side in own)
                print(f"{model}'s peak memory is {ours / theirs:.3f} times the peer's", flush=True)
                if ours > MOST_PEAK_MEMORY * theirs:
                    self.misses.append(f"{model} needs {ours / theirs:.3f} times the memory")
            self.compare(f"a training step, {layout}", sides, "steps", goal)

    def training(self) -> None:
        with self.on_empty_store(TRAINED) as fresh:
            for layout, goal in TRAINING_GOALS.items():
                fresh.train(layout, goal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--programs", type=Path, required=True, help="the folder that holds fkq and fkqd")
    parser.add_argument("--models", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--state", type=Path, help="keep the choices and summaries of `run` in this folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        state = (arguments.state or Path(scratch)).resolve()
        state.mkdir(exist_ok=True)
        bench = Bench(arguments.programs.resolve(), state, arguments.models)
        for part in arguments.parts:
            say(part)
            getattr(bench, part)()
    if bench.misses:
        sys.exit("Missed: " + "; ".join(bench.misses))


if __name__ == "__main__":
    main()
