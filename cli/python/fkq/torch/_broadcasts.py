"""The gradient of a broadcast."""

from collections.abc import Sequence

import torch
from torch import Tensor


def wider(dtype: torch.dtype, other: torch.dtype) -> torch.dtype:
    return other if other.itemsize > dtype.itemsize else dtype


def sum_to_shape(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Sums over the axes along which a tensor of that shape and type was broadcast, in the wider of the two types."""
    dtype = wider(gradient.dtype, dtype)
    aligned = [1] * (gradient.dim() - len(shape)) + list(shape)
    axes = [axis for axis, size in enumerate(aligned) if size == 1]
    # To `sum`, no axes mean all of them.
    return gradient.sum(axes, dtype=dtype).reshape(shape) if axes else gradient.to(dtype)


def of_addend(gradient: Tensor, beta: float, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """The gradient of an addend that is multiplied by beta. The sum may overflow 16 bits before that."""
    if beta == 0:
        return gradient.new_zeros(shape)
    if beta == 1:
        return sum_to_shape(gradient, shape, dtype)
    return beta * sum_to_shape(gradient, shape, wider(dtype, torch.float32))
