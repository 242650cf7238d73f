"""optimize and jobs."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from .._errors import Error
from .._jobs import Json, Tune, to_line
from .._launching import Call
from .._library import build_plan
from .._pytorch import PYTORCH, refuse_gradient
from ._fusing import fuse
from ._layers import Layer, convert, is_replaceable, visitor
from ._race import race as race_times
from ._state import Snapshot, copy_of, state_kept
from ._tracing import cloned, tensors_in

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


def _kinds(arguments: tuple[Any, ...] | None) -> list[Any]:
    """What a model's code may have branched on, unseen by a trace."""
    return [
        isinstance(one, Tensor) and (one.dtype, one.device, torch.is_autocast_enabled(one.device.type))
        for one in arguments or ()
    ]


class Optimized(nn.Module):
    """What `optimize` returns. Attributes that it lacks are those of its copy of the model.

    `report` has a row for each distinct problem: its `job`, `key`, `choice` and `source`, whether it is `used`, and
    after a race `fkq_us` and `pytorch_us`.
    """

    def __init__(self, model: nn.Module, example: Any, channels_last: bool | None) -> None:
        super().__init__()
        self.model = copy_of(model).eval().requires_grad_(False)
        self.report: list[Json] = []
        arguments = _positional(self.model, *_arguments(example))
        self.traced: fx.GraphModule | None = fuse(self.model, arguments, channels_last) if arguments else None
        self._kinds = _kinds(arguments)
        # These are the layers of a model that was not traced, and those inside PyTorch's own modules.
        for module in filter(is_replaceable, self.modules()):
            convert(module)
        self.eval()
        self._as_traced = Snapshot(self.model)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        for tensor in tensors_in((arguments, keywords)):
            refuse_gradient("the input", tensor)
        self._drop_stale_trace()
        if self.traced is not None and _kinds(given := _positional(self.model, arguments, keywords)) == self._kinds:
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
            signature, addresses = layer.signature(x, residual)
            if signature in layer.bindings:
                return
            device, spelling = layer.describe(x, residual)
            problem = (device, to_line(spelling.job))
            if problem not in calls:
                call = Call(PYTORCH, build_plan(device, spelling.job | {"tune": tune}), spelling)
                row = {key: call.plan.description[key] for key in ("key", "choice", "source")}
                row |= {"job": spelling.job, "used": True}
                if race:
                    binding = layer.bind(call, x, residual)
                    runs = [lambda: binding.run(x, residual, [*addresses]), lambda: layer.run_pytorch(x, residual)]
                    row["fkq_us"], row["pytorch_us"] = race_times(runs, x.device)
                    row["used"] = row["fkq_us"] < row["pytorch_us"]
                self.report.append(row)
                calls[problem] = call if row["used"] else None
            winner = calls[problem]
            layer.bindings[signature] = layer.bind(winner, x, residual) if winner else None

        self._visit(example, settle)
        # The weights are prepared on this stream, and the model may run on any.
        for device in {device for device, _ in calls if device != "cpu"}:
            torch.cuda.synchronize(device)
        return self

    def _visit(self, example: Any, visit: Visit) -> None:
        arguments, keywords = _arguments(example)
        token = visitor.set(visit)
        try:
            with _without_gradients(), state_kept(self.model):
                self(*cloned(arguments), **cloned(keywords))
        finally:
            visitor.reset(token)

    def _drop_stale_trace(self) -> None:
        if self.traced is not None and self._as_traced.has_changed():
            self.traced = None
            warnings.warn(
                "the model has changed since it was optimized, so it runs unfused: optimize it again", stacklevel=2
            )

    def __getstate__(self) -> Json:
        self._drop_stale_trace()
        return dict(self.__dict__, _as_traced=None)

    def __setstate__(self, state: Json) -> None:
        super().__setstate__(state)
        self._as_traced = Snapshot(self.model)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name in ("model", "report", "traced", "training") or name.startswith("_")
        if is_own or hasattr(type(self), name) or not hasattr(self.model, name):
            super().__setattr__(name, value)
        else:
            setattr(self.model, name, value)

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
