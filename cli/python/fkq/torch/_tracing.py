"""A model as a graph, with what each node was seen to do."""

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx, nn

from ._state import Snapshot, copy_of


@dataclass
class Facts:
    # None unless the value is a tensor.
    form: tuple[torch.Size, torch.dtype] | None = None
    is_contiguous: bool = False
    # Whether the value shares its memory with an argument that the node left unchanged.
    is_view: bool = False
    overwrites: list[fx.Node] = field(default_factory=list)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def cloned(value: Any) -> Any:
    """A model may overwrite its input. The copy keeps gaps and misalignment, which are part of a problem."""
    if type(value) in (tuple, list):
        return type(value)(map(cloned, value))
    if type(value) is dict:
        return {key: cloned(item) for key, item in value.items()}
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_nested or not value.numel():
        return value
    value, lead = value.detach(), value.storage_offset() % 16
    span = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
    memory = value.as_strided((lead + span,), (1,), value.storage_offset() - lead).clone()
    return memory.as_strided(value.shape, value.stride(), lead)


class _Observer(fx.Interpreter):
    """Watching version counters finds every in-place operation, however it is spelled."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.facts: dict[fx.Node, Facts] = {}

    def run_node(self, node: fx.Node) -> Any:
        inputs = [
            (one, tensor, tensor._version) for one in node.all_input_nodes for tensor in tensors_in(self.env[one])
        ]
        value = super().run_node(node)
        facts = self.facts[node] = Facts(overwrites=[one for one, tensor, was in inputs if tensor._version != was])
        unchanged = {tensor.untyped_storage().data_ptr() for _, tensor, was in inputs if tensor._version == was}
        facts.is_view = any(tensor.untyped_storage().data_ptr() in unchanged for tensor in tensors_in(value))
        if isinstance(value, Tensor):
            facts.form, facts.is_contiguous = (value.shape, value.dtype), value.is_contiguous()
        return value


def observe(traced: fx.GraphModule, arguments: tuple[Any, ...]) -> tuple[Any, dict[fx.Node, Facts]]:
    """The graph's output, and what each node did."""
    observer = _Observer(traced)
    return observer.run(cloned(arguments)), observer.facts


def add_in_place(target: Any, other: Any) -> Any:
    return operator.iadd(target, other)


def in_place(target: Any, other: Any, name: str) -> Any:
    return getattr(operator, name)(target, other)


class _Proxy(fx.Proxy):
    """fx records `a += b` as `a + b`, which leaves the other names of a tensor with its old values."""

    def __iadd__(self, other: Any) -> Any:
        return self.tracer.create_proxy("call_function", add_in_place, (self, other), {})

    def _in_place(self, name: str, other: Any) -> Any:
        return self.tracer.create_proxy("call_function", in_place, (self, other, name), {})


for _name in ("isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor", "ilshift", "irshift"):
    setattr(_Proxy, f"__{_name}__", functools.partialmethod(_Proxy._in_place, _name))


class _Tracer(fx.Tracer):
    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


class _Positional(nn.Module):
    """Calls the model with a fixed number of arguments, so that the others keep their defaults in a trace."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, arguments: Any) -> Any:
        return self.model(*(arguments[place] for place in range(self.count)))


def _agree(got: Any, expected: Any) -> bool:
    if isinstance(expected, Tensor):
        is_alike = isinstance(got, Tensor) and (got.shape, got.dtype) == (expected.shape, expected.dtype)
        return is_alike and bool(torch.allclose(got, expected, rtol=1e-5, atol=0, equal_nan=True))
    if isinstance(expected, dict):
        return (
            type(got) is type(expected)
            and list(got) == list(expected)
            and _agree([*got.values()], [*expected.values()])
        )
    if isinstance(expected, (tuple, list)):
        return isinstance(got, type(expected)) and len(got) == len(expected) and all(map(_agree, got, expected))
    return bool(got == expected)


def _memory_of(value: Any) -> set[int]:
    return {one.untyped_storage().data_ptr() for one in tensors_in(value) if one.layout == torch.strided} - {0}


def trace(model: nn.Module, arguments: tuple[Any, ...]) -> tuple[fx.GraphModule, dict[fx.Node, Facts]] | None:
    """A graph that takes the arguments as one tuple, or None unless it does just what the model does with these."""
    has_hooks = any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    if has_hooks or not all(isinstance(argument, Tensor) for argument in arguments):
        return None
    # Tracing leaves proxies wherever the model keeps a value, and runs whatever updates its buffers.
    scratch = _Positional(copy_of(model, shares_weights=True))
    scratch.count = len(arguments)
    before = Snapshot(scratch)
    expected = scratch(cloned(arguments))
    if before.has_changed():
        return None
    try:
        traced = fx.GraphModule(scratch, _Tracer().trace(scratch))
        # A tensor that the model makes without its arguments is now a constant, which all calls would share.
        constants = Snapshot(traced)
        output, facts = observe(traced, arguments)
        is_shared = constants.has_changed() or _memory_of(output) & _memory_of(constants.tensors)
        return (traced, facts) if _agree(output, expected) and not is_shared else None
    except Exception:
        # A model's own code can fail on proxies in any way.
        return None
