"""Times two ways to run a layer."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

_LAUNCHES = 8
_ROUNDS = 5


def _captured(run: Callable[[], object]) -> torch.cuda.CUDAGraph:
    run()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        for _ in range(_LAUNCHES):
            run()
    finally:
        graph.capture_end()
    return graph


def _on_gpu(runs: Sequence[Callable[[], object]], device: torch.device) -> list[list[float]]:
    """From graphs, so that the time is the device's and not that of Python."""
    torch.cuda.synchronize(device)
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)):
        graphs = list(map(_captured, runs))
        events = [torch.cuda.Event(enable_timing=True) for _ in range(_ROUNDS * len(runs) + 1)]
        for graph in graphs:
            graph.replay()
        events[0].record()
        for event, graph in zip(events[1:], graphs * _ROUNDS, strict=True):
            graph.replay()
            event.record()
        events[-1].synchronize()
    times = [start.elapsed_time(end) * 1e3 / _LAUNCHES for start, end in zip(events, events[1:], strict=False)]
    return [times[place :: len(runs)] for place in range(len(runs))]


def _on_cpu(runs: Sequence[Callable[[], object]]) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(3):
        for run, samples in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            samples.append((time.perf_counter() - start) * 1e6)
    return times


def race(runs: Sequence[Callable[[], object]], device: torch.device) -> list[float]:
    """The median microseconds of each, from interleaved rounds."""
    return list(map(statistics.median, _on_gpu(runs, device) if device.type == "cuda" else _on_cpu(runs)))
