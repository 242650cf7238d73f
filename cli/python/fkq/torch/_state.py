"""What a model keeps between calls: attributes, what they hold, hooks, buffers and weights."""

import collections
import contextlib
import copy
import enum
import logging
import types
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from .._errors import Error

_CONTAINERS = (list, dict, set, collections.deque)
# A copy of a model shares these with the rest of the process, or they are looked at by themselves.
_OPAQUE = (Tensor, nn.Module, type, types.ModuleType, types.FunctionType, types.MethodType, logging.Logger, enum.Enum)
# A layer's bindings are fkq's own.
_IGNORED = vars(nn.Module()).keys() - {"_buffers", "_parameters", "_modules", "_forward_hooks", "_forward_pre_hooks"}
_IGNORED |= {"bindings"}


def copy_of(model: nn.Module, shares_weights: bool = False) -> nn.Module:
    """deepcopy refuses a tensor that was computed with gradients on, such as the weight that weight_norm leaves."""
    known: dict[int, Any] = {id(one): one for one in model.parameters()} if shares_weights else {}
    for module in model.modules():
        computed = (one for one in vars(module).values() if isinstance(one, Tensor) and not one.is_leaf)
        known |= {id(one): one.detach().clone() for one in computed}
    return copy.deepcopy(model, known)


def _contents_of(modules: list[nn.Module]) -> tuple[list[Any], list[Tensor]]:
    """All the containers and tensors that their attributes lead to. An object's container is its dict."""
    containers = [vars(module) for module in modules]
    pending = [one for held in containers for name, one in held.items() if name not in _IGNORED]
    tensors, seen = [], set()
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Tensor) and not value.is_inference():
            tensors.append(value)
        elif isinstance(value, (tuple, *_CONTAINERS)):
            containers += [] if isinstance(value, tuple) else [value]
            pending += value.values() if isinstance(value, dict) else value
        elif not isinstance(value, _OPAQUE) and hasattr(value, "__dict__"):
            pending.append(vars(value))
    return containers, tensors


def _differ(one: Any, other: Any) -> bool:
    try:
        return bool(one != other)
    except (RuntimeError, ValueError):
        # Two arrays were compared, so one has taken the other's place.
        return True


class Snapshot:
    """It holds references alone, and is quick enough to compare at every call."""

    def __init__(self, model: nn.Module) -> None:
        # A lazy module becomes another at its first call, and must stay so.
        modules = [one for one in model.modules() if not isinstance(one, nn.modules.lazy.LazyModuleMixin)]
        self._containers, self.tensors = _contents_of(modules)
        self._contents = list(map(copy.copy, self._containers))
        self._versions = [tensor._version for tensor in self.tensors]

    def has_changed(self) -> bool:
        return self._versions != [one._version for one in self.tensors] or _differ(self._containers, self._contents)

    def restore_containers(self) -> None:
        for container, contents in zip(self._containers, self._contents, strict=True):
            if _differ(container, contents):
                container.clear()
                (container.update if isinstance(container, (dict, set)) else container.extend)(contents)


@contextlib.contextmanager
def state_kept(model: nn.Module) -> Iterator[None]:
    """Undoes what calls do to a model. Its parameters are too large to keep twice."""
    snapshot = Snapshot(model)
    kept = [(one, one._version, None if isinstance(one, nn.Parameter) else one.clone()) for one in snapshot.tensors]
    try:
        yield
    finally:
        snapshot.restore_containers()
        for tensor, version, values in kept:
            if tensor._version == version:
                continue
            if values is None:
                raise Error("unsupported", "the model writes to its own parameters, so trial runs would change it")
            tensor.copy_(values)
