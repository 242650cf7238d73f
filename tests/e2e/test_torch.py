"""The Python package on PyTorch's tensors."""

import concurrent.futures
import contextlib
import ctypes
import subprocess
import sys
import threading

import pytest
from python_package import environment, fkq, own_places  # noqa: F401
from torch_setup import DEVICE, DTYPE, HAS_TORCH, needs_gpu, needs_torch

if HAS_TORCH:
    import torch
    from torch import nn
    from torch.nn import functional as F

pytestmark = needs_torch


def values(*shape):
    """Their products are exact in every type."""
    return torch.randint(-2, 3, shape).to(DEVICE, DTYPE)


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected.to(got.dtype), rtol=0, atol=0)


def exact(function, *tensors, **options):
    return function(*(tensor.double().cpu() for tensor in tensors), **options).to(DEVICE)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[:, :64],
        lambda a: a[:, 1:65],
        lambda a: a[::3, ::2],
        lambda a: a.T[:, :64],
        lambda a: a[0, :64].expand(5, 64),
        lambda a: a[:8, :64].expand(3, 8, 64),
        lambda a: a.view(-1).unfold(0, 64, 1)[:9],
        lambda a: a[:0, :64],
    ],
)
def test_a_view_gives_the_right_answer(view):
    a, b, bias = view(values(64, 128)), values(40, 64), values(41)[1:]
    assert_equal(fkq.gemm(a, b.T, bias=bias, activation="relu"), exact(F.linear, a, b, bias).relu())


@pytest.mark.parametrize("channels", [1, 16])
def test_channels_last_in_gives_channels_last_out(channels):
    x, w = values(2, channels, 10, 10), values(8, channels, 3, 3)
    for given in (x, x.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)[:, :, 1:, 1:]):
        got = fkq.conv(given, w, padding=1)
        assert_equal(got, exact(F.conv2d, given, w, padding=1))
        assert got.is_contiguous(memory_format=torch.contiguous_format if given is x else torch.channels_last)


def test_a_convolution_takes_views_with_gaps():
    x, w, residual = values(2, 4, 8, 8), values(6, 4, 5, 5)[..., :3, :3], values(2, 6, 9, 9)[..., :6, :6]
    for tune in ("off", "now"):
        assert_equal(fkq.conv(x, w, residual=residual, tune=tune), exact(F.conv2d, x, w) + residual)


def test_a_repeated_call_reads_and_writes_new_tensors():
    pairs = [(values(5, 16), values(16, 8)) for _ in range(3)]
    with torch.inference_mode():
        products = [fkq.gemm(a, b) for a, b in pairs]
    for (a, b), product in zip(pairs, products, strict=True):
        assert_equal(product, exact(torch.matmul, a, b))


