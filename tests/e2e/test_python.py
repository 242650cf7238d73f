"""The Python package on NumPy arrays, which go to the daemon."""

import concurrent.futures
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from conftest import ROOT, stopped, wait_for
from conftest import fkq as command
from numpy.testing import assert_array_equal
from python_package import correlate, environment, fkq, own_places  # noqa: F401
from wire import integers

A, B = integers(33, 64), integers(64, 47)


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_a_gemm_takes_the_keys_of_a_job(dtype):
    # The first output comes in a file, and later ones in shared memory.
    for seed in range(3):
        a, b, c, bias = (integers(*shape, seed=seed, dtype=dtype) for shape in ((2, 9, 16), (7, 16), (9, 1), (7,)))
        got = fkq.gemm(a, b, trans_b=True, c=c, bias=bias, alpha=2, beta=np.float32(-1), activation="relu", tune="off")
        assert got.dtype == dtype
        assert_array_equal(got, np.maximum(2 * a @ b.T - c + bias, 0))


def test_a_convolution_matches_numpy():
    x, w = integers(2, 3, 9, 9), integers(8, 3, 3, 3)
    expected = correlate(x, w, stride=2, padding=1)
    assert_array_equal(fkq.conv(x, w, stride=(2, 2), padding=1), expected)
    last = fkq.conv(x.transpose(0, 2, 3, 1), w, layout="nhwc", w_layout="nchw", stride=2, padding=1)
    assert_array_equal(last.transpose(0, 3, 1, 2), expected)
    first, rest = fkq.conv(x, w, stride=2, padding=1, split=[3, 5])
    assert_array_equal(first, expected[:, :3])
    assert_array_equal(rest, expected[:, 3:])


def test_the_other_passes_are_the_adjoints_of_a_convolution():
    x, w, dy = integers(2, 3, 9, 9), integers(8, 3, 3, 3), integers(2, 8, 5, 5)
    keys, expected = {"stride": 2, "padding": 1}, np.sum(correlate(x, w, stride=2, padding=1) * dy)
    dx, dw = fkq.conv_backward_data(dy, w, x.shape, **keys), fkq.conv_backward_weight(x, dy, w.shape, **keys)
    assert np.sum(dx * x) == np.sum(dw * w) == expected != 0
    assert_array_equal(fkq.conv_transpose(dy, w, **keys), dx)
    last = (one.transpose(0, 2, 3, 1) for one in (x, dy))
    parts = fkq.conv_backward_weight(*last, w.shape, layout="nhwc", w_layout="nchw", split=[3, 5], **keys)
    assert_array_equal(np.concatenate(parts), dw)


@pytest.mark.parametrize(
    "a",
    [A[::-1], A[::2], np.asfortranarray(A), A.astype(">f4"), np.broadcast_to(A, (2, 33, 64)), A[0], A[:0]],
    ids=["reversed", "stepped", "fortran", "big-endian", "broadcast", "vector", "empty"],
)
def test_any_array_will_do(a):
    for _ in range(2):
        assert_array_equal(fkq.gemm(a, B), a @ B)


def test_an_operation_can_be_called_by_its_name():
    assert_array_equal(fkq.call("gemm", np.ones((2, 3)), np.ones((3, 2)), alpha=2), np.full((2, 2), 6))
    with pytest.raises(fkq.Error, match='must be "gemm" or "conv".*, but is map'):
        fkq.call("map", np.ones(2), np.ones(2))


def test_lists_and_numbers_are_values():
    assert_array_equal(fkq.gemm([[1, 2]], [[3], [4]], bias=[1], scale_a=0.5), [[6.5]])
    assert fkq.gemm(A[0], A[1]) == A[0] @ A[1]


def test_outputs_of_every_type_arrive():
    a, b = A.astype(np.int8), B.astype(np.int8)
    assert fkq.gemm(a, b).dtype == np.int32
    assert fkq.gemm(A, B, out_dtype=np.float16).dtype == np.float16
    values = np.array([[0, 2.0**-9, -0.375, 448]], np.float32)
    for dtype in ("bf16", "fp8_e4m3", "fp8_e5m2"):
        assert_array_equal(fkq.gemm(np.ones((1, 1), np.float32), values, out_dtype=dtype), values)


