"""The operators that the pass puts into a graph, and how plain PyTorch computes them.

_operators.py puts fkq's kernels over the convolutions and products. The ones here run whatever fkq leaves.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._views import channels_to_first, channels_to_last

# By a job's name. Each takes a tensor, which it may overwrite, and the clip.
ACTIVATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "identity": lambda values, clip: values,
    "relu": lambda values, clip: values.relu_(),
    "relu6": lambda values, clip: torch.ops.aten.hardtanh_(values, 0, 6),
    "relux": lambda values, clip: torch.ops.aten.hardtanh_(values, 0, clip),
    "sigmoid": lambda values, clip: values.sigmoid_(),
    "tanh": lambda values, clip: values.tanh_(),
    "silu": lambda values, clip: torch.ops.aten.silu_(values),
    "gelu": lambda values, clip: torch.ops.aten.gelu_(values),
    "gelu_tanh": lambda values, clip: torch.ops.aten.gelu_(values, approximate="tanh"),
}

_library = torch.library.Library("fkq", "FRAGMENT")


def define(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """The tag makes Inductor keep each input's order of axes, and lets it pass a view with gaps as it is."""
    name = _library.define(schema, tags=(torch.Tag.needs_fixed_stride_order,))
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fkq::{name}", fake, lib=_library)
    return getattr(torch.ops.fkq, name).default


def empty(like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None) -> Tensor:
    """Dense, with the second axis last in memory if `channels_last`."""
    layout = channels_to_last(len(shape)) if channels_last else range(len(shape))
    return torch.empty_permuted(shape, tuple(layout), dtype=dtype or like.dtype, device=like.device)


def with_layout(values: Tensor, channels_last: bool) -> Tensor:
    """With the strides that `empty` gives, even on axes of size 1."""
    if not channels_last:
        return values.contiguous().view(-1).view(values.shape)
    rank = values.dim()
    return with_layout(values.permute(channels_to_last(rank)), False).permute(channels_to_first(rank))


def _finish(
    product: Tensor, scale: Tensor | None, addends: list[Tensor | None], activation: str, clip: float
) -> Tensor:
    if scale is not None:
        product.mul_(scale)
    for addend in addends:
        if addend is not None:
            product.add_(addend)
    return ACTIVATIONS[activation](product, clip)


def _conv(
    x: Tensor,
    w: Tensor,
    residual: Tensor | None,
    bias: Tensor | None,
    scale: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    activation: str,
    clip: float,
    channels_last: bool,
) -> Tensor:
    if x.dim() == 3 and channels_last:
        # PyTorch keeps the channels last only with two spatial axes or three.
        x, w = x.unsqueeze(2), w.unsqueeze(2)
        geometry = [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *output_padding]
        product = torch.convolution(x, w, None, *geometry, groups).squeeze(2)
    else:
        product = torch.convolution(x, w, None, stride, padding, dilation, transposed, output_padding, groups)
    shape = (-1, *[1] * (product.dim() - 2))
    scale, bias = (None if vector is None else vector.view(shape) for vector in (scale, bias))
    return _finish(with_layout(product, channels_last), scale, [residual, bias], activation, clip)


def _fake_conv(
    x: Tensor,
    w: Tensor,
    residual: Tensor | None,
    bias: Tensor | None,
    scale: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    activation: str,
    clip: float,
    channels_last: bool,
) -> Tensor:
    reaches = [gap * (taps - 1) + 1 for taps, gap in zip(w.shape[2:], dilation, strict=True)]
    axes = zip(x.shape[2:], reaches, stride, padding, output_padding, strict=True)
    if transposed:
        space = [(size - 1) * step + reach - 2 * cropped + extra for size, reach, step, cropped, extra in axes]
        return empty(x, (x.shape[0], groups * w.shape[1], *space), channels_last)
    space = [(size + 2 * zeros - reach) // step + 1 for size, reach, step, zeros, _ in axes]
    return empty(x, (x.shape[0], w.shape[0], *space), channels_last)


def _conv_gradient(dy: Tensor, x: Tensor, w: Tensor, *others: Any) -> Tensor:
    *geometry, wanted, channels_last = others
    mask = [wanted == 0, wanted == 1, False]
    return with_layout(torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, mask)[wanted], channels_last)


def _fake_conv_gradient(dy: Tensor, x: Tensor, w: Tensor, *others: Any) -> Tensor:
    *_, wanted, channels_last = others
    return empty(dy, (x, w)[wanted].shape, channels_last)


