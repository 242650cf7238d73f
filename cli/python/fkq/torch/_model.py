"""optimize and jobs."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from .._errors import Error
from .._jobs import Json, Tune, to_line
from .._library import build_plan
from .._local import Call
from .._pytorch import PYTORCH, refuse_gradient
from ._fusing import Fuser
from ._layers import Layer, convert, is_replaceable, visitor
from ._race import race as race_times
from ._tracing import cloned, tensors_in, trace

Visit = Callable[[Layer, Tensor, Tensor | None], None]


@contextlib.contextmanager
def _without_gradients() -> Iterator[None]:
    """Tensors made in inference mode would have no version counters."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def _arguments(example: Any) -> tuple[tuple[Any, ...], Json]:
    if isinstance(example, dict):
        return (), dict(example)
    return (tuple(example) if isinstance(example, (tuple, list)) else (example,)), {}


def _positional(model: nn.Module, arguments: tuple[Any, ...], keywords: Json) -> tuple[Any, ...] | None:
    """The same call without keywords, if there is one."""
    if not keywords:
        return arguments
    bound = inspect.signature(model.forward).bind(*arguments, **keywords)
    return None if bound.kwargs else bound.args


class Optimized(nn.Module):
    """What `optimize` returns. Attributes that it lacks are those of its copy of the model.

    `report` has a row for each distinct problem: its `job`, `key`, `choice` and `source`, whether it is `used`, and
    after a race `fkq_us` and `pytorch_us`.
    """

    def __init__(self, model: nn.Module, example: Any, channels_last: bool | None) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.report: list[Json] = []
        self.traced: fx.GraphModule | None = None
        arguments = _positional(self.model, *_arguments(example))
        self._count = len(arguments or ())
        if arguments and (found := trace(self.model, arguments)):
            fuser = Fuser(*found)
            if channels_last is None:
                # Tensor cores want the channels last. With few layers, the copies at both ends would cost more.
                is_half = arguments[0].is_cuda and any(one.element_size() == 2 for one in self.model.parameters())
                channels_last = is_half and fuser.count_convolutions() > 2
            fuser.rewrite(channels_last and fuser.tolerates_other_layouts())
            self.traced = found[0]
        # These are the layers of a model that was not traced, and those inside PyTorch's own modules.
        for module in filter(is_replaceable, self.modules()):
            convert(module)
        self.eval()

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        for tensor in tensors_in((arguments, keywords)):
            refuse_gradient("the input", tensor)
        if self.traced is not None:
            given = _positional(self.model, arguments, keywords)
            if given and len(given) == self._count and all(isinstance(one, Tensor) for one in given):
                return self.traced(given)
        return self.model(*arguments, **keywords)

    def train(self, mode: bool = True) -> "Optimized":
        if mode:
            raise Error("unsupported", "an optimized model is for inference only")
        super().train(False)
        return self

    def adapt(self, example: Any, tune: Tune = "now", race: bool = True) -> "Optimized":
        """Makes inputs like `example` use fkq too, as `optimize` does for the first."""
        calls: dict[tuple[str, str], Call | None] = {}

        def settle(layer: Layer, x: Tensor, residual: Tensor | None) -> None:
            if PYTORCH.is_capturing(x):
                raise Error("unsupported", "a model cannot be optimized while a CUDA graph is captured")
            # A graph that was captured earlier may read what a binding holds, so none is replaced.
            if layer.signature(x, residual) in layer.bindings:
                return
            device, spelling = layer.describe(x, residual)
            problem = (device, to_line(spelling.job))
            if problem not in calls:
                call = Call(PYTORCH, build_plan(device, spelling.job | {"tune": tune}), spelling)
                row = {key: call.plan.description[key] for key in ("key", "choice", "source")}
                row |= {"job": spelling.job, "used": True}
                if race:
                    binding = layer.bind(call, x, residual)
                    runs = [lambda: layer.run_fkq(binding, x, residual), lambda: layer.run_pytorch(x, residual)]
                    row["fkq_us"], row["pytorch_us"] = race_times(runs, x.device)
                    row["used"] = row["fkq_us"] < row["pytorch_us"]
                self.report.append(row)
                calls[problem] = call if row["used"] else None
            winner = calls[problem]
            layer.bindings[layer.signature(x, residual)] = layer.bind(winner, x, residual) if winner else None

        self._visit(example, settle)
        # The weights are prepared on this stream, and the model may run on any.
        for device in {device for device, _ in calls if device != "cpu"}:
            torch.cuda.synchronize(device)
        return self

    def _visit(self, example: Any, visit: Visit) -> None:
        arguments, keywords = _arguments(example)
        token = visitor.set(visit)
        try:
            with _without_gradients():
                self(*cloned(arguments), **cloned(keywords))
        finally:
            visitor.reset(token)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "model" or name.startswith("_"):
                raise
            return getattr(self.model, name)


def optimize(
    model: nn.Module, example: Any, tune: Tune = "now", *, race: bool = True, channels_last: bool | None = None
) -> Optimized:
    """A copy of `model` in evaluation mode, whose Linear and Conv layers use fkq for inputs like `example`.

    `example` is the input, a tuple of arguments or a dict of keywords. Each layer is timed both ways and stays with
    PyTorch unless fkq is faster; `race=False` gives fkq all of them. `channels_last` says how to store activations
    inside the model: by default they are so on a GPU with 16-bit weights.
    """
    if isinstance(model, Optimized):
        raise Error("invalid_job", "this model is optimized already: its method adapt takes another example")
    with _without_gradients():
        return Optimized(model, example, channels_last).adapt(example, tune, race)


def jobs(model: nn.Module, example: Any, *, channels_last: bool | None = None) -> list[Json]:
    """The problems that `optimize` would tune, each with its `calls`: as JSON Lines, a file for `fkq tune`."""
    found: dict[str, Json] = {}

    def note(layer: Layer, x: Tensor, residual: Tensor | None) -> None:
        job = layer.describe(x, residual)[1].job
        found.setdefault(to_line(job), job | {"calls": 0})["calls"] += 1

    with _without_gradients():
        optimized = model if isinstance(model, Optimized) else Optimized(model, example, channels_last)
    optimized._visit(example, note)
    return list(found.values())
