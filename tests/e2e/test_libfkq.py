"""libfkq's C functions, called as a C program would, on the CPU device. test_torch.py takes them to a GPU."""

import ctypes
import json
import locale
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAMS, Daemon
from plugin_builder import EXAMPLE, build_plugin

JOB = {"op": "gemm", "a": [9, 20], "b": [20, 35]}


class Refused(Exception):
    pass


def call(name, *arguments):
    function = getattr(ctypes.CDLL(str(PROGRAMS.parent / "lib/libfkq.so.0")), f"fkq_{name}")
    returns = {"describe": ctypes.c_char_p, "workspace_bytes": ctypes.c_size_t, "release": None, "close": None}
    function.restype = returns.get(name, ctypes.POINTER(ctypes.c_char_p))
    arguments = [json.dumps(one) if isinstance(one, dict) else one for one in arguments]
    result = function(*(str(one).encode() if isinstance(one, str | Path) else one for one in arguments))
    if name not in returns and result:
        raise Refused(f"{result[0].decode()}: {result[1].decode()}")
    return result


def aligned(shape, dtype=np.float32):
    size = np.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 256, np.uint8)
    return memory[-memory.ctypes.data % 256 :][:size].view(dtype).reshape(shape)


def filled(shape):
    array = aligned(shape)
    array[...] = np.random.default_rng(0).integers(-3, 4, shape)
    return array


class Plan:
    def __init__(self, context, job=JOB, choice=None):
        self.handle = ctypes.c_void_p()
        call("build", context, job, choice, ctypes.byref(self.handle))
        self.facts = json.loads(call("describe", self.handle))

    def __del__(self):
        call("release", self.handle)

    def launch(self, a, b):
        out, workspace = aligned(self.facts["shape"]), aligned([call("workspace_bytes", self.handle) + 1], np.uint8)
        outs = (ctypes.c_void_p * 1)(out.ctypes.data)
        inputs = [None if one is None else one.ctypes.data for one in (a, b)]
        arguments = (ctypes.c_void_p * 10)(*inputs, *[None] * 4, ctypes.addressof(outs), workspace.ctypes.data)
        call("launch", self.handle, arguments, None)
        return out

    def verified(self):
        a, b = filled(JOB["a"]), filled(JOB["b"])
        np.testing.assert_array_equal(self.launch(a, b), a @ b)
        return self.facts


def opened():
    handle = ctypes.c_void_p()
    call("open", "cpu", ctypes.byref(handle))
    return handle


@pytest.fixture
def context():
    handle = opened()
    yield handle
    call("close", handle)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("daemon"), "cpu").start()
    daemon.done(JOB | {"tune": "now"})
    yield daemon
    daemon.stop()


@pytest.fixture
def record(tuned):
    return json.loads(tuned.run("tunings", "export").stdout)


def exported(record):
    Path("export.jsonl").write_text(json.dumps(record) + "\n")
    return "export.jsonl"


def test_a_job_without_a_choice_gets_the_default_and_its_plan_outlives_the_context():
    context = opened()
    plan = Plan(context)
    call("close", context)
    assert plan.verified()["source"] == "heuristic"
    assert "note" not in plan.facts


def test_a_choice_comes_from_the_daemon_and_a_launch_needs_none(context, tmp_path):
    daemon = Daemon(tmp_path, "cpu").start()
    result = daemon.done(JOB | {"tune": "now"})
    call("use_daemon", context, daemon.socket)
    plan = Plan(context)
    daemon.stop()
    assert (plan.verified()["source"], plan.facts["key"]) == ("stored", result["key"])
    assert plan.facts["choice"] == result["choice"]


def test_a_choice_comes_from_an_export_or_the_caller(context, record):
    assert Plan(context, choice=record).verified()["source"] == "stored"
    with pytest.raises(Refused, match=f"the choice is for {record['key']}"):
        Plan(context, JOB | {"a": [8, 20]}, record)
    call("use_export", context, exported(record))
    assert Plan(context, JOB | {"tune": "now"}).verified()["source"] == "stored"


def test_a_choice_for_another_environment_is_not_used_and_says_so(context, record):
    record["environment"]["model"] = "Abacus"
    call("use_export", context, exported(record))
    facts = Plan(context).verified()
    assert facts["source"] == "heuristic"
    assert "it is for Abacus" in facts["note"]


def test_a_choice_that_cannot_run_here_gives_way_to_the_default(context, record):
    record["plan"] |= {"family": "direct", "restatements": [{"family": "lower", "variant": "unfold"}]}
    record["versions"] = {}
    facts = Plan(context, choice=record).verified()
    assert facts["source"] == "heuristic"
    assert "is not used" in facts["note"]


def test_a_plugins_choice_waits_for_the_same_file(context, tmp_path):
    job = JOB | {"family": "strips", "tune": "now"}
    plugin = build_plugin(tmp_path / "plugins/strips.so", EXAMPLE)
    call("load_plugin", context, plugin)
    call("keep_choices", context, "kept.jsonl")
    assert Plan(context, job).verified()["source"] == "searched"

    second = opened()
    call("use_export", second, "kept.jsonl")
    with pytest.raises(Refused, match="strips"):
        Plan(second, job)
    call("load_plugin", second, plugin)
    assert Plan(second, job).verified()["source"] == "stored"
    call("close", second)