def _gemm(
    a: Tensor, b: Tensor, c: Tensor | None, bias: Tensor | None, scale: Tensor | None, activation: str, clip: float
) -> Tensor:
    if a.dim() == 3:
        return _finish(torch.bmm(a, b), scale, [c, bias], activation, clip)
    # One addend joins the product at no cost, and before it is rounded.
    joined, other = (c, None) if bias is None else (bias, c)
    if scale is not None or joined is None or joined.dtype != a.dtype:
        return _finish(torch.mm(a, b), scale, [c, bias], activation, clip)
    if a.is_cuda and c is None and activation in ("relu", "gelu_tanh"):
        return torch._addmm_activation(joined, a, b, use_gelu=activation == "gelu_tanh")
    return _finish(torch.addmm(joined, a, b), None, [other], activation, clip)


def _fake_gemm(a: Tensor, b: Tensor, *epilogue: Any) -> Tensor:
    return a.new_empty((*a.shape[:-1], b.shape[-1]))


def _grouped_gemm(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    return with_layout(torch._grouped_mm(a, b, offsets), False)


def _gated_gemm(
    a: Tensor, b: Tensor, offsets: Tensor | None, bias: Tensor | None, activation: str, clip: float
) -> Tensor:
    product = _gemm(a, b, None, bias, None, "identity", 0) if offsets is None else torch._grouped_mm(a, b, offsets)
    gate, gated = product.chunk(2, -1)
    return with_layout(ACTIVATIONS[activation](gate, clip) * gated, False)


def _fake_gated_gemm(a: Tensor, b: Tensor, *others: Any) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[-1] // 2))


def _norm_factors(
    means: list[Tensor],
    variances: list[Tensor],
    weights: list[Tensor],
    biases: list[Tensor],
    input_biases: list[Tensor],
    eps: float,
    dtype: torch.dtype,
) -> Tensor:
    """The scales of all these batch norms, and then their shifts, in a number of launches that hardly grows.

    Each of the last three lists may be empty. `input_biases` are added to the norms' inputs.
    """
    lists = (variances, means, weights, biases, input_biases)
    table = torch.cat([vector for vectors in lists for vector in vectors])
    table = table.to(torch.promote_types(table.dtype, torch.float32)).view(sum(map(bool, lists)), -1)
    rows = iter(table)
    scale, shift = next(rows).add_(eps).rsqrt_(), next(rows)
    if weights:
        scale.mul_(next(rows))
    bias = next(rows) if biases else torch.zeros_like(shift)
    if input_biases:
        shift.sub_(next(rows))
    torch.addcmul(bias, shift, scale, value=-1, out=shift)
    return table[:2].view(-1).to(dtype)


def _fake_norm_factors(means: list[Tensor], *others: Any) -> Tensor:
    return means[0].new_empty(2 * sum(mean.shape[0] for mean in means), dtype=others[-1])


# As in `aten::convolution`, with a value for each spatial axis in each list.
_GEOMETRY = "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups"
# activation(scale * conv(x, w) + residual + bias). The axes are batch, channels and space, in any layout.
conv = define(
    f"conv(Tensor x, Tensor w, Tensor? residual, Tensor? bias, Tensor? scale, {_GEOMETRY}, "
    "str activation, float clip, bool channels_last) -> Tensor",
    _conv,
    _fake_conv,
)
# The gradient of conv(x, w): for x if `wanted` is 0, and for w if it is 1.
conv_gradient = define(
    f"conv_gradient(Tensor dy, Tensor x, Tensor w, {_GEOMETRY}, int wanted, bool channels_last) -> Tensor",
    _conv_gradient,
    _fake_conv_gradient,
)
# activation(scale * (a @ b) + c + bias). The factors both have rank 2, or both rank 3.
gemm = define(
    "gemm(Tensor a, Tensor b, Tensor? c, Tensor? bias, Tensor? scale, str activation, float clip) -> Tensor",
    _gemm,
    _fake_gemm,
)
# `_grouped_mm` with groups of a's rows.
grouped_gemm = define("grouped_gemm(Tensor a, Tensor b, Tensor offsets) -> Tensor", _grouped_gemm, _fake_gemm)
# The activation of the first half of the columns of a @ b + bias, times the second half. With offsets, which go with
# no bias, the product is `_grouped_mm`'s.
gated_gemm = define(
    "gated_gemm(Tensor a, Tensor b, Tensor? offsets, Tensor? bias, str activation, float clip) -> Tensor",
    _gated_gemm,
    _fake_gated_gemm,
)
norm_factors = define(
    "norm_factors(Tensor[] means, Tensor[] variances, Tensor[] weights, Tensor[] biases, Tensor[] input_biases, "
    "float eps, ScalarType dtype) -> Tensor",
    _norm_factors,
    _fake_norm_factors,
)
