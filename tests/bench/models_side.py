"""One side of models.py: a program that holds one model. Each line of its input names a method to call.

Unless it is asked to use fkq's backend or `optimize`, it knows nothing of fkq.
"""

import argparse
import contextlib
import fcntl
import json
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from architectures import SIZES, TRAINED, TRAINING_BATCH, build
from harness import Json

DEVICE = "cuda"
WARM_UP_CALLS = 3
TIMED_REPLAYS = 10
TIMED_CALLS = 5
FIRST_RUN_CALLS = 2000
SAMPLED_OUTPUTS = 4096
TIMED_STEPS = 3
CLASSES = 1000
LEARNING_RATE = 1e-3
LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}


@contextlib.contextmanager
def gpu_alone() -> Iterator[None]:
    """Sides compile at the same time, and each then times kernels to choose among them."""
    with open(os.environ["FKQ_BENCH_LOCK"], "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        if not torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()


def compiled(model: Any, backend: str, freezes: bool) -> Any:
    from torch._inductor.output_code import CompiledFxGraph
    from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path

    # Inductor's workers use PyTorch's ptxas. With Triton's own, this process would find none of their code.
    _set_triton_ptxas_path()
    CompiledFxGraph.__call__ = gpu_alone()(CompiledFxGraph.__call__)
    torch._inductor.config.freezing = freezes
    if backend == "fkq":
        import fkq.torch  # noqa: F401
    return torch.compile(model, backend=backend, dynamic=False)


def each_us(run: Callable[[], object], calls: int) -> float:
    # A host's cores differ in speed, so every side is timed on the same one.
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(calls):
        run()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    os.sched_setaffinity(0, cores)
    return seconds * 1e6 / calls


class Side:
    def __init__(self, name: str, kind: str) -> None:
        torch.manual_seed(0)
        self.dtype = torch.float16 if kind == "optimize" else torch.bfloat16
        with torch.device(DEVICE):
            model, self.make_input = build(name)
        self.model, self.sizes = model.to(self.dtype).eval(), SIZES[name]
        self.inputs: dict[int, Any] = {}
        self.largest = self.input(self.sizes[-1])
        self.draws = random.Random(0)
        if kind in ("inductor", "fkq", "fkq-live"):
            self.model = compiled(self.model, kind.removesuffix("-live"), freezes=kind != "fkq-live")
            self.model(self.largest)

    def input(self, size: int) -> Any:
        if size not in self.inputs:
            with torch.device(DEVICE):
                values = self.make_input(size)
            self.inputs[size] = values.to(self.dtype) if values.is_floating_point() else values
        return self.inputs[size]

    def optimize(self) -> Json:
        import fkq.torch

        self.model = fkq.torch.optimize(self.model, self.largest)
        return {}

    def visit_largest(self) -> Json:
        for _ in range(WARM_UP_CALLS):
            self.model(self.largest)
        return {}

    def visit_all(self) -> Json:
        for size in self.sizes:
            self.model(self.input(size))
        return {}

    def capture(self) -> Json:
        """Gives a sample of a replay's output."""
        stream, self.recording = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.visit_largest()
        with torch.cuda.graph(self.recording, stream=stream):
            output = self.model(self.largest)
        self.output = (output if isinstance(output, torch.Tensor) else output[0]).fill_(float("nan"))
        self.recording.replay()
        values = self.output.flatten()
        return {"sample": values[:: max(len(values) // SAMPLED_OUTPUTS, 1)].float().tolist()}

    def graph(self) -> Json:
        self.recording.replay()
        return {"us": each_us(self.recording.replay, TIMED_REPLAYS)}

    def fixed(self) -> Json:
        self.model(self.largest)
        return {"us": each_us(lambda: self.model(self.largest), TIMED_CALLS)}

    def _at_any_size(self) -> None:
        self.model(self.input(self.draws.choice(self.sizes)))

    def changing(self) -> Json:
        """Every side draws the same sizes."""
        self._at_any_size()
        return {"us": each_us(self._at_any_size, TIMED_CALLS)}

    def first(self) -> Json:
        return {"us": each_us(self._at_any_size, FIRST_RUN_CALLS)}


class Trainer:
    def __init__(self, name: str, layout: torch.memory_format) -> None:
        torch.manual_seed(0)
        with torch.device(DEVICE):
            model, make_input = build(name)
            self.images = make_input(TRAINING_BATCH).contiguous(memory_format=layout)
            self.labels = torch.randint(CLASSES, (TRAINING_BATCH,))
        self.model = model.to(memory_format=layout).train()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=LEARNING_RATE)

    @torch.enable_grad()  # type: ignore[misc]
    def _step(self) -> None:
        self.optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(self.model(self.images), self.labels)
        loss.backward()
        self.optimizer.step()

    def warm_up(self) -> Json:
        """The peak includes fkq's checks, which come in the first step."""
        for _ in range(WARM_UP_CALLS):
            self._step()
        peak = torch.cuda.max_memory_allocated()
        # The other sides need the room.
        torch.cuda.empty_cache()
        return {"peak_bytes": peak}

    def steps(self) -> Json:
        self._step()
        timed = each_us(self._step, TIMED_STEPS)
        torch.cuda.empty_cache()
        return {"us": timed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices={*SIZES, *TRAINED})
    parser.add_argument("kind", choices=("eager", "inductor", "fkq", "fkq-live", "optimize"))
    parser.add_argument("--search", action="store_true", help="turn cudnn.benchmark on")
    parser.add_argument("--train", choices=LAYOUTS, help="train it in that layout")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = arguments.search
    torch.set_grad_enabled(False)
    name = arguments.model
    side = Trainer(name, LAYOUTS[arguments.train]) if arguments.train else Side(name, arguments.kind)
    print("{}", flush=True)
    for line in sys.stdin:
        print(json.dumps(getattr(side, line.strip())()), flush=True)


if __name__ == "__main__":
    main()