def test_out_is_filled():
    out = np.zeros((47, 33), np.float32).T
    assert fkq.gemm(A, B, out=out) is out
    assert_array_equal(out, A @ B)
    with pytest.raises(fkq.Error, match=r"out is float32 \[47, 33\], but the result is float32 \[33, 47\]"):
        fkq.gemm(A, B, out=out.T)


@pytest.mark.parametrize(
    ("b", "keys", "code", "message"),
    [
        (A, {}, "invalid_job", "the inner sizes differ"),
        (B, {"activaton": "relu"}, "invalid_job", "activation"),
        (B, {"split": [1, 2]}, "invalid_job", "adds up to 3"),
        (B, {"alpha": float("nan")}, "invalid_job", "JSON"),
        (B.astype(np.int64), {}, "invalid_job", "b holds int64 values"),
        (object(), {}, "invalid_job", "takes NumPy arrays"),
        ("@absent", {}, "not_found", "absent"),
    ],
)
def test_an_error_has_its_code_and_message(b, keys, code, message):
    with pytest.raises(fkq.Error, match=message) as caught:
        fkq.gemm(A, b, **keys)
    assert caught.value.code == code
    assert_array_equal(fkq.gemm(A, B), A @ B)


def test_a_mask_is_never_dropped():
    masked = np.ma.masked_less(B, 0)
    job = {"op": "gemm", "a": A, "b": masked}
    for call in (lambda: fkq.gemm(A, masked), lambda: fkq.submit(job), lambda: fkq.put("b", masked)):
        with pytest.raises(fkq.Error, match="b is a masked array"):
            call()
    with pytest.raises(fkq.Error, match="out is a masked array"):
        fkq.gemm(A, B, out=np.ma.masked_less(A @ B, 0))


def test_futures_pipeline_and_fail_alone():
    a = A.copy()
    futures = []
    for number in range(300):
        a[0, 0] = number
        futures.append(fkq.submit("gemm", a, A if number == 7 else B, tune="off"))
    assert futures.pop(7).exception().code == "invalid_job"
    for number, future in enumerate(futures):
        a[0, 0] = number + (number >= 7)
        assert_array_equal(future.result(), a @ B)
        assert future.answer["shape"] == [33, 47]


def test_a_callback_may_wait_for_another_job():
    second = concurrent.futures.Future()
    first = fkq.submit("gemm", A[:31], B, tune="now")
    first.add_done_callback(lambda done: second.set_result(fkq.gemm(done.result(), B.T)))
    assert_array_equal(second.result(timeout=60), A[:31] @ B @ B.T)


def test_shared_memory_is_used_again():
    with fkq.Client() as client:
        for _ in range(3):
            client.gemm(A, B)
        before = open_descriptors()
        for _ in range(50):
            client.gemm(A, B)
        assert open_descriptors() <= before
        # The connection's first number is its only one.
        with pytest.raises(fkq.Error, match="shared no memory 2"):
            client.ask("unshare", memory=2)


def test_jobs_run_without_a_quota_of_shared_memory(start):
    with fkq.Client(start('[quotas]\nshared_bytes = "1KiB"\n').socket) as client:
        for _ in range(3):
            assert_array_equal(client.gemm(A, B), A @ B)


def test_resident_tensors_stay_between_jobs():
    weights = fkq.put("weights", np.asfortranarray(B))
    assert weights == fkq.Resident("weights", (64, 47), "fp32")
    hidden = fkq.submit("gemm", A, weights, out="@hidden")
    assert_array_equal(fkq.gemm("@hidden", weights, trans_b=True), A @ B @ B.T)
    assert_array_equal(fkq.get(hidden.result()), A @ B)
    fkq.put("weights", B[:, :5])
    assert_array_equal(fkq.gemm(A, "@weights"), A @ B[:, :5])
    assert {tensor["name"] for tensor in fkq.tensors()} == {"weights", "hidden"}
    fkq.remove(weights)
    fkq.remove("hidden")
    assert fkq.tensors() == []


