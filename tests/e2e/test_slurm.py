"""The scripts in docs/examples/slurm on a real Slurm: three nodes on loopback, with a munge key of their own."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import PROGRAMS, ROOT, Daemon, wait_for

SEARCH_PATH = f"{PROGRAMS}:{os.environ['PATH']}:/usr/sbin"
NODES = ["node0", "node1", "node2"]

pytestmark = [
    pytest.mark.skipif(
        not all(shutil.which(name, path=SEARCH_PATH) for name in ("munged", "slurmctld", "slurmd", "sbatch")),
        reason="Slurm is not installed",
    ),
    pytest.mark.skipif(os.geteuid() != 0, reason="slurmd needs root"),
    pytest.mark.skipif(b"san.so" in (PROGRAMS / "fkq").read_bytes(), reason="it would only be slower with a sanitizer"),
]

CONFIG = """
ClusterName=fkq
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
KillWait=1
{nodes}
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


class Cluster:
    def __init__(self, folder):
        self.folder, self.daemons = folder, []
        self.environment = os.environ | {"PATH": SEARCH_PATH, "SLURM_CONF": str(folder / "slurm.conf")}

    def start(self):
        folder, host = self.folder, socket.gethostname().split(".")[0]
        port, *ports = free_ports(1 + len(NODES))
        nodes = [
            f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={own} CPUs=1"
            for name, own in zip(NODES, ports, strict=True)
        ]
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=host, port=port, nodes="\n".join(nodes)))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        self.serve("munged", "--foreground", *(f"--{flag}={folder}/munge.{end}" for flag, end in files.items()))
        wait_for((folder / "munge.sock").exists, 10)
        self.serve("slurmctld", "-D")
        for name in NODES:
            self.serve("slurmd", "-D", "-N", name)
        wait_for(lambda: self.run("sinfo", "-hN", "-o", "%t").split() == ["idle"] * len(NODES))

    def serve(self, *words):
        with (self.folder / "daemons.log").open("a") as log:
            self.daemons.append(subprocess.Popen(words, env=self.environment, stdout=log, stderr=log))

    def run(self, *words, **variables):
        environment = self.environment | variables
        return subprocess.run(words, env=environment, stdout=subprocess.PIPE, text=True, timeout=60, check=True).stdout

    def is_empty(self):
        return self.run("squeue", "-h") == ""

    def stop(self):
        with contextlib.suppress(subprocess.SubprocessError, AssertionError):
            self.run("scancel", "--partition=all")
            wait_for(self.is_empty, 10)
        for daemon in reversed(self.daemons):
            daemon.terminate()
            daemon.wait(30)
        print((self.folder / "daemons.log").read_text())


@pytest.fixture
def cluster():
    # munged wants everyone to be able to reach its socket, which pytest's folders forbid.
    with tempfile.TemporaryDirectory(prefix="fkq-slurm-") as folder:
        os.chmod(folder, 0o755)
        own = Cluster(Path(folder))
        try:
            own.start()
            yield own
        finally:
            own.stop()


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def test_an_array_survives_a_killed_task_and_its_exports_serve_another_daemon(cluster, tmp_path):
    jobs = [{"op": "gemm", "a": [192, 256], "b": [256, 129 + 8 * size], "calls": 1 + size} for size in range(18)]
    Path("workload.jsonl").write_text("".join(json.dumps(job) + "\n" for job in jobs))
    results, scratch = tmp_path / "shared folder", cluster.folder / "scratch"
    scratch.mkdir()
    variables = {"FKQ_DEVICES": "cpu", "FKQ_SAVE_SECONDS": "0", "TMPDIR": str(scratch)}
    script = ROOT / "docs/examples/slurm/submit.sh"
    array, merge = cluster.run(script, "workload.jsonl", results, "3", "--partition=all", **variables).split()

    wait_for(lambda: any(record["searched"] for record in records(results / "shard-1.jsonl")))
    cluster.run("scontrol", "requeuehold", f"{array}_1")
    wait_for(lambda: cluster.run("squeue", "-h", "-j", f"{array}_1", "-o", "%t").strip() == "PD")
    saved = records(results / "shard-1.jsonl")
    assert not (results / "shard-1.done").exists()
    cluster.run("scontrol", "release", f"{array}_1")
    wait_for(cluster.is_empty, 120)

    assert "Restarts=1" in cluster.run("scontrol", "show", "job", f"{array}_1")
    assert "JobState=COMPLETED" in cluster.run("scontrol", "show", "job", merge), (results / "merge.log").read_text()
    assert f"{len(saved)} already done" in (results / "shard-1.log").read_text()
    merged = {record["key"]: record for record in records(results / "tunings.jsonl")}
    assert sorted(record["calls"] for record in merged.values()) == [job["calls"] for job in jobs]
    assert all(merged[record["key"]]["time_us"] == record["time_us"] for record in saved)

    daemon = Daemon(tmp_path, "cpu").start()
    try:
        assert daemon.run("tunings", "import", results / "tunings.jsonl").returncode == 0
        assert {result["source"] for result in daemon.submit(*(job | {"tune": "now"} for job in jobs))} == {"stored"}
        assert daemon.status()["searches"] == 0
    finally:
        daemon.stop()