def test_a_pin_that_fails_the_check_gives_way_to_the_next_choice_and_stays(context, record, tmp_path):
    wrong_on_request = 'if (!access("wrong", F_OK)) return NULL'
    call("load_plugin", context, build_plugin(tmp_path / "plugins/troubled.so", ON_LAUNCH=wrong_on_request))
    plan = {"restatements": [], "family": "troubled", "settings": {"number": 0}, "finish": ""}
    pin = record | {"plan": plan, "versions": {}, "pinned": True, "check_version": 1}
    Path("kept.jsonl").write_text(f"{json.dumps(pin)}\n{json.dumps(record)}\n")
    call("keep_choices", context, "kept.jsonl")
    Path("wrong").touch()
    facts = Plan(context).verified()
    assert (facts["source"], facts["choice"]) == ("stored", record["choice"])
    assert "troubled(number=0) is not used" in facts["note"]
    Path("wrong").unlink()
    assert Plan(context).verified()["source"] == "pinned"


def test_another_hosts_ban_for_a_fault_does_not_hold_here(context, record):
    ban = {"plan": record["choice"], "workspace": 0, "rejected": "banned: the worker made no progress for 1 s"}
    call("use_export", context, exported(record | {"bans": [ban]}))
    assert Plan(context).verified()["source"] == "stored"


def test_a_choice_that_finds_no_room_leaves_the_kept_file_whole(context, record):
    before = Path(exported(record)).read_text()
    call("keep_choices", context, "export.jsonl")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 50, usual[1]))
    try:
        facts = Plan(context, JOB | {"a": [5, 20], "tune": "now"}).facts
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert "the choice is not stored" in facts["note"]
    assert Path("export.jsonl").read_text() == before


def test_a_kept_file_that_was_replaced_is_read_from_its_start(context, record):
    call("keep_choices", context, exported(record))
    assert Plan(context).verified()["source"] == "stored"
    exported(record | {"pinned": True})
    assert Plan(context).verified()["source"] == "pinned"


def test_a_wrong_plugin_builds_no_plan(context, tmp_path):
    call("load_plugin", context, build_plugin(tmp_path / "plugins/troubled.so", ON_LAUNCH="return NULL"))
    with pytest.raises(Refused, match="outputs are wrong"):
        Plan(context, JOB | {"family": "troubled"})


def test_a_misaligned_view_runs_only_on_a_plan_that_was_built_for_it(context):
    a, b = filled([9, 50])[:, 1:41:2], filled(JOB["b"])
    view = Plan(context, JOB | {"a": {"shape": [9, 20], "strides": [50, 2], "alignment": 4}})
    np.testing.assert_array_equal(view.launch(a, b), a @ b)
    with pytest.raises(Refused, match="a is at 0x.*multiple of 16 bytes"):
        Plan(context).launch(a, b)


def test_mistakes_are_errors(context):
    Path("broken.jsonl").write_text("\n{}\n")
    for attempt, message in [
        (lambda: Plan(context).launch(filled(JOB["a"]), None), "invalid_job: b is null"),
        (lambda: Plan(None), "context is null"),
        (lambda: Plan(context, "{"), "invalid_job"),
        (lambda: Plan(context, JOB | {"b": [21, 35]}), "21"),
        (lambda: Plan(context, JOB | {"a": {"values": [[1] * 20]}}), "a has values, but must be a shape"),
        (lambda: call("use_export", context, "missing.jsonl"), "missing.jsonl"),
        (lambda: call("use_export", context, "broken.jsonl"), "broken.jsonl, line 2"),
        (lambda: call("load_plugin", context, "broken.jsonl"), "cannot use broken.jsonl"),
        (lambda: call("open", "tpu", ctypes.byref(ctypes.c_void_p())), "tpu"),
    ]:
        with pytest.raises(Refused, match=message):
            attempt()


def test_a_sum_past_int32_fails_its_launch(context):
    a = aligned([1, 150_000], np.int8)
    a[...] = -128
    plan = Plan(context, {"op": "gemm", "dtype": "int8", "a": a.shape, "b": a.shape, "trans_b": True})
    with pytest.raises(Refused, match="add up to 2457600000"):
        plan.launch(a, a)


@pytest.fixture
def decimal_commas(monkeypatch):
    """A locale that writes 0,75, as Germany's does."""
    Path("commas").write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n')
    Path("charmap").write_text("CHARMAP\n<U0000>..<U007F> \\x00\nEND CHARMAP\n")
    subprocess.run(["localedef", "--force", "--quiet", "-f", "./charmap", "-i", "./commas", "./de"], check=False)
    monkeypatch.setenv("LOCPATH", str(Path.cwd()))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "de")
    assert locale.str(0.75) == "0,75"
    yield
    locale.setlocale(locale.LC_NUMERIC, before)


@pytest.mark.usefixtures("decimal_commas")
def test_numbers_mean_the_same_in_any_locale(context):
    call("keep_choices", context, "kept.jsonl")
    a, b = filled(JOB["a"]), filled(JOB["b"])
    plan = Plan(context, JOB | {"alpha": 0.75, "workspace_limit": "1.5MiB", "tune": "now"})
    np.testing.assert_array_equal(plan.launch(a, b), 0.75 * a @ b)
    evidence = json.loads(Path("kept.jsonl").read_text())["candidates"]
    assert 0 < max(candidate.get("error", 0) for candidate in evidence) < 1e-4
