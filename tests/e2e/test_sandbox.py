"""Traces the daemon and its workers through a search and a fault, and holds what they use against the unit."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import PROGRAMS, ROOT, Daemon, faulty_programs, wait_for
from wire import Wire, gemm

UNIT = ROOT / "systemd/system/fkqd.service.in"
# `usage_in` a trace of the same steps as root on an H200, with CUDA 13.0 and cuDNN 9.19.
RECORDED = Path(__file__).with_name("fixtures") / "usage-on-h200.json"
# Those that DevicePolicy=closed leaves open, and those that DeviceAllow adds.
DEVICES = re.compile(r"/dev/(null|zero|full|u?random|shm/.*|nvidia.*)")
# What ProtectHome hides.
HOMES = ("/home/", "/root/", "/run/user/")
CHANGES = re.compile(r"(mkdir|rename|unlink|rmdir|link|symlink|mknod|f?chmod|f?chown|truncate)(at2?)?")
CALL = re.compile(r"\d+ +(\w+)\((.*)")

pytestmark = [
    pytest.mark.skipif(not (shutil.which("strace") and shutil.which("systemd-analyze")), reason="needs those programs"),
    pytest.mark.skipif(not UNIT.exists(), reason="a bundle has no units"),
    pytest.mark.skipif(PROGRAMS.parent.name.startswith("build-"), reason="a sanitizer makes calls of its own"),
]


def setting(name):
    return " ".join(re.findall(rf"^{name}=(.*)", UNIT.read_text(), re.MULTILINE)).split()


def system_calls(name):
    if not name.startswith("@"):
        return {name}
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
    return {call for member in re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE) for call in system_calls(member)}


def allowed_calls():
    allowed = set()
    for name in setting("SystemCallFilter"):
        allowed = allowed - system_calls(name[1:]) if name.startswith("~") else allowed | system_calls(name)
    return allowed


def paths_in(calls):
    return {path for _, arguments in calls for path in re.findall(r'"(/[^"]*)"', arguments)}


def usage_in(trace, own_folders):
    """What the system calls in the text of a trace used. Paths in the daemon's own folders are left out."""
    calls = [found.groups() for found in map(CALL.match, trace.splitlines()) if found]
    opens = [(name, arguments) for name, arguments in calls if name in ("open", "openat", "creat")]
    writes = [(name, arguments) for name, arguments in opens if re.search("O_WRONLY|O_RDWR|O_CREAT", arguments)]
    changed = paths_in(writes + [(name, arguments) for name, arguments in calls if CHANGES.fullmatch(name)])
    assert any(path.endswith("state/history.db") for path in changed)

    def outside(paths):
        return sorted(path for path in paths if not any(map(Path(path).is_relative_to, (*own_folders, "/proc/self"))))

    return {
        "system_calls": sorted({name for name, _ in calls}),
        "socket_families": sorted({text.split(",")[0] for name, text in calls if name in ("socket", "socketpair")}),
        "changed": outside(changed),
        "devices_and_homes": [path for path in outside(paths_in(opens)) if path.startswith(("/dev/", *HOMES))],
    }


def trace_in(folder):
    log, daemon = folder / "trace", Daemon(folder, programs=faulty_programs(folder))
    daemon.environment |= {"HOME": "/", "CUDA_CACHE_PATH": str(folder / "cuda")}
    daemon.command[:0] = ["strace", "--daemonize", "--follow-forks", "--successful-only", "--output", log]
    with Wire(daemon.start()) as wire:
        number, _ = wire.share(1 << 20)
        wire.done(gemm([64, 64], [64, 64], {"memory": number}, tune="now"))
        wire.done({"op": "conv", "dtype": "fp16", "x": [2, 8, 9, 9], "w": [8, 8, 3, 3], "tune": "now"})
        [crashed] = wire.run(gemm([4, 8], [8, 8], family="faulty", alpha=666))
        assert crashed["error"]["code"] == "device_fault"
        wire.done(gemm([4, 8], [8, 8]))
    daemon.stop()
    wait_for(lambda: re.search(rf"^{daemon.process.pid} +\+\+\+ exited", log.read_text(), re.MULTILINE))
    return log.read_text()


@pytest.fixture(scope="module", params=["here", "recorded"])
def usage(request, tmp_path_factory):
    if request.param == "recorded":
        return json.loads(RECORDED.read_text()) | {"is_root": True}
    folder = tmp_path_factory.mktemp("traced")
    return usage_in(trace_in(folder), [folder, PROGRAMS.parent]) | {"is_root": os.geteuid() == 0}


def test_the_unit_allows_every_system_call_and_socket(usage):
    names = set(usage["system_calls"])
    assert {"execve", "memfd_create", "recvmsg"} <= names
    # SQLite sets the owner of its journal only as root, which the service is not.
    assert names - allowed_calls() == ({"fchown"} if usage["is_root"] else set())
    assert usage["socket_families"] == setting("RestrictAddressFamilies")


def test_the_unit_allows_every_device_and_path(usage):
    assert [path for path in usage["changed"] + usage["devices_and_homes"] if not DEVICES.fullmatch(path)] == []
