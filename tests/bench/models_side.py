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
from pathlib import Path
from typing import Any

import fkq
import torch
import torchvision
from harness import Json, say
from torch.fx.experimental.optimization import fuse

DEVICE = "cuda"
SHAPE = (32, 3, 224, 224)
REPLAYS = 30
SMALL_CALLS = [(torch.float16, 64), (torch.float16, 128), (torch.float16, 256), (torch.float32, 128)]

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


def compiled(model: Any, images: Any, kept: Path | None) -> Any:
    from torch._inductor.runtime.benchmarking import benchmarker

    benchmarker.benchmark_gpu = gpu_alone()(benchmarker.benchmark_gpu)
    if kept and kept.exists():
        torch.compiler.load_cache_artifacts(kept.read_bytes())
    # The whole model is captured below, which leaves Inductor's own graphs nothing to do.
    model = torch.compile(model, mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True)
    model(images)
    if kept and not kept.exists() and (artifacts := torch.compiler.save_cache_artifacts()):
        kept.parent.mkdir(exist_ok=True)
        kept.write_bytes(artifacts[0])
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


def prepare(kind: str, case: str, folder: Path | None) -> tuple[Callable[[], object], Json]:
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
        model = compiled(model, images, folder and folder / f"{name}-{layout}.bin")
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


def host_us(dtype: Any, size: int) -> list[float]:
    """For fkq.gemm and torch.matmul, in turns that are too short to fill the GPU's queue."""
    a, b = (torch.randn(size, size, device=DEVICE, dtype=dtype) for _ in range(2))
    samples: dict[Callable[..., Any], list[float]] = {fkq.gemm: [], torch.matmul: []}
    for _ in range(41):
        for multiply, times in samples.items():
            torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(200):
                multiply(a, b)
            times.append((time.perf_counter() - started) * 1e6 / 200)
    return [statistics.median(times) for times in samples.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("fkq", "eager", "compile"))
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--search", action="store_true", help="turn cudnn.benchmark on")
    parser.add_argument("--compiled", type=Path)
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
        replays[case], cases[case] = prepare(arguments.kind, case, arguments.compiled)
        say(f"{arguments.kind}{' with cudnn.benchmark' * arguments.search}: {case} is ready")
    facts = {"device": torch.cuda.get_device_name(), "torch": torch.__version__, "search": arguments.search}
    print(json.dumps(facts | {"cases": cases}), flush=True)
    for line in map(str.strip, sys.stdin):
        with gpu_alone():
            if line == "host":
                answer: Json = {f"{dtype} {size}^3": host_us(dtype, size) for dtype, size in SMALL_CALLS}
            else:
                answer = {"us": device_us(replays[line])}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