def test_autograd_notices_that_out_was_written():
    a, out, scale = values(8, 8), values(8, 8), values(8, 8).requires_grad_()
    loss = (scale * out).sum()
    fkq.gemm(a, a, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore")
def test_a_call_that_pytorch_would_not_see_is_refused():
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx

    def square(a):
        return fkq.gemm(a, a)

    def differentiate(a):
        with forward_ad.dual_level():
            square(forward_ad.make_dual(a, a))

    square(a := values(8, 8))
    for record in (
        make_fx(square),
        make_fx(square, pre_dispatch=True),
        lambda a: torch.jit.trace(square, a),
        differentiate,
    ):
        with pytest.raises(fkq.Error, match="cannot see"):
            record(a)


def test_a_thread_builds_plans_after_the_main_one_has_ended(tmp_path):
    work = "lambda: (threading.main_thread().join(), print(int(fkq.gemm(torch.ones(1, 3), torch.ones(3, 1)))))"
    script = f"import threading, torch, fkq; threading.Thread(target={work}).start()"
    run = subprocess.run([sys.executable, "-c", script], env=environment(tmp_path), capture_output=True, text=True)
    assert run.stdout == "3\n", run.stderr


def test_out_may_be_an_input():
    a, b, out = values(32, 32), values(32, 32), values(32, 32)
    expected = exact(torch.matmul, a, b)
    assert_equal(fkq.gemm(a, b, out=out), expected)
    assert_equal(fkq.gemm(a, b, out=a), expected)


@pytest.mark.parametrize("role", ["a", "c"])
def test_out_is_written_directly_only_where_it_meets_no_input(role, monkeypatch):
    direct = []
    monkeypatch.setattr(fkq._pytorch.PYTORCH, "mark_written", lambda tensor: direct.append(start))
    for start in (0, 1, 32, 63, 64):
        rows = values(96, 32)
        tensors = {"a": values(32, 32), "b": values(32, 32), "c": values(32, 32)} | {role: rows[32:64]}
        expected = exact(torch.addmm, tensors["c"], tensors["a"], tensors["b"])
        assert_equal(fkq.gemm(**tensors, out=rows[start : start + 32]), expected)
    assert direct == [0, 64]


@pytest.mark.parametrize("role", ["b", "c", "out"])
@pytest.mark.parametrize("size", [0, 8])
def test_a_tensor_is_refused_even_after_a_good_one_of_its_shape(role, size):
    class Wrapped(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_):
            raise NotImplementedError

    tensors = {name: values(size, size) for name in ("a", "b", "c", "out")}
    fkq.gemm(**tensors)
    good = tensors[role]
    wrong = {
        "needs a gradient": good.clone().requires_grad_(),
        "is a ndarray": good.cpu().numpy(),
        "sparse": good.to_sparse(),
        "wrapped": torch.Tensor._make_subclass(Wrapped, good),
        "meta": torch.empty(size + 1, size, device="meta", dtype=DTYPE)[1:],
    }
    for message, tensor in wrong.items():
        with pytest.raises(fkq.Error, match=message):
            fkq.gemm(**tensors | {role: tensor})
    for message, out in (("but the result is", values(8, 9)), ("names 0", [])):
        with pytest.raises(fkq.Error, match=message):
            fkq.gemm(**tensors | {"out": out})


def test_what_cannot_be_used_is_refused():
    a, weight = values(8, 8), nn.Parameter(values(8, 8))
    with torch.no_grad():
        assert_equal(fkq.gemm(a, weight), a @ weight)
    assert fkq.gemm(a, weight).requires_grad
    with pytest.raises(fkq.Error, match="sparse"):
        fkq.gemm(a, a.to_sparse())
    with pytest.raises(fkq.Error, match="meta"):
        fkq.gemm(a.to("meta"), a.to("meta"))
    with pytest.raises(fkq.Error, match="takes NumPy arrays"):
        fkq.gemm(a.cpu().numpy(), a)


@contextlib.contextmanager
def held(stream, most_seconds=30):
    """The stream runs nothing meanwhile. The limit frees a test that waits for it by mistake."""
    gate = torch.zeros(1, dtype=torch.int32).pin_memory()
    wait_for_value = ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2
    assert wait_for_value(ctypes.c_void_p(stream.cuda_stream), ctypes.c_void_p(gate.data_ptr()), 1, 0) == 0
    limit = threading.Timer(most_seconds, gate.fill_, [1])
    limit.start()
    try:
        yield
    finally:
        limit.cancel()
        gate.fill_(1)
        stream.synchronize()


@needs_gpu
def test_a_call_follows_the_current_stream():
    a, b = values(64, 64), values(64, 64)
    # CUDA loads a kernel at its first launch, and may wait for the device to do so.
    fkq.gemm(a.neg_(), b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        with held(torch.cuda.current_stream()):
            got = fkq.gemm(a.neg_(), b)
            assert not torch.cuda.current_stream().query()
        assert_equal(got, a @ b)


@needs_gpu
def test_threads_and_streams_keep_their_workspaces_apart():
    def work(stream):
        with torch.cuda.stream(stream):
            # The library needs b in a's type, and that copy goes to the workspace.
            a, b = values(64, 64), values(64, 64).to(torch.int8)
            products = [fkq.gemm(a, b, family="cublaslt") for _ in range(200)]
            assert_equal(torch.stack(products), exact(torch.matmul, a, b).expand(200, -1, -1))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [torch.cuda.Stream(), torch.cuda.Stream()] * 2))
    assert len(fkq._pytorch.PYTORCH._workspaces) >= 2


@needs_gpu
def test_a_graph_captures_known_calls_only():
    a, b = values(65, 67), values(67, 69)
    fkq.gemm(a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = fkq.gemm(a, b)
        with pytest.raises(fkq.Error, match="while a CUDA graph is captured"):
            fkq.gemm(a[:3], b)
    fkq._local.forget_calls()
    a.neg_()
    graph.replay()
    assert_equal(got, exact(torch.matmul, a, b))
