"""One side of models.py. When told to, it captures its cases as CUDA graphs. Then it times whichever a line names."""

import argparse
import contextlib
import copy
import fcntl
import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import fkq
import torch
import torchvision
from harness import Json, say
from torch.fx.experimental.optimization import fuse
from torch.nn import functional

DEVICE = "cuda"
SHAPE = (32, 3, 224, 224)
REPLAYS = 30
SMALL_SIZE = 128

_has_gpu = False


@contextlib.contextmanager
def gpu_alone() -> Iterator[None]:
    """The sides prepare at the same time, and each times kernels to choose among them."""
    global _has_gpu
    if _has_gpu:
        yield
        return
    with open(os.environ["FKQ_BENCH_LOCK"], "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _has_gpu = True
        try:
            yield
            torch.cuda.synchronize()
        finally:
            _has_gpu = False


@functools.cache
def make_model(name: str) -> tuple[Any, Any, Any]:
    """Random weights, with batch norms that fit them as trained ones would; an input; and the output in fp32."""
    torch.manual_seed(0)
    model = getattr(torchvision.models, name)()
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = None
            # With these, rounding errors do not grow from layer to layer until they hide a wrong result.
            norm.weight.uniform_(0.5, 1)
            norm.bias.uniform_(0, 1.5)
    images = (torch.randn(SHAPE) * torch.rand(SHAPE[0], 3, 1, 1) * 2).half()
    with gpu_alone(), torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        model, images = model.to(DEVICE), images.to(DEVICE)
        model.train()(images.float())
        return model.eval(), images, model(images.float())


def start_compilers(waits: bool) -> None:
    """Without this, Inductor compiles its thousand candidates one after the other."""
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path

    # Its workers use PyTorch's ptxas. With Triton's own, this process would find none of their code in the cache.
    _set_triton_ptxas_path()
    if waits:
        AsyncCompile.wait_pool_ready()


def compiled(model: Any, images: Any) -> Any:
    from torch._inductor.runtime.benchmarking import benchmarker

    benchmarker.benchmark_gpu = gpu_alone()(benchmarker.benchmark_gpu)
    # The whole model is captured below, which leaves Inductor's own graphs nothing to do.
    model = torch.compile(model, mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True)
    model(images)
    return model


def captured(model: Any, images: Any) -> tuple[Callable[[], object], Any]:
    """A way to replay the model, and its output from a replay."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            model(images)
    with torch.cuda.graph(graph, stream=stream):
        output = model(images)
    output.fill_(float("nan"))
    graph.replay()
    # The graph refers to the weights and the input, but does not keep them.
    return lambda: (graph.replay(), model, images), output


def prepare(kind: str, case: str) -> tuple[Callable[[], object], Json]:
    name, layout = case.split("/")
    model, images, reference = make_model(name)
    memory_format = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    facts: Json = {}
    with gpu_alone():
        model = (copy.deepcopy(model) if kind == "fkq" else fuse(model)).to(torch.float16, memory_format=memory_format)
        images = images.contiguous(memory_format=memory_format)
        if kind == "fkq":
            started = time.monotonic()
            model = fkq.torch.optimize(model, images)
            facts = {"report": model.report, "seconds": time.monotonic() - started}
    if kind == "compile":
        model = compiled(model, images)
    with gpu_alone():
        replay, output = captured(model, images)
        return replay, facts | {"error": float((output - reference).norm() / reference.norm())}


def device_us(replay: Callable[[], object]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    for _ in range(5):
        replay()
    start.record()
    for _ in range(REPLAYS):
        replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end) * 1e3 / REPLAYS)


def host_us(*calls: Callable[[], object]) -> list[float]:
    """They take turns that are too short to fill the GPU's queue."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(41):
        for call, times in zip(calls, samples, strict=True):
            torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(200):
                call()
            times.append((time.perf_counter() - started) * 1e6 / 200)
    return list(map(statistics.median, samples))


def small_calls(dtype: Any) -> Json:
    """fkq's time and PyTorch's, by the name of PyTorch's call."""
    a, b, out = (torch.randn(SMALL_SIZE, SMALL_SIZE, device=DEVICE, dtype=dtype) for _ in range(3))
    bias = a[0].clone()
    return {
        "matmul": host_us(lambda: fkq.gemm(a, b), lambda: torch.matmul(a, b)),
        "matmul into out": host_us(lambda: fkq.gemm(a, b, out=out), lambda: torch.matmul(a, b, out=out)),
        "linear": host_us(lambda: fkq.gemm(a, b, trans_b=True, bias=bias), lambda: functional.linear(a, b, bias)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("fkq", "eager", "compile"))
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--search", action="store_true", help="turn cudnn.benchmark on")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = arguments.search
    torch.set_grad_enabled(False)

    if arguments.kind == "compile":
        start_compilers(waits=not arguments.search)
    for case in arguments.cases:
        make_model(case.split("/")[0])
    sys.stdin.readline()

    replays, cases = {}, {}
    for case in arguments.cases:
        replays[case], cases[case] = prepare(arguments.kind, case)
        say(f"{arguments.kind}{' with cudnn.benchmark' * arguments.search}: {case} is ready")
    facts = {"device": torch.cuda.get_device_name(), "torch": torch.__version__, "search": arguments.search}
    print(json.dumps(facts | {"cases": cases}), flush=True)
    for line in map(str.strip, sys.stdin):
        with gpu_alone():
            if line == "host":
                answer: Json = {"fp16": small_calls(torch.float16), "fp32": small_calls(torch.float32)}
            else:
                answer = {"us": device_us(replays[line])}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
