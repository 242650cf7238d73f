"""Questions about a functional ATen graph, whose nodes hold fake tensors. None adds a guard on a symbolic size."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._jobs import per_axis
from .._views import channels_to_last

aten, prims = torch.ops.aten, torch.ops.prims

RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)
CASTS = (prims.convert_element_type.default, aten._to_copy.default)
BATCH_NORMS = (
    aten._native_batch_norm_legit_no_training.default,
    aten._batch_norm_no_update.default,
    aten.native_batch_norm.default,
    aten.cudnn_batch_norm.default,
)
_INTERPOLATIONS = ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "trilinear3d", "bicubic2d")
UPSAMPLINGS = [f"upsample_{kind}" for kind in _INTERPOLATIONS]
# Stands for a size that depends on data.
_USUAL_SIZE = 1024


def value(node: Node) -> Any:
    return node.meta.get("val")


def arguments(node: Node) -> dict[str, Any]:
    """By their names in the operator's schema, with the defaults."""
    declared = node.target._schema.arguments
    named = {one.name: one.default_value for one in declared}
    return named | dict(zip(named, node.args, strict=False)) | dict(node.kwargs)


def inherit_layer(new: Node, old: Node) -> None:
    """So that the report names the layer whose product it replaces."""
    if "nn_module_stack" in old.meta:
        new.meta["nn_module_stack"] = old.meta["nn_module_stack"]


def geometry_of(node: Node) -> list[Any]:
    """That of a convolution or its backward pass, as the `fkq::` operators take it."""
    given = arguments(node)
    axes = value(given["weight"]).dim() - 2
    lists = [per_axis(given[name], axes) for name in ("stride", "padding", "dilation")]
    extra = per_axis(given["output_padding"] if given["transposed"] else 0, axes)
    return [*lists, given["transposed"], extra, given["groups"]]


def hint(size: Any) -> int:
    """A size as it is in the call that is being traced. Only speed may depend on it."""
    if isinstance(size, int):
        return size
    return int(size.node.hint) if size.node.has_hint() else _USUAL_SIZE


def are_equal(sizes: Sequence[Any], others: Sequence[Any]) -> bool:
    return len(sizes) == len(others) and all(map(statically_known_true, map(operator.eq, sizes, others)))


def memory_order(tensor: Any) -> list[int]:
    """The axes, from the slowest to the fastest."""
    return sorted(range(tensor.dim()), key=lambda axis: -hint(tensor.stride(axis)))


def is_dense(tensor: Any, order: Sequence[int]) -> bool:
    """Whether it has no gaps, and its axes lie in that order. It goes by hints."""
    step = 1
    for axis in reversed(order):
        if hint(tensor.size(axis)) != 1 and hint(tensor.stride(axis)) != step:
            return False
        step *= hint(tensor.size(axis))
    return True


def has_channels_last(tensor: Any) -> bool:
    """Whether it is dense in that layout, and not also with its channels first."""
    return is_dense(tensor, channels_to_last(tensor.dim())) and not is_dense(tensor, range(tensor.dim()))


def lie_alike(tensor: Any, other: Any) -> bool:
    """Whether two values of one shape certainly have each element at the same offset."""
    if isinstance(tensor, (tuple, list)):
        return all(map(lie_alike, tensor, other))
    if tensor is other or not isinstance(tensor, torch.Tensor):
        return True
    axes = [axis for axis, size in enumerate(tensor.shape) if not statically_known_true(size == 1)]
    steps, other_steps = ([one.storage_offset(), *map(one.stride, axes)] for one in (tensor, other))
    return are_equal(steps, other_steps)


def has_tag(node: Node, name: str) -> bool:
    return any(tag.name == name for tag in getattr(node.target, "tags", ()))


def is_view(node: Node) -> bool:
    """Whether it may share the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target in RESHAPES or getattr(node.target, "is_view", False)


def is_cast(node: Node) -> bool:
    """Whether it changes the type, and nothing else."""
    return node.target in CASTS and value(node).device == value(node.args[0]).device


def is_input(node: Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def base_of(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def reads_size(node: Node) -> bool:
    return node.target in (aten.sym_size.int, aten.sym_numel.default)


def readers(node: Node) -> list[Node]:
    """The users that need its elements."""
    return [user for user in node.users if not reads_size(user)]


def final_readers(node: Node) -> list[Node]:
    """The same, seen through views."""
    return [final for user in readers(node) for final in (final_readers(user) if is_view(user) else [user])]
