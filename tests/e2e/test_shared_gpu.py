"""A GPU that other programs use too."""

import contextlib
import ctypes
import json
import subprocess
import time

import pytest
from conftest import PROGRAMS, Daemon, wait_for

SMALL = {"op": "gemm", "dtype": "fp16", "a": [64, 64], "b": [64, 64]}


@pytest.fixture
def gpu(fresh):
    if fresh.status()["devices"][0]["device"] == "cpu":
        pytest.skip("needs a GPU")
    return fresh


@contextlib.contextmanager
def memory_taken_down_to(spare):
    driver = ctypes.CDLL("libcuda.so.1")
    context, free, total, memory = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
    try:
        assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
        assert driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(free.value - spare)) == 0
        yield
    finally:
        driver.cuCtxDestroy_v2(context)


def test_a_job_whose_plan_does_not_fit_runs_on_a_leaner_one_that_is_not_kept(gpu):
    # Unfolding x takes 3 GiB.
    job = {
        "op": "conv",
        "dtype": "int8",
        "layout": "nhwc",
        "x": [64, 256, 256, 32],
        "w": [16, 5, 5, 32],
        "stride": [1, 1],
    }
    usual = gpu.done(job)["choice"]
    assert "unfold" in usual
    gpu.config.write_text("[workers]\nmemory_wait_seconds = 1")
    gpu.restart()
    with memory_taken_down_to(2560 << 20):
        assert gpu.done(job)["choice"] != usual
        huge, small = gpu.submit({"op": "gemm", "a": [40000, 40000], "b": [40000, 8]}, SMALL)
        assert (huge["error"]["code"], small["state"]) == ("out_of_memory", "done")
    assert gpu.done(job)["choice"] == usual


def test_an_idle_search_waits_until_another_program_is_done(gpu, tmp_path):
    (tmp_path / "other").mkdir()
    other = Daemon(tmp_path / "other").start()
    heavy = {"op": "gemm", "a": [16384, 16384], "b": [16384, 16384], "tune": "off"}
    (tmp_path / "heavy.jsonl").write_text((json.dumps(heavy) + "\n") * 1000)
    load = subprocess.Popen(
        [PROGRAMS / "fkq", "--socket", other.socket, "submit", "heavy.jsonl"], stdout=subprocess.DEVNULL
    )
    try:
        wait_for(lambda: other.status()["jobs"]["done"] > 0)
        gpu.done(SMALL | {"tune": "auto"})
        time.sleep(2)
        [device] = gpu.status()["devices"]
        assert (device["searches"], device["tuning"], device["awaiting_search"]) == (0, 0, 1)
    finally:
        load.kill()
        load.wait()
        other.stop()
    wait_for(lambda: gpu.status()["searches"] == 1)
