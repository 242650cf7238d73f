"""Real daemons on real stores. They use a GPU where there is one, unless FKQ_TEST_DEVICES says otherwise."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("FKQ_BIN", ROOT / "build/bin"))
DEVICES = os.environ.get("FKQ_TEST_DEVICES", "auto")


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


def fkq(*words, **options):
    return subprocess.run([PROGRAMS / "fkq", *map(str, words)], capture_output=True, text=True, timeout=600, **options)


class Daemon:
    def __init__(self, folder, devices=DEVICES):
        self.socket, self.state, self.log = folder / "fkqd.sock", folder / "state", folder / "fkqd.log"
        self.command = [PROGRAMS / "fkqd", "--socket", self.socket, "--state-dir", self.state, "--devices", devices]
        self.process = None

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stderr=log)
        wait_for(lambda: self.process.poll() is not None or self.run("status").returncode == 0)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self):
        if self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(60) == 0, self.log.read_text()
        assert "Sanitizer" not in self.log.read_text()
        assert "runtime error" not in self.log.read_text()

    def restart(self):
        self.stop()
        self.start()

    def run(self, *words, **options):
        return fkq("--socket", self.socket, *words, **options)

    def ask(self, *words, **options):
        run = self.run("--json", *words, **options)
        assert run.returncode in (0, 1), run.stderr
        assert run.stderr == ""
        return [json.loads(line) for line in run.stdout.splitlines()]

    def submit(self, *jobs, flags=(), **options):
        text = "".join(json.dumps({"tune": "off"} | job, default=str) + "\n" for job in jobs)
        return self.ask("submit", *flags, "-", input=text, **options)

    def done(self, job, **options):
        [result] = self.submit(job, **options)
        assert result["state"] == "done", json.dumps(result)
        return result

    def refusal(self, job, **options):
        [result] = self.submit(job, **options)
        assert result["state"] == "failed", result
        return result["error"]["message"]

    def status(self):
        return self.ask("status")[0]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """One that a module's tests share."""
    shared = Daemon(tmp_path_factory.mktemp("daemon")).start()
    yield shared
    shared.stop()


@pytest.fixture
def fresh(tmp_path):
    own = Daemon(tmp_path).start()
    yield own
    own.stop()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
