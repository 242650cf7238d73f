"""The units and the shipped configuration, and fkqd's side of what systemd expects of a service."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from conftest import PROGRAMS, ROOT, Daemon, wait_for

SOURCES = ROOT / "systemd"
JOB = {"op": "gemm", "a": [8, 8], "b": [8, 8], "tune": "off"}

needs_sources = pytest.mark.skipif(not SOURCES.exists(), reason="a bundle has no units")


def run(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=60, **options)


def tool(name):
    return shutil.which(name) or pytest.skip(f"there is no {name}")


def units(kind, folder):
    for source in (SOURCES / kind).iterdir():
        text = source.read_text().replace("@bindir@", str(PROGRAMS)).replace("@config@", str(SOURCES / "fkqd.toml"))
        (folder / source.name.removesuffix(".in")).write_text(text)
    return sorted(folder.glob("fkq*"))


@needs_sources
@pytest.mark.parametrize("kind", ["system", "user"])
def test_the_units_verify(kind, tmp_path):
    environment = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
    verdict = run(tool("systemd-analyze"), f"--{kind}", "verify", "--man=no", *units(kind, tmp_path), env=environment)
    assert verdict.returncode == 0, verdict.stderr
    # An unknown key is only a warning.
    assert "fkq" not in verdict.stderr


@needs_sources
def test_the_service_is_hardened(tmp_path):
    units("system", tmp_path)
    verdict = run(tool("systemd-analyze"), "security", "--offline=true", tmp_path / "fkqd.service")
    assert float(re.search(r"exposure level for fkqd.service: ([\d.]+)", verdict.stdout)[1]) <= 2.5


@needs_sources
def test_the_user_and_groups_are_made(tmp_path):
    (tmp_path / "etc").mkdir()
    made = run(tool("systemd-sysusers"), "--dry-run", f"--root={tmp_path}", SOURCES / "sysusers.conf")
    assert made.returncode == 0, made.stderr
    for name in ("user 'fkq'", "group 'fkq'", "group 'fkq-admin'"):
        assert f"Creating {name}" in made.stderr


@needs_sources
@pytest.mark.parametrize("switched_on", [False, True])
def test_the_shipped_configuration_parses(switched_on):
    text = (SOURCES / "fkqd.toml").read_text()
    Path("fkqd.toml").write_text(re.sub(r"^#(?=\w)", "", text, flags=re.MULTILINE) if switched_on else text)
    checked = run(PROGRAMS / "fkqd", "--config", "fkqd.toml", "--check-config")
    assert (checked.returncode, checked.stderr) == (0, "")


@needs_sources
def test_every_key_is_in_the_configuration_and_its_manual():
    known = set(re.findall(r'\{"([a-z_.]+)", (?:as|set)_', (ROOT / "daemon/config/config.cc").read_text()))
    shown, prefix = set(), ""
    for table, key in re.findall(r"^(?:\[(\w+)\]|#(\w+) =)", (SOURCES / "fkqd.toml").read_text(), re.MULTILINE):
        if table:
            prefix = table + "."
        else:
            shown.add(prefix + key)
    assert shown == known
    described = set(re.findall(r'(\w+) " \(', (ROOT / "docs/man/fkqd.toml.5").read_text()))
    assert {key.split(".")[-1] for key in known} <= described


class Managed(Daemon):
    """A daemon whose notifications and log come here, as they would to systemd."""

    def __init__(self, folder):
        super().__init__(folder, "cpu")
        self.inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.inbox.bind(str(folder / "notify"))
        self.log.touch()
        log = self.log.stat()
        self.variables = {"NOTIFY_SOCKET": str(folder / "notify"), "JOURNAL_STREAM": f"{log.st_dev}:{log.st_ino}"}

    def launch(self, *launcher):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*launcher, *self.command], stderr=log, env=os.environ | self.variables)
        return self

    def activate(self, *flags):
        """Listens, and becomes fkqd when the first client comes."""
        self.socket = self.socket.with_name("activated.sock")
        passed = [f"--setenv={name}" for name in self.variables]
        self.launch(tool("systemd-socket-activate"), f"--listen={self.socket}", *passed, *flags)
        wait_for(lambda: f"Listening on {self.socket}" in self.log.read_text())
        return self

    def notice(self, seconds=30):
        self.inbox.settimeout(seconds)
        return dict(line.split("=", 1) for line in self.inbox.recv(4096).decode().splitlines())

    def reload(self, text):
        self.config.write_text(text)
        self.process.send_signal(signal.SIGHUP)
        return self.notice(), self.notice()


@pytest.fixture
def managed(tmp_path):
    own = Managed(tmp_path)
    yield own
    own.inbox.close()
    if own.process and own.process.poll() is None:
        own.process.kill()
        own.process.wait()


def test_the_client_that_activates_it_is_served(managed, tmp_path):
    managed.activate()
    assert not managed.state.exists()
    managed.done(JOB)
    assert managed.notice()["READY"] == "1"
    assert not (tmp_path / "fkqd.sock").exists(), "the passed socket goes before --socket"
    managed.stop()
    assert managed.socket.is_socket(), "the socket is systemd's to remove"


def test_workers_do_not_inherit_the_passed_socket(managed):
    managed.activate().done(JOB)
    pid = managed.process.pid
    listener = os.readlink(f"/proc/{pid}/fd/3")
    workers = run(tool("pgrep"), "--parent", pid).stdout.split()
    assert workers
    for worker in workers:
        assert listener not in map(os.path.basename, map(os.path.realpath, Path(f"/proc/{worker}/fd").iterdir()))
    managed.stop()


def test_two_passed_sockets_are_refused(managed, tmp_path):
    managed.activate(f"--listen={tmp_path}/second.sock")
    wait_for(lambda: "second.sock" in managed.log.read_text())
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(managed.socket))
    assert managed.process.wait(60) == 1
    assert "systemd passed 2 socket(s)" in managed.log.read_text()


def test_it_is_ready_when_it_says_so_and_announces_its_stop(managed):
    assert managed.launch().notice() == {"READY": "1", "STATUS": "Serving cpu"}
    managed.done(JOB)
    managed.stop()
    assert managed.notice() == {"STOPPING": "1"}


def test_a_reload_is_announced_and_takes_effect(managed):
    managed.launch().notice()
    before = time.monotonic()
    begun, ended = managed.reload("[quotas]\nresident_tensors = 0\n")
    assert begun["RELOADING"] == "1"
    assert before <= int(begun["MONOTONIC_USEC"]) / 1e6 <= time.monotonic()
    assert ended["READY"] == "1"
    managed.refusal(JOB | {"out": "@kept"})
    managed.stop()


def test_the_log_has_the_journals_priorities(managed):
    managed.launch().notice()
    managed.reload('devices = ["cpu", "cpu"]\n')
    _, ended = managed.reload("\nstop_second = 1\n")
    assert ended["READY"] == "1", "a failed reload must end too"
    managed.done(JOB)
    managed.stop()
    log = managed.log.read_text()
    assert all(re.match(r"<[346]>\D", line) for line in log.splitlines()), log
    for line in (r"<6>fkqd .* is ready", r"<4>.*only with a restart", r"<3>.*fkqd.toml, line 2: unknown key"):
        assert re.search("^" + line, log, re.MULTILINE), log


def test_an_inherited_journal_variable_is_not_believed(managed):
    managed.variables["JOURNAL_STREAM"] = "1:1"
    managed.launch().notice()
    managed.stop()
    assert re.match(r"\d{4}-\d\d-\d\d ", managed.log.read_text())


def test_the_watchdog_is_fed_when_idle_and_under_load(managed):
    limit = 2
    managed.variables["WATCHDOG_USEC"] = str(limit * 10**6)
    managed.launch()
    wait_for(lambda: "READY" in managed.notice())
    for _ in range(2):
        assert managed.notice(limit) == {"WATCHDOG": "1"}
    Path("jobs.jsonl").write_text((json.dumps(JOB) + "\n") * 2000)
    command = [PROGRAMS / "fkq", "--socket", managed.socket, "submit", "jobs.jsonl"]
    for _ in range(3):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as client:
            assert managed.notice(limit) == {"WATCHDOG": "1"}
            # Notices that nobody reads would fill the socket, and stop the daemon.
            while client.poll() is None:
                assert managed.notice(limit) == {"WATCHDOG": "1"}
        assert client.returncode == 0
    managed.stop()


def test_the_watchdog_of_another_process_is_left_alone(managed):
    managed.variables |= {"WATCHDOG_USEC": "100000", "WATCHDOG_PID": str(os.getpid())}
    assert "READY" in managed.launch().notice()
    with pytest.raises(TimeoutError):
        managed.notice(0.3)
    managed.stop()
