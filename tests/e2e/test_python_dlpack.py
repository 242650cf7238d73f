"""The Python package on tensors that it reaches through DLPack, and runs in this process."""

import concurrent.futures
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import numpy as np
import pytest
from conftest import DEVICES, PROGRAMS
from numpy.testing import assert_array_equal
from python_package import correlate, environment, fkq, own_places  # noqa: F401
from wire import integers

HAS_GPU = DEVICES != "cpu" and Path("/dev/nvidiactl").exists()
A, B = integers(33, 64), integers(64, 47)


class Foreign:
    """A NumPy array that shows only what the array API asks of any library."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.device = values, values.shape, values.dtype, "cpu"

    def __dlpack__(self, stream=None):
        return self.values.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __setitem__(self, index, other):
        self.values[index] = other.values

    def __array_namespace__(self):
        return types.SimpleNamespace(
            empty=lambda shape, dtype, device: Foreign(np.empty(shape, dtype)),
            asarray=lambda tensor, copy: Foreign(tensor.values.copy()),
            reshape=lambda tensor, shape: Foreign(tensor.values.reshape(shape)),
            permute_dims=lambda tensor, axes: Foreign(tensor.values.transpose(axes)),
            **{name: getattr(np, name) for name in ("float32", "float16", "uint8")},
        )


def repeated(values, shape):
    """As np.broadcast_to, whose read-only arrays old versions of DLPack cannot carry."""
    return np.lib.stride_tricks.as_strided(values, shape, np.broadcast_to(values, shape).strides)


def need_gpu(module):
    if not HAS_GPU:
        pytest.skip("needs a GPU")
    return pytest.importorskip(module)


VIEWS = {
    "dense": lambda a: a,
    "transposed": lambda a: a.T.copy().T,
    "stepped": lambda a: a[::2],
    "misaligned": lambda a: a.reshape(-1)[1:129].reshape(2, 64),
    "columns": lambda a: a.repeat(2, 1)[:, 3:67],
    "reversed": lambda a: a[::-1],
    "vector": lambda a: a[2],
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_gives_the_right_answer(view):
    a = VIEWS[view](A)
    assert_array_equal(fkq.gemm(Foreign(a), Foreign(B)).values, a @ B)


def test_broadcast_tensors_give_the_right_answer():
    a, b, c = repeated(A, (3, 33, 64)), repeated(B, (3, 64, 47)), repeated(B[0], (3, 33, 47))
    bias = repeated(np.ones(1, np.float32), (47,))
    got = fkq.gemm(Foreign(a), Foreign(b), c=Foreign(c), bias=Foreign(bias))
    assert_array_equal(got.values, a @ b + c + 1)
    assert_array_equal(fkq.gemm(Foreign(repeated(A[0], (5, 64))), Foreign(B)).values, np.tile(A[0] @ B, (5, 1)))


@pytest.mark.parametrize(("role", "shape"), [("c", (33, 47)), ("scale_a", (33,)), ("scale_b", (47,))])
def test_a_broadcast_tensor_needs_the_right_shape(role, shape):
    def key(shape):
        term = Foreign(repeated(np.ones(1, np.float32), shape))
        return fkq.tune("gemm", Foreign(A), Foreign(B.T), trans_b=True, tune="off", **{role: term})["key"]

    assert key(shape) == key((1,) * len(shape))
    with pytest.raises(fkq.Error, match=rf"{role}\b.*\b5\]"):
        key((*shape[:-1], 5))


def test_views_have_the_keys_of_the_plain_jobs(daemon):
    def key(operation, first, second, **keys):
        return fkq.tune(operation, Foreign(first), Foreign(second), tune="off", **keys)["key"]

    plain = daemon.done({"op": "gemm", "a": [33, 64], "b": [47, 64], "trans_b": True})
    assert key("gemm", A, np.asfortranarray(B)) == plain["key"]
    x, w = integers(2, 9, 9, 4), integers(8, 3, 3, 4)
    plain = daemon.done({"op": "conv", "x": x.shape, "w": w.shape, "layout": "nhwc", "padding": 1})
    assert key("conv", x.transpose(0, 3, 1, 2), w.transpose(0, 3, 1, 2), padding=1) == plain["key"]


@pytest.mark.parametrize("w_is_last", [False, True])
@pytest.mark.parametrize("x_is_last", [False, True])
def test_a_convolution_keeps_its_inputs_layout(x_is_last, w_is_last):
    def stored(values, is_last):
        return values.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if is_last else values

    x, w, residual = integers(2, 4, 9, 9), integers(8, 4, 3, 3), integers(2, 8, 5, 5)
    given = Foreign(stored(x, x_is_last)), Foreign(stored(w, w_is_last))
    got = fkq.conv(*given, stride=[2, 2], padding=1, residual=Foreign(residual)).values
    assert_array_equal(got, correlate(x, w, stride=2, padding=1) + residual)
    assert got.strides == stored(residual, x_is_last).strides


def test_scalars_change_without_a_new_plan():
    a, b, c = Foreign(A), Foreign(B), Foreign(integers(47))
    fkq.gemm(a, b, c=c, alpha=2, beta=2, activation="relux", clip=2)
    plans = len(fkq._library._plans)
    for value in (3, 0.5, 7):
        got = fkq.gemm(a, b, c=c, alpha=value, beta=value, activation="relux", clip=value)
        assert_array_equal(got.values, np.clip(value * (A @ B + c.values), 0, value))
    assert len(fkq._library._plans) == plans
    with pytest.raises(fkq.Error, match="cannot be negative"):
        fkq.gemm(a, b, c=c, alpha=2, beta=2, activation="relux", clip=-1)


def test_split_and_out_work_as_in_a_job():
    first, rest = fkq.gemm(Foreign(A), Foreign(B), split=[7, 40])
    assert_array_equal(np.hstack([first.values, rest.values]), A @ B)
    out = Foreign(np.zeros((47, 33), np.float32).T)
    assert fkq.gemm(Foreign(A), Foreign(B), out=out) is out
    assert_array_equal(out.values, A @ B)


@pytest.mark.parametrize(
    ("b", "keys", "message"),
    [
        (Foreign(A), {}, "the inner sizes differ"),
        (B, {}, "b is a ndarray"),
        (Foreign(B), {"bias": [1, 2]}, "bias is a list"),
        (Foreign(B.astype(np.int64)), {}, "b holds int64"),
        (Foreign(B), {"dtype": "fp16"}, "a is fp32 and is used as it is"),
        (Foreign(B), {"device": "cuda:0"}, "the tensors are on cpu"),
        (Foreign(B), {"out_dtype": "bf16"}, "set out_dtype"),
        (Foreign(B), {"activaton": "relu"}, "activation"),
    ],
)
def test_a_refusal_says_why(b, keys, message):
    with pytest.raises(fkq.Error, match=message):
        fkq.gemm(Foreign(A), b, **keys)


def test_threads_launch_one_plan():
    def work(seed):
        a = integers(33, 64, seed=seed)
        return all(np.array_equal(fkq.gemm(Foreign(a), Foreign(B)).values, a @ B) for _ in range(50))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def tune_in_a_process(variables):
    script = "import fkq, json; print(json.dumps(fkq.tune({'op': 'gemm', 'a': [24, 40], 'b': [40, 56]}, device='cpu')))"
    run = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True, timeout=120)
    return json.loads(run.stdout) if run.returncode == 0 else run.stderr


def test_the_next_process_starts_tuned(tmp_path):
    first, second = (tune_in_a_process(environment(tmp_path)) for _ in range(2))
    assert (first["source"], second["source"]) == ("searched", "stored")
    assert first["choice"] == second["choice"]
    exported = environment(tmp_path / "other", FKQ_CHOICES=str(tmp_path / "fkq/choices.jsonl"))
    assert tune_in_a_process(exported)["source"] == "stored"


def test_a_missing_library_is_named(tmp_path):
    (tmp_path / "bin").mkdir()
    variables = environment(tmp_path, FKQ_BIN=str(tmp_path / "bin"))
    assert f"has no {tmp_path}/lib/libfkq.so.0" in tune_in_a_process(variables)
    (tmp_path / "lib").mkdir()
    shutil.copy(PROGRAMS.parent / "lib/libfkq.so.0", tmp_path / "lib")
    assert "fkq._errors.Error" in tune_in_a_process(variables)


def test_ctrl_c_ends_the_wait_for_a_search():
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        fkq.tune({"op": "conv", "x": [8, 32, 56, 56], "w": [32, 32, 3, 3]}, device="cpu")
    interrupted = time.monotonic() - started
    assert_array_equal(fkq.gemm(Foreign(A), Foreign(B)).values, A @ B)
    for thread in threading.enumerate():
        if thread.name.startswith("fkq builder"):
            thread.join()
    assert interrupted < (time.monotonic() - started) / 2


@pytest.mark.parametrize("view", VIEWS)
def test_cupy_runs_on_its_current_stream(view):
    cupy = need_gpu("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        got = fkq.gemm(VIEWS[view](cupy.asarray(A)), cupy.asarray(B))
        assert_array_equal(got.get(), VIEWS[view](A) @ B)


def test_cupy_captures_a_convolution():
    cupy = need_gpu("cupy")
    x, w = integers(2, 9, 9, 8, dtype=np.float16), integers(8, 8, 3, 3, dtype=np.float16)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        given = cupy.asarray(x).transpose(0, 3, 1, 2), cupy.asarray(w)
        out = fkq.conv(*given)
        out.fill(0)
        stream.begin_capture()
        fkq.conv(*given, out=out)
        stream.end_capture().launch()
        assert_array_equal(out.get(), correlate(x.transpose(0, 3, 1, 2), w))


def test_a_cupy_graph_keeps_its_workspace_to_itself():
    cupy = need_gpu("cupy")
    x, w = integers(2, 3, 20, 20), integers(4, 3, 3, 3)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        given = cupy.asarray(x), cupy.asarray(w)
        # The unfolded images lie in the workspace.
        out = fkq.conv(*given, family="lower")
        out.fill(0)
        stream.begin_capture()
        fkq.conv(*given, family="lower", out=out)
        graph = stream.end_capture()
        later = [cupy.full(2**power, 7, np.uint8) for power in range(20, 8, -1) for _ in range(8)]
        graph.launch()
        assert_array_equal(out.get(), correlate(x, w))
        assert all((array.get() == 7).all() for array in later)


def test_jax_gets_its_own_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = need_gpu("jax.numpy")
    a, b = jnp.asarray(A, jnp.bfloat16), jnp.asarray(B, jnp.bfloat16)
    first, second = fkq.gemm(a, b), fkq.gemm(-a, b)
    assert (type(first), first.dtype, first.device) == (type(a), a.dtype, a.device)
    assert_array_equal(np.asarray(first, np.float32), A @ B)
    assert_array_equal(np.asarray(second + 1, np.float32), 1 - A @ B)
