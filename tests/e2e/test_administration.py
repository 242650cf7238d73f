"""The configuration, limits, metrics and the doctor."""

import json
import os
import re
import subprocess

import pytest
from conftest import PROGRAMS, fkq, stopped, wait_for
from wire import Wire, gemm

SMALL = gemm([4, 8], [8, 8])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n[jobs]\ntune = 'nwo'", "line 3: jobs.tune"),
        ("\n\n\nmemory_limit = 5", "line 4: unknown key memory_limit; the nearest is workers.memory_limit"),
        ("[workers]\nmemory_limit = 'lots'", "line 2: workers.memory_limit"),
        ("[quotas]\nconnections = -1", "line 2: quotas.connections"),
        ("devices = ['gpu7']", "line 1: device is"),
        ("[jobs\n", "line 1: "),
    ],
)
def test_a_mistake_in_the_configuration_names_its_line(tmp_path, text, words):
    (tmp_path / "bad.toml").write_text(text)
    run = subprocess.run([PROGRAMS / "fkqd", "--config", "bad.toml", "--check-config"], capture_output=True, text=True)
    assert run.returncode == 2
    assert f"bad.toml, {words}" in run.stderr


def test_the_configuration_sets_defaults_and_caps_and_reloads(start):
    daemon = start("[jobs]\ntune = 'now'\nmax_workspace_limit = '1MiB'")
    with Wire(daemon) as wire:
        job = wire.prepare(SMALL | {"tune": None, "workspace_limit": "1GiB"})
        assert wire.done(job)[0]["id"] == 1
        [record] = daemon.ask("tunings", "list")
        assert (record["searched"], record["job"]["workspace_limit"]) == (True, 1 << 20)
        daemon.reload("[jobs]\nmax_tune = 'off'\nalways_deterministic = true")
        wire.done(job, SMALL | {"tune": "exhaustive", "deterministic": False})
        assert [record["job"].get("deterministic") for record in daemon.ask("tunings", "list")].count(True) == 2
        daemon.reload("[jobs]\nmax_tune = 7")
        assert "stays as it was" in daemon.log.read_text()
        assert wire.done(gemm([3, 3], [3, 3], tune="now"))[0]["source"] == "heuristic"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("[" * 100_000, "deep"),
        (json.dumps(SMALL | {"a": [1] * 9}), "highest is 8"),
        (json.dumps(SMALL | {"a": [1 << 40, 1 << 40]}), "too large"),
        (json.dumps(SMALL | {"name": "n" * 2000}), "1024"),
        (json.dumps({"command": "tensor_get"}), "needs the key name"),
        (json.dumps({"command": "cancel", "id": "x"}), "whole number"),
        ('{"op": /* never closed', "not valid JSON"),
    ],
    ids=range(7),
)
def test_what_is_past_a_limit_is_refused(wire, line, words):
    wire.socket.sendall(line.encode() + b"\n")
    assert words in wire.receive()["error"]["message"]
    wire.done(SMALL)


def test_a_full_queue_refuses_at_once(start):
    daemon = start("[quotas]\nqueued_jobs = 5\nconnections = 3")
    daemon.done(SMALL)
    with Wire(daemon) as first, Wire(daemon) as second:
        with stopped(first.device()["worker_pid"]):
            first.send(*[SMALL] * 5)
            wait_for(lambda: second.ask("queue")["count"] == 5)
            assert "quotas.queued_jobs" in second.run(SMALL)[0]["error"]["message"]
            with Wire(daemon) as third:
                third.ask("hello")
                assert "quotas.connections" in daemon.run("status").stderr
        assert [first.receive()["state"] for _ in range(5)] == ["done"] * 5
        second.done(SMALL)


def test_metrics_follow_the_jobs_and_hold_no_name(fresh):
    name = 'evil"} 1\nfkq_injected 1'
    fresh.submit(*[SMALL | {"tune": "now", "name": name}] * 4, SMALL | {"b": [3, 3], "name": name})
    text = fresh.run("status", "--prometheus").stdout
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    assert all(re.fullmatch(r'fkq_[a-z_]+(\{[a-z]+="[^"]*"(,[a-z]+="[^"]*")*\})?', sample) for sample in samples)
    assert "evil" not in text + fresh.log.read_text()
    expected = {
        'fkq_jobs_total{state="done"}': "4",
        'fkq_jobs_total{state="failed"}': "1",
        "fkq_choice_hit_ratio": "0.75",
        'fkq_batch_size_bucket{le="+Inf"}': "4",
        "fkq_job_latency_seconds_count": "4",
    }
    assert samples | expected == samples
    by_device = {sample.split("{")[0]: value for sample, value in samples.items() if "device=" in sample}
    assert [by_device[f"fkq_{key}"] for key in ("searches_total", "worker_restarts_total", "queued_jobs")] == [
        "1",
        "0",
        "0",
    ]


def test_the_doctor_finds_a_daemon_or_says_how_to_get_one(daemon):
    findings = {finding["subject"]: finding for finding in daemon.ask("doctor")}
    assert findings["daemon"]["ok"]
    run = fkq("--socket", "nobody.sock", "doctor")
    assert run.returncode == 1
    assert "systemctl start" in run.stdout


def test_a_gpu_is_named_by_uuid_within_the_visible_ones(daemon, start):
    [device] = daemon.status()["devices"]
    if "uuid" not in device:
        pytest.skip("needs a GPU")
    own = start(devices=device["uuid"][:12])
    assert own.done(SMALL | {"device": device["uuid"]})["device"] == "cuda:0"
    own.stop()
    run = subprocess.run(
        own.command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True, timeout=60
    )
    assert (run.returncode, "shows no GPU" in run.stderr) == (1, True)
