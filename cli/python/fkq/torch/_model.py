"""optimize and jobs. What needs Dynamo is imported at its first use, since that takes a second."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from copy import copy as shallow_copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import Error
from .._jobs import Json, Tune, to_line
from . import _operators
from ._copying import copy_for_inference, copy_of, store_filters_channels_last

# An optimized model holds these very objects of its copy, so its weights have the names that they have there.
_SHARED = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules")


@contextlib.contextmanager
def _without_gradients() -> Iterator[None]:
    """Tensors made in inference mode could not be changed afterwards."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def _arguments(example: Any) -> tuple[tuple[Any, ...], Json]:
    """Copies, since a model may write to its inputs."""
    if isinstance(example, Mapping):
        given: Any = (), dict(example)
    else:
        given = (tuple(example) if isinstance(example, (tuple, list)) else (example,)), {}
    arguments, keywords = tree_map_only(Tensor, _clone, given)
    return arguments, keywords


def _clone(tensor: Tensor) -> Tensor:
    """With its gaps, since strides are part of a problem."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or 0 in tensor.stride():
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def _prepared_copy(model: nn.Module, example: Any, channels_last: bool | None) -> nn.Module:
    from ._policy import FEWEST_FOR_CHANNELS_LAST

    copy = copy_for_inference(model)
    if channels_last is None:
        convolutions = [one for one in copy.modules() if isinstance(one, (nn.Conv1d, nn.Conv2d, nn.Conv3d))]
        channels_last = sum(one.weight.is_cuda for one in convolutions) >= FEWEST_FOR_CHANNELS_LAST
    if channels_last and store_filters_channels_last(copy):
        arguments, keywords = _arguments(example)
        try:
            with _stand_in(copy) as stand_in:
                stand_in(*arguments, **keywords)
        except RuntimeError:
            # Its code may take a view of its filters that only their own layout allows.
            return copy_for_inference(model)
    return copy


@contextlib.contextmanager
def _stand_in(model: nn.Module) -> Iterator[nn.Module]:
    """Runs examples for the model, so that they leave no mark on its buffers and attributes."""
    parameters = [one for one in model.parameters() if not one.is_inference()]
    versions = [one._version for one in parameters]
    yield copy_of(model, shares_parameters=True)
    if versions != [one._version for one in parameters]:
        raise Error("unsupported", "the model writes to its own parameters as it runs")


def _is_intercepted() -> bool:
    """By forward-mode differentiation, a transform such as vmap, or a dispatch mode. Each must see every operator."""
    is_transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    return bool(is_transformed or torch._C._len_torch_dispatch_stack())


def _is_opaque(tensor: Tensor) -> bool:
    """Dynamo's guards fail on a tensor that has no strides to give, and may abort the process."""
    return bool(tensor.is_mkldnn or (tensor.is_nested and tensor.layout == torch.strided))


