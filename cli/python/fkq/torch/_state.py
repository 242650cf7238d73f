"""What a model keeps between calls: attributes, the lists and dicts in them, hooks, buffers and weights."""

import collections
import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

_CONTAINERS = (list, dict, set, collections.deque)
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


def _containers(module: nn.Module) -> list[Any]:
    attributes = vars(module)
    return [
        attributes,
        *(one for name, one in attributes.items() if isinstance(one, _CONTAINERS) and name not in _IGNORED),
    ]


class Snapshot:
    """It holds references alone, and is quick enough to compare at every call."""

    def __init__(self, model: nn.Module) -> None:
        # A lazy module becomes another at its first call, and must stay so.
        modules = [one for one in model.modules() if not isinstance(one, nn.modules.lazy.LazyModuleMixin)]
        self._containers = [container for module in modules for container in _containers(module)]
        self._contents = list(map(copy.copy, self._containers))
        values = (one for held in self._containers for one in (held.values() if isinstance(held, dict) else held))
        self.tensors = [one for one in values if isinstance(one, Tensor) and not one.is_inference()]
        self._versions = [tensor._version for tensor in self.tensors]

    def has_changed(self) -> bool:
        try:
            return self._versions != [one._version for one in self.tensors] or self._containers != self._contents
        except (RuntimeError, ValueError):
            # Two arrays were compared, so one has taken the other's place.
            return True

    def restore_containers(self) -> None:
        for container, contents in zip(self._containers, self._contents, strict=True):
            container.clear()
            (container.update if isinstance(container, (dict, set)) else container.extend)(contents)


@contextlib.contextmanager
def state_kept(model: nn.Module) -> Iterator[None]:
    """Undoes what calls do to a model. Its parameters are too large to keep twice."""
    snapshot = Snapshot(model)
    buffers = [(one, one._version, one.clone()) for one in snapshot.tensors if not isinstance(one, nn.Parameter)]
    try:
        yield
    finally:
        snapshot.restore_containers()
        for buffer, version, values in buffers:
            if buffer._version != version:
                buffer.copy_(values)
