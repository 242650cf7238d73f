"""The package's operations as one operator, for torch.compile. Only Dynamo imports this, as it traces such a call."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _local
from .._errors import refusal
from .._jobs import SHAPE_KEYS, Json, channel_axis, is_channels_last, job_dtype, operation_name, per_axis, to_line
from .._pytorch import PYTORCH, in_compiled_code, needs_gradient, refuse_gradient_of_out
from .._tables import dtypes, operations
from .._views import View, channels_to_first, channels_to_last
from ._fused import define, empty, with_layout
from ._gradients import differentiate


def _gemm_shape(a: Sequence[int], b: Sequence[int], keys: Json) -> list[int]:
    rows = [a[-1 if keys.get("trans_a") else -2]] if len(a) > 1 else []
    columns = [b[-2 if keys.get("trans_b") else -1] // (2 if keys.get("gate") else 1)] if len(b) > 1 else []
    batch = () if "offsets" in keys else torch.broadcast_shapes(a[:-2], b[:-2])
    return [*batch, *rows, *columns]


def _convolved_size(size: int, reach: int, step: int, padding: Any) -> Any:
    if isinstance(padding, str):
        padding = [0, reach - 1] if padding.lower() == "same" else 0
    return torch.sym_max((size + sum(per_axis(padding, 2)) - reach) // step + 1, 0)


def _transposed_size(size: int, reach: int, step: int, padding: Any, extra: int) -> Any:
    if isinstance(padding, str):
        if padding.lower() == "same":
            return size * step
        padding = 0
    return torch.sym_max((size - 1) * step + reach + extra - sum(per_axis(padding, 2)), 0) if size else 0


def _conv_shape(x: Sequence[int], w: Sequence[int], keys: Json, is_transposed: bool) -> list[int]:
    rank, is_last = len(x), is_channels_last(keys.get("layout"))
    if is_last:
        x = [x[axis] for axis in channels_to_first(rank)]
    if is_channels_last(keys.get("w_layout", keys.get("layout"))):
        w = [w[axis] for axis in channels_to_first(rank)]
    usual = {"stride": 1, "dilation": 1, "padding": 0, "output_padding": 0}
    options = (per_axis(keys.get(key, value), rank - 2) for key, value in usual.items())
    shape = [x[0], keys.get("groups", 1) * w[1] if is_transposed else w[0]]
    for size, taps, step, gap, padding, extra in zip(x[2:], w[2:], *options, strict=True):
        axis = (size, gap * (taps - 1) + 1, step, padding)
        shape.append(_transposed_size(*axis, extra) if is_transposed else _convolved_size(*axis))
    return [shape[axis] for axis in channels_to_last(rank)] if is_last else shape


def _shape(operation: str, first: Sequence[int], second: Sequence[int], keys: Json) -> list[int]:
    if operation == "gemm":
        return _gemm_shape(first, second, keys)
    return keys.get("x_shape") or keys.get("w_shape") or _conv_shape(first, second, keys, operation == "conv_transpose")


def _out_dtype(first: Tensor, second: Tensor, keys: Json) -> torch.dtype:
    if "out_dtype" in keys:
        name = job_dtype("out_dtype", keys["out_dtype"].lower().replace("-", "_"))
        return getattr(torch, dtypes()[name].array_name)
    floating = second.dtype if first.dtype == torch.int8 else first.dtype
    if floating == torch.int8:
        return torch.int32
    return torch.bfloat16 if floating.itemsize == 1 else floating


@functools.lru_cache(maxsize=4096)
def _parsed(line: str) -> Json:
    return dict(json.loads(line))


def _keys(operation: str, tensors: list[Tensor], roles: str, line: str, sizes: list[int]) -> Json:
    keys = _parsed(line) | dict(zip(roles.split(), tensors[2:], strict=True))
    if sizes:
        keys[SHAPE_KEYS[operation]] = sizes
    return keys


def _fake_job(
    operation: str, tensors: list[Tensor], roles: str, line: str, sizes: list[int], channels_last: bool
) -> list[Tensor]:
    first, second, *_ = tensors
    keys = _keys(operation, tensors, roles, line, sizes)
    shape = _shape(operation, first.shape, second.shape, keys)
    shapes = [shape]
    if len(keys.get("split", ())) > 1:
        axis = channel_axis(operation, keys) % len(shape)
        shapes = [[*shape[:axis], size, *shape[axis + 1 :]] for size in keys["split"]]
    return [empty(first, part, channels_last, _out_dtype(first, second, keys)) for part in shapes]


def _job(
    operation: str, tensors: list[Tensor], roles: str, line: str, sizes: list[int], channels_last: bool
) -> list[Tensor]:
    keys = _keys(operation, tensors, roles, line, sizes)
    token = in_compiled_code.set(True)
    try:
        result = _local.run(PYTORCH, operation, tensors[0], tensors[1], keys)
    finally:
        in_compiled_code.reset(token)
    parts = result if isinstance(result, list) else [result]
    # A compiler may have changed the strides of x, which the output follows.
    return parts if operation == "gemm" else [with_layout(part, channels_last) for part in parts]


# `roles` names the tensors after the two factors, `sizes` is a gradient's shape, and `line` holds the other keys.
job = define(
    "job(str operation, Tensor[] tensors, str roles, str line, SymInt[] sizes, bool channels_last) -> Tensor[]",
    _job,
    _fake_job,
)


def _fixed(value: Any) -> Any:
    """A key is part of the compiled code."""
    if isinstance(value, (list, tuple)):
        return list(map(_fixed, value))
    if isinstance(value, torch.SymInt):
        return int(value)
    if isinstance(value, torch.SymBool):
        return bool(value)
    return float(value) if isinstance(value, torch.SymFloat) else value


def _take_sizes(operation: str, keys: Json) -> list[int]:
    """Only a shape that has changing sizes leaves the keys."""
    key = SHAPE_KEYS.get(operation, "")
    shape = keys.get(key)
    is_changing = isinstance(shape, (list, tuple)) and any(isinstance(size, torch.SymInt) for size in shape)
    return list(keys.pop(key)) if is_changing else []


def _run(operation: str, first: Tensor, second: Tensor, given: Mapping[str, Any]) -> Any:
    keys = dict(given)
    tensors = {role: keys.pop(role) for role in operations()[operation]["inputs"] if isinstance(keys.get(role), Tensor)}
    sizes = _take_sizes(operation, keys)
    line = to_line({key: _fixed(value) for key, value in keys.items()})
    layouts = ("layout", "w_layout") if operation == "conv_backward_weight" else ("layout",)
    channels_last = False
    if operation != "gemm" and not any(is_channels_last(keys.get(key)) for key in layouts):
        channels_last = bool(View("", first.shape, first.stride(), 0).has_channels_last())
    parts = job(operation, [first, second, *tensors.values()], " ".join(tensors), line, sizes, channels_last)
    return list(parts) if "split" in keys else parts[0]


@torch.compiler.allow_in_graph
def _call_operator(operation: str, first: Tensor, second: Tensor, **keys: Any) -> Any:
    if any(map(needs_gradient, (first, second, *keys.values()))):
        keys |= {key: _fixed(value) for key, value in keys.items() if key not in SHAPE_KEYS.values()}
        return differentiate(_run, operation_name(operation), first, second, keys)
    return _run(operation_name(operation), first, second, keys)


def call(operation: str, first: Tensor, second: Tensor, keys: Json) -> Any:
    """Dynamo traces this."""
    given = {}
    for key, value in keys.items():
        if value is not None and key != "out":
            # Of types, a graph holds only PyTorch's.
            given[key] = value.__name__ if isinstance(value, type) else value
    result = _call_operator(operation, first, second, **given)
    if (out := keys.get("out")) is None:
        return result
    outs = list(out) if isinstance(out, (list, tuple)) else [out]
    parts = result if "split" in given else [result]
    for one in (*outs, *parts):
        refuse_gradient_of_out(one)
    if [(one.dtype, one.shape) for one in outs] != [(one.dtype, one.shape) for one in parts]:
        raise refusal("out does not have the type and the shape of the result")
    for target, part in zip(outs, parts, strict=True):
        target.copy_(part)
    return out
