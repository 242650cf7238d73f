"""The gradients of a GEMM with offsets or a block. They treat it as a product of the factors times their scales."""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._broadcasts import of_addend, sum_to_shape, wider
from ._fused import define


def _group_products(left: Tensor, right: Tensor, offsets: Tensor) -> Tensor:
    bounds = itertools.pairwise([0, *offsets.tolist()])
    return torch.stack([left[start:end].mT @ right[start:end] for start, end in bounds])


def _fake_group_products(left: Tensor, right: Tensor, offsets: Tensor) -> Tensor:
    return left.new_empty((offsets.shape[0], left.shape[1], right.shape[1]))


# For each group, its rows of left, transposed, times its rows of right. No job states that. It waits for the offsets.
_group_products_operator = define(
    "group_products(Tensor left, Tensor right, Tensor offsets) -> Tensor", _group_products, _fake_group_products
)


def _repeated(scales: Tensor, block: tuple[int, int], shape: torch.Size) -> Tensor:
    """A scale for each value of matrices of that shape."""
    for axis in (-2, -1):
        places = torch.arange(shape[axis], device=scales.device) // block[axis]
        scales = scales.index_select(axis, places)
    return scales


def _pooled(values: Tensor, block: tuple[int, int]) -> Tensor:
    """The sum of each block."""
    rows, columns = (max(min(size, side), 1) for size, side in zip(values.shape[-2:], block, strict=True))
    padded = functional.pad(values, (0, -values.shape[-1] % columns, 0, -values.shape[-2] % rows))
    down, across = padded.shape[-2] // rows, padded.shape[-1] // columns
    return padded.reshape(*padded.shape[:-2], down, rows, across, columns).sum((-3, -1))


class _Factor:
    """It is seen as matrices whose last axis is k."""

    def __init__(self, given: Tensor, is_transposed: bool, scale: Tensor | None, block: tuple[int, int] | None) -> None:
        self._is_transposed, self._block = is_transposed and given.dim() > 1, block
        self._values = given.mT if self._is_transposed else torch.atleast_2d(given)
        self._scales: Any = 1
        if scale is not None:
            self._scales = _repeated(scale, block, self._values.shape) if block else scale.unsqueeze(-1)
        self.scaled: Tensor = self._values * self._scales
        # Where it is False, the values are in no product, and may be NaNs.
        self.is_used: Tensor | None = None

    def _where_used(self, products: Tensor) -> Tensor:
        return products if self.is_used is None else products.where(self.is_used, 0)

    def of_values(self, of_scaled: Tensor) -> Tensor:
        gradient = self._where_used(of_scaled * self._scales)
        return gradient.mT if self._is_transposed else gradient

    def of_scale(self, of_scaled: Tensor) -> Tensor:
        products = self._where_used(of_scaled * self._values)
        return _pooled(products, self._block) if self._block else products.sum_to_size(self._scales.shape)


class CompoundGradients:
    """As `_gradients._Gradients`."""

    def __init__(self, job: Any, tensors: dict[str, Tensor], gradient: Tensor) -> None:
        self._job, self._offsets, self._given = job, tensors.get("offsets"), gradient
        dtypes = [one.dtype for one in tensors.values() if one is not None and one.is_floating_point()]
        dtype = functools.reduce(torch.promote_types, [one for one in dtypes if one.itemsize > 1], gradient.dtype)
        if dtype == torch.float16 and (tensors.keys() & {"scale_a", "scale_b"} or job.keys.get("alpha", 1) != 1):
            # A scaled factor, or a product without alpha, may lie outside fp16's range.
            dtype, self._job = torch.float32, job.preferring_tf32()
        a, b = (tensors[role].to(dtype) for role in ("a", "b"))
        scale_a, scale_b = (tensors[role].to(dtype) if role in tensors else None for role in ("scale_a", "scale_b"))
        block = [int(side) for side in job.keys.get("block", ())]
        block_of_a = (1, block[1]) if block and scale_a is not None and scale_a.dim() > 1 else None
        self._factors = {
            "a": _Factor(a, bool(job.keys.get("trans_a")), scale_a, block_of_a),
            "b": _Factor(b, not job.keys.get("trans_b"), scale_b, (block[0], block[1]) if block else None),
        }
        if (ends := self._offsets) is not None:
            self._factors["a"].is_used = (torch.arange(gradient.shape[0], device=ends.device) < ends[-1])[:, None]
            self._factors["b"].is_used = (ends.diff(prepend=ends.new_zeros(1)) > 0)[:, None, None]
        gradient = gradient if b.dim() > 1 else gradient.unsqueeze(-1)
        self._gradient = (gradient if a.dim() > 1 else gradient.unsqueeze(-2)).to(dtype)

    def of(self, role: str, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        if role == "c":
            return of_addend(self._given, self._job.keys.get("beta", 1), shape, dtype)
        if role == "bias" and self._offsets is None:
            return sum_to_shape(self._gradient, shape, dtype)
        if role == "bias":
            ones = self._gradient.new_ones((self._gradient.shape[0], 1), dtype=wider(self._gradient.dtype, dtype))
            return self._over_rows(ones).squeeze(-1).sum_to_size(shape)
        name = role.removeprefix("scale_")
        factor, of_scaled = self._factors[name], self._of_scaled_a if name == "a" else self._of_scaled_b
        of_scaled = of_scaled.sum_to_size(factor.scaled.shape)
        return (factor.of_values(of_scaled) if role == name else factor.of_scale(of_scaled)).reshape(shape)

    @functools.cached_property
    def _of_scaled_a(self) -> Any:
        return self._job.related("gemm", self._gradient, self._factors["b"].scaled, offsets=self._offsets)

    @functools.cached_property
    def _of_scaled_b(self) -> Any:
        if self._offsets is None:
            return self._job.related("gemm", self._gradient.mT, self._factors["a"].scaled)
        return self._job.keys.get("alpha", 1) * self._over_rows(self._factors["a"].scaled)

    def _over_rows(self, right: Tensor) -> Tensor:
        # Autograd can follow the plain function, and a compiler only the operator.
        products = _group_products if torch.is_grad_enabled() else _group_products_operator
        assert self._offsets is not None
        return products(self._gradient.to(right.dtype), right, self._offsets)
