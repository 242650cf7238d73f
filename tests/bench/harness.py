"""A daemon and its programs, as the benchmarks drive them."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent

Json = dict[str, Any]


def say(text: str) -> None:
    print(f"[{time.strftime('%X')}] {text}", file=sys.stderr, flush=True)


def output_of(command: list[str | Path], lines: list[Json] | None = None) -> list[Any]:
    text = "".join(json.dumps(line) + "\n" for line in lines or [])
    run = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=False)
    if run.returncode != 0:
        failures = [line for line in run.stdout.splitlines() if '"error"' in line]
        sys.exit("\n".join([f"{command[0]} exited with status {run.returncode}", *failures]))
    return [json.loads(line) for line in run.stdout.splitlines()]


class Daemon:
    def __init__(self, programs: Path, state: Path, device: str = "cuda:0") -> None:
        self.programs, self.state, self.socket, self.device = programs, state, state / "fkqd.sock", device

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        command: list[str | Path] = [self.programs / "fkqd", "--devices", self.device, "--socket", self.socket]
        with (self.state / "fkqd.log").open("a") as log:
            process = subprocess.Popen([*command, "--state-dir", self.state, "--config", "/dev/null"], stderr=log)
        try:
            while not self.socket.exists():
                if process.poll() is not None:
                    sys.exit((self.state / "fkqd.log").read_text())
                time.sleep(0.005)
            yield
        finally:
            process.terminate()
            process.wait()

    def ask(self, *words: str, lines: list[Json] | None = None) -> list[Json]:
        return output_of([self.programs / "fkq", "--socket", self.socket, "--json", *words], lines)

    def submit(self, jobs: list[Json], tune: str) -> list[Json]:
        return self.ask("submit", "-", lines=[job | {"tune": tune} for job in jobs])