def test_tune_takes_the_shape_of_a_gradient_where_its_call_does():
    x, dy = np.ones((2, 3, 5), np.float32), np.ones((2, 4, 3), np.float32)
    assert fkq.tune("conv_backward_weight", x, dy, [4, 3, 3], tune="off")["shape"] == [4, 3, 3]


def test_tunings_and_history_show_a_search():
    result = fkq.tune("gemm", A[:5], B, name="searched")
    assert result["source"] == "searched"
    [record] = fkq.tunings(result["key"], evidence=True)
    assert record["choice"] == result["choice"]
    assert record["candidates"]
    assert len(fkq.tunings(limit=1)) == 1
    assert [job["name"] for job in fkq.history(1)] == ["searched"]


def test_threads_share_a_client():
    def work(seed):
        a = integers(33, 64, seed=seed)
        return all(np.array_equal(fkq.gemm(a, B), a @ B) for _ in range(20))

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_its_own_connection(daemon):
    expected = A @ B
    fkq.gemm(A, B)
    with stopped(daemon.process.pid):
        pending = fkq.submit("gemm", A, B)
        child = os.fork()
        if child == 0:
            try:
                with pytest.raises(fkq.Error, match="before a fork"):
                    pending.result()
                os._exit(0 if np.array_equal(fkq.gemm(2 * A, B), 2 * expected) else 1)
            finally:
                os._exit(2)
    assert_array_equal(pending.result(), expected)
    assert os.waitpid(child, 0)[1] == 0


def interrupt_once_asleep(thread):
    wait_for(lambda: sys._current_frames()[thread.ident].f_code.co_name == "wait")
    # That may have been the wait for this thread to start.
    time.sleep(0.2)
    signal.pthread_kill(thread.ident, signal.SIGINT)


@pytest.mark.parametrize(("has_company", "interrupts_calls"), [(False, True), (True, True), (False, False)])
def test_ctrl_c_ends_the_wait_and_nothing_else(daemon, has_company, interrupts_calls, request):
    # A library may install its handler so that system calls restart.
    signal.siginterrupt(signal.SIGINT, interrupts_calls)
    request.addfinalizer(lambda: signal.siginterrupt(signal.SIGINT, True))
    fkq.gemm(A, B)
    with stopped(daemon.process.pid):
        others = [fkq.submit("gemm", 3 * A, B)] if has_company else []
        threading.Thread(target=interrupt_once_asleep, args=[threading.current_thread()]).start()
        with pytest.raises(KeyboardInterrupt):
            fkq.gemm(2 * A, B)
    assert_array_equal(fkq.gemm(A, B), A @ B)
    for other in others:
        assert_array_equal(other.result(), 3 * A @ B)


def test_a_client_outlives_its_daemon(fresh):
    with fkq.Client(fresh.socket) as client:
        client.gemm(A, B)
        with stopped(fresh.process.pid):
            lost = client.submit("gemm", A, B)
            fresh.kill()
        assert lost.exception().code == "no_daemon"
        with pytest.raises(fkq.Error, match="no daemon answers"):
            client.gemm(A, B)
        fresh.start()
        assert_array_equal(client.gemm(A, B), A @ B)


def test_closing_leaves_no_thread_or_descriptor():
    fkq.gemm(A, B)
    before = threading.active_count(), open_descriptors()
    with fkq.Client() as client:
        client.gemm(A, B)
    wait_for(lambda: threading.active_count() <= before[0] and open_descriptors() <= before[1], 10)


def test_the_example_starts_a_private_daemon(tmp_path):
    variables = environment(tmp_path)
    try:
        example = [sys.executable, ROOT / "docs/examples/arrays.py"]
        run = subprocess.run(example, env=variables, capture_output=True, text=True, timeout=120)
        assert run.returncode == 0, run.stderr
        assert run.stdout.count("correct") == 3
    finally:
        assert command("stop", env=variables).returncode == 0