class Optimized(nn.Module):
    """What `optimize` returns. Attributes that it lacks are those of its copy of the model.

    `report` has a row for each distinct problem: its `layers`, `job`, `key`, `choice` and `source`, whether it is
    `used` or else the `reason`, and after a race `fkq_us` and `pytorch_us`. What no job can state has `op` for `job`.
    """

    def __init__(self, model: nn.Module, example: Any, channels_last: bool | None) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise Error("invalid_job", f"the model must be a torch.nn.Module, but is a {type(model).__name__}")
        if isinstance(model, torch.jit.ScriptModule):
            raise Error("unsupported", "a TorchScript model cannot be optimized: use `fkq run` for it")
        copy = _prepared_copy(model, example, channels_last)
        self.training = False
        self.report: list[Json] = []
        self._channels_last = channels_last
        self._races = True
        self._caller: Callable[..., Any] | None = None
        self._adopt(copy)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from ._routing import RouteProducts

            with RouteProducts():
                return self._copy(*arguments, **keywords)
        tensors = [one for one in tree_leaves((arguments, keywords)) if isinstance(one, Tensor)]
        if _is_intercepted() or any(map(_is_opaque, tensors)):
            return self._copy(*arguments, **keywords)
        # Where gradients make no difference, one graph serves with them on and off.
        needs_gradients = torch.is_grad_enabled() and any(one.requires_grad for one in (*tensors, *self.parameters()))
        takes_all = contextlib.nullcontext() if self._races else _operators.deciding(tune="off", race=False)
        with torch.set_grad_enabled(needs_gradients), takes_all:
            return self._call(self._copy, arguments, keywords)

    def adapt(self, example: Any, tune: Tune = "now", race: bool = True) -> "Optimized":
        """Tunes the problems of inputs like `example`, as `optimize` does for the first, and adds them to `report`."""
        self._races = race
        rows = self._survey(example, tune, race)
        # Of a problem's calls, the first tells where its choice came from.
        verdicts = {_subject(row): row for row in (*self.report, *reversed(rows))}
        layers: dict[str, dict[str, None]] = {}
        for row in (*self.report, *rows):
            layers.setdefault(_subject(row), {}).update(dict.fromkeys(row["layers"]))
        self.report = [verdicts[subject] | {"layers": list(names)} for subject, names in layers.items()]
        return self

    def train(self, mode: bool = True) -> "Optimized":
        """It is for inference, so it stays in evaluation mode, also as a part of a model that is trained."""
        return self

    def _adopt(self, copy: nn.Module) -> None:
        """Not as a child, which would put a prefix on the names of its weights."""
        self.__dict__.update({name: vars(copy)[name] for name in _SHARED}, _copy=copy)

    def _call(self, model: nn.Module, arguments: tuple[Any, ...], keywords: Json) -> Any:
        if self._caller is None:
            from ._capturing import new_caller

            self._caller = new_caller(model, self._channels_last)
        return self._caller(model, arguments, keywords)

    def _survey(self, example: Any, tune: Tune | None, race: bool) -> list[Json]:
        from ._capturing import interpreter
        from ._survey import Survey

        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise Error("unsupported", "a model cannot be optimized while a CUDA graph is captured")
        with _without_gradients(), _stand_in(self._copy) as stand_in, _operators.deciding(tune=tune, race=race):
            survey = Survey(stand_in)
            token = interpreter.set(survey.run)
            try:
                self._call(stand_in, *_arguments(example))
            finally:
                interpreter.reset(token)
        return survey.rows

    # The model's class, and its hooks, may have their own ways to save, load and move it.
    def state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self._copy.state_dict(*arguments, **keywords)

    def load_state_dict(self, state_dict: Any, *arguments: Any, **keywords: Any) -> Any:
        state_dict = shallow_copy(state_dict)
        _migrate_keys(state_dict, "", self._copy)
        return self._copy.load_state_dict(state_dict, *arguments, **keywords)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any, **keywords: Any) -> None:
        _migrate_keys(state_dict, prefix, self._copy)
        self._copy._load_from_state_dict(state_dict, prefix, *arguments, **keywords)

    def _apply(self, *arguments: Any, **keywords: Any) -> "Optimized":
        self._copy._apply(*arguments, **keywords)
        return self

    def __getstate__(self) -> Json:
        return dict(vars(self), _caller=None)

    def __setstate__(self, state: Json) -> None:
        if "_copy" not in state:
            # 0.1.0 kept its copy as a child, beside a trace.
            rows = [row | {"layers": []} for row in state["report"]]
            state = state | {"_copy": state["_modules"]["model"], "report": rows}
            state |= {"_channels_last": None, "_races": True, "_caller": None}
        super().__setstate__(state)
        self._adopt(self._copy)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or hasattr(type(self), name) or "_copy" not in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self._copy, name, value)

    def __getitem__(self, place: Any) -> Any:
        """A part of a container, such as a layer of a `Sequential`."""
        return self._copy[place]

    def __getattr__(self, name: str) -> Any:
        if name == "_copy" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._copy, name)


def _migrate_keys(state_dict: Json, prefix: str, model: nn.Module) -> None:
    """0.1.0 saved the model's weights under "model.", and its trace's copies of them under "traced."."""
    names = list(model.state_dict())
    if not all(f"{prefix}model.{name}" in state_dict for name in names):
        return
    weights = {prefix + name: state_dict.pop(f"{prefix}model.{name}") for name in names}
    for key in [key for key in state_dict if key.startswith(f"{prefix}traced.")]:
        del state_dict[key]
    state_dict.update(weights)


def _subject(row: Json) -> str:
    return to_line(row["job"]) if "job" in row else f"{row.get('op')}: {row['reason']}"


def optimize(
    model: nn.Module, example: Any, tune: Tune = "now", *, race: bool = True, channels_last: bool | None = None
) -> Optimized:
    """A copy of `model` in evaluation mode, whose convolutions and products are fused and use fkq.

    `example` is the input, a tuple of arguments or a mapping of keywords. Its problems are tuned. Each is timed both
    ways and stays with PyTorch unless fkq is faster; `race=False` gives fkq all of them. `channels_last` says how to
    store activations inside the model: by default they are so on a GPU.
    """
    if isinstance(model, Optimized):
        raise Error("invalid_job", "this model is optimized already: its method adapt takes another example")
    with _without_gradients():
        return Optimized(model, example, channels_last).adapt(example, tune, race)


def jobs(model: nn.Module, example: Any, *, channels_last: bool | None = None) -> list[Json]:
    """The problems that `optimize` would tune, each with its `calls`: as JSON Lines, a file for `fkq tune`."""
    with _without_gradients():
        optimized = model if isinstance(model, Optimized) else Optimized(model, example, channels_last)
    found: dict[str, Json] = {}
    for row in optimized._survey(example, None, race=False):
        if "job" in row:
            found.setdefault(_subject(row), row["job"] | {"calls": 0})["calls"] += 1
    return list(found.values())
