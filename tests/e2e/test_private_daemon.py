"""Whom a private daemon serves, and what it takes from its first caller."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAMS, fkq, stopped, wait_for
from python_package import environment

pytestmark = pytest.mark.skipif(Path("/run/fkq/fkqd.sock").exists(), reason="a system service would answer instead")

SUBMIT = ["--json", "submit", "gemm", "--a", "2x3", "--b", "3x2", "--tune", "off"]
IN_PYTHON = "import fkq, numpy; print(fkq.gemm(numpy.ones((2, 3)), numpy.ones((3, 2)), tune='off').sum())"
CALLERS = {
    "command": [PROGRAMS / "fkq", *SUBMIT],
    "detached": [PROGRAMS / "fkq", *SUBMIT, "--detach"],
    "python": [sys.executable, "-c", IN_PYTHON],
}


@pytest.fixture
def given(tmp_path):
    """The environment of a caller that was given one GPU. The daemon keeps to the CPU, since the host may lack it."""
    (tmp_path / "fkq").mkdir(mode=0o700)
    (tmp_path / "fkq/fkqd.toml").write_text('devices = ["cpu"]')
    yield lambda gpu, **more: environment(tmp_path, CUDA_VISIBLE_DEVICES=str(gpu), **more)
    fkq("stop", env=environment(tmp_path))


def status(caller):
    return json.loads(fkq("--json", "status", env=caller).stdout)


def daemons_variables(folder):
    """Asked through its socket's name, so that no daemon is started or replaced."""
    pid = json.loads(fkq("--socket", folder / "fkq/fkqd.sock", "--json", "status").stdout)["pid"]
    return dict(one.split("=", 1) for one in Path(f"/proc/{pid}/environ").read_text().split("\0") if one)


def hold_a_tensor(caller):
    np.save("w.npy", np.eye(2, dtype=np.float32))
    assert fkq("tensor", "put", "w", "w.npy", env=caller).returncode == 0


@pytest.mark.parametrize("caller", ["command", "python"])
def test_an_idle_daemon_gives_way_to_a_caller_with_other_gpus(given, tmp_path, caller):
    assert fkq(*SUBMIT, env=given(3)).returncode == 0
    assert status(given(3))["jobs"]["done"] == 1
    subprocess.run(CALLERS[caller], env=given(5), check=True, timeout=60)
    assert daemons_variables(tmp_path)["CUDA_VISIBLE_DEVICES"] == "5"
    assert len(fkq("--json", "history", env=given(5)).stdout.splitlines()) == 2


def test_a_daemon_in_use_refuses_the_jobs_of_a_caller_with_other_gpus(given):
    hold_a_tensor(given(3))
    for command in [*CALLERS.values(), [PROGRAMS / "fkq-serving-client"]]:
        run = subprocess.run(command, env=given(5), input="", capture_output=True, text=True, timeout=60)
        assert run.returncode != 0
        assert "this process has CUDA_VISIBLE_DEVICES=5" in run.stdout + run.stderr
    seen = status(given(5))
    assert seen["jobs"]["done"] == 0
    assert "its private daemon has CUDA_VISIBLE_DEVICES=3" in seen["warning"]
    assert fkq("submit", "gemm", "--a", "@w", "--b", "@w", "--tune", "off", env=given(3)).returncode == 0


def test_a_detached_job_waits_for_a_daemon_with_its_callers_gpus(given):
    first = status(given(3))
    with stopped(first["devices"][0]["worker_pid"]):
        job = json.loads(fkq(*SUBMIT, "--detach", env=given(3)).stdout)["id"]
        os.kill(first["pid"], signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{first['pid']}/exe").exists())
    elsewhere = fkq("wait", job, env=given(5))
    assert "waits for a private daemon that has CUDA_VISIBLE_DEVICES=3" in elsewhere.stdout + elsewhere.stderr
    assert json.loads(fkq("--json", "queue", env=given(5)).stdout)["awaits"] == "its GPUs"
    assert json.loads(fkq("--json", "wait", job, env=given(3)).stdout)["state"] == "done"


def test_the_daemon_takes_no_part_of_its_callers_place_under_systemd(given, tmp_path):
    own = {
        "NOTIFY_SOCKET": str(tmp_path / "notify"),
        "WATCHDOG_USEC": "1000",
        "LISTEN_FDS": "1",
        "CUDNN_LOGDEST_DBG": "callers.log",
    }
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(own["NOTIFY_SOCKET"])
        assert fkq(*SUBMIT, env=given(3, KEPT="yes", **own)).returncode == 0
        with pytest.raises(BlockingIOError):
            notices.recv(100, socket.MSG_DONTWAIT)
    assert daemons_variables(tmp_path).keys() & {"KEPT", *own} == {"KEPT"}


@contextlib.contextmanager
def lasting_daemon(folder, variables, devices):
    """A private daemon that no caller may replace, like systemd's."""
    address = folder / "fkq/fkqd.sock"
    command = [PROGRAMS / "fkqd", "--socket", address, "--state-dir", folder / "fkq", "--devices", devices]
    with subprocess.Popen(command, env=variables) as process:
        try:
            wait_for(lambda: fkq("--socket", address, "status").returncode == 0)
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize("visible", ["0", "3,1", ""])
def test_a_daemon_on_the_cpu_serves_callers_with_any_gpus(given, tmp_path, visible):
    unrestricted = given("")
    del unrestricted["CUDA_VISIBLE_DEVICES"]
    with lasting_daemon(tmp_path, unrestricted, "cpu"):
        for command in CALLERS.values():
            subprocess.run(command, env=given(visible), check=True, timeout=60)
        assert "CUDA_VISIBLE_DEVICES" not in daemons_variables(tmp_path)


def test_a_daemon_keeps_a_caller_to_the_devices_that_both_have(given, tmp_path):
    caller = given("5,7")
    with lasting_daemon(tmp_path, given("3,5"), "cpu:0,cpu:1"):
        hold_a_tensor(given("3,5"))
        on_the_tensor = fkq("--json", "submit", "gemm", "--a", "@w", "--b", "@w", "--tune", "off", env=caller)
        assert json.loads(on_the_tensor.stdout)["device"] == "cpu:1"
        job = json.loads(fkq(*SUBMIT, "--detach", env=caller).stdout)["id"]
        assert json.loads(fkq("--json", "wait", job, env=caller).stdout)["device"] == "cpu:1"
        assert json.loads(fkq(*SUBMIT, "--device", "cpu:0", env=caller).stdout)["error"]["code"] == "denied"
