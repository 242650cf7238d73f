"""Makes the package's operations differentiable for PyTorch.

Each product is linear in either factor, so its gradients are again such products, and can be differentiated in turn.
"""

import abc
import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import refusal
from .._jobs import Json, channel_axis, is_channels_last, per_axis, to_line
from .._tables import activation_names, dtype_names, operations
from ._broadcasts import of_addend, sum_to_shape
from ._compound_gradients import CompoundGradients
from ._fused import ACTIVATIONS

# Takes the operation, the two factors and the keys, and knows nothing of gradients.
Runner = Callable[[str, Tensor, Tensor, Mapping[str, Any]], Any]

_GEOMETRY = ("layout", "w_layout", "stride", "dilation", "padding", "groups")
# The keys of a call that hold for its gradients too.
_INHERITED = (*_GEOMETRY, "alpha", "tune", "allow_tf32", "deterministic", "workspace_limit")
_SCALES = ("scale", "scale_a", "scale_b")
# Of a convolution's x, w and y: which two each pass takes, and which it makes.
_PASSES = {"conv": "xwy", "conv_backward_data": "ywx", "conv_backward_weight": "xyw", "conv_transpose": "ywx"}
_MAKERS = {"y": "conv", "x": "conv_backward_data", "w": "conv_backward_weight"}


def _is_differentiable(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() > 1


def differentiate(run: Runner, operation: str, first: Tensor, second: Tensor, given: Mapping[str, Any]) -> Any:
    """A call that autograd records. Its activation is a step of its own, since the gradient needs what enters it."""
    keys = {key: value for key, value in given.items() if value is not None}
    roles = list(operations()[operation]["inputs"])
    tensors = {roles[0]: first, roles[1]: second} | {role: keys.pop(role) for role in roles[2:] if role in keys}
    if "out" in keys:
        raise refusal("a tensor needs a gradient, so the call cannot have an out: use torch.no_grad(), or detach it")
    # The job gets NumPy's values as plain ones, so they must mean the same here.
    keys |= json.loads(to_line({key: keys[key] for key in ("gate", "block", "split") if key in keys}))
    activate = _take_activation(keys)
    if keys.get("gate") is True:
        return _gated(_Job(run, operation, tuple(tensors), keys), list(tensors.values()), activate)
    parts = _Product.apply(_Job(run, operation, tuple(tensors), keys), *tensors.values())
    return list(map(activate, parts)) if "split" in keys else activate(parts[0])


def _gives_fp16(factors: list[Tensor], keys: Json) -> bool:
    if "out_dtype" not in keys:
        return any(factor.dtype == torch.float16 for factor in factors)
    name = str(getattr(keys["out_dtype"], "__name__", keys["out_dtype"]))
    return dtype_names().get(name.lower().removeprefix("torch.")) == "fp16"


def _gated(job: "_Job", tensors: list[Tensor], activate: Callable[[Tensor], Tensor]) -> Any:
    """The gate is a step of its own too. In fp16 a half might overflow, although the output does not."""
    sizes, is_fp16 = job.keys.pop("split", None), _gives_fp16(tensors[:2], job.keys)
    job.keys.update({"gate": False} | ({"out_dtype": "fp32"} if is_fp16 else {}))
    [product] = _Product.apply(job, *tensors)
    columns = product.shape[-1] if tensors[1].dim() > 1 else 1
    if columns % 2:
        raise refusal(f"gate needs two equal halves of the columns, but b has n = {columns}")
    whole = activate(product[..., : columns // 2].clone()) * product[..., columns // 2 :]
    whole = whole.half() if is_fp16 else whole
    if sizes is None:
        return whole
    if not isinstance(sizes, list) or sum(sizes) != columns // 2 or min(sizes, default=-1) < 0:
        raise refusal(f"split is {sizes}, but must be a list of sizes that add up to {columns // 2}")
    return [part.clone() for part in whole.split(list(map(int, sizes)), -1)]


def _take_activation(keys: Json) -> Callable[[Tensor], Tensor]:
    """Keys that do not make a valid one stay, for the job to be refused."""
    name = activation_names().get(str(keys.get("activation", "identity")).lower().replace("-", "_"))
    clip = keys.get("clip")
    if name is None or (name == "relux") != (clip is not None) or (clip or 0) < 0:
        return lambda values: values
    keys.pop("activation", None)
    keys.pop("clip", None)
    return lambda values: ACTIVATIONS[name](values, float(clip or 0))


@dataclass(frozen=True)
class _Job:
    run: Runner
    operation: str
    # Those of its tensors, the factors first.
    roles: tuple[str, ...]
    keys: Json

    def preferring_tf32(self) -> "_Job":
        """For fp16 factors that are widened: TF32 has their precision, and fp32's range."""
        return replace(self, keys={"allow_tf32": True} | self.keys)

    def related(self, operation: str, first: Tensor, second: Tensor, **keys: Any) -> Any:
        """Another product, with this one's geometry, alpha and options."""
        keys = {key: self.keys[key] for key in _INHERITED if key in self.keys} | keys
        if torch.is_grad_enabled():
            return differentiate(self.run, operation, first, second, keys)
        return self.run(operation, first, second, keys)


class _Product(torch.autograd.Function):
    """A job without an activation."""

    @staticmethod
    def forward(ctx: Any, job: _Job, *tensors: Tensor) -> tuple[Tensor, ...]:
        others = dict(zip(job.roles[2:], tensors[2:], strict=True))
        result = job.run(job.operation, tensors[0], tensors[1], job.keys | others)
        # Autograd would forbid writing to a result that is a view.
        parts = tuple(part.detach() for part in (result if isinstance(result, list) else [result]))
        if not _is_differentiable(parts[0]):
            raise refusal(f"a tensor needs a gradient, which a result of type {parts[0].dtype} cannot pass on")
        # An addend is known by its shape alone, so that the caller may go on writing to it.
        multiplied = [role in (*_SCALES, "offsets", *job.roles[:2]) for role in job.roles]
        ctx.save_for_backward(
            *(tensor if is_kept else None for tensor, is_kept in zip(tensors, multiplied, strict=True))
        )
        ctx.job, ctx.shapes = job, [tensor.shape for tensor in tensors]
        ctx.dtypes = [tensor.dtype for tensor in tensors]
        return parts

    @staticmethod
    def backward(ctx: Any, *parts: Tensor) -> tuple[Tensor | None, ...]:
        job = ctx.job
        whole = torch.cat(parts, channel_axis(job.operation, job.keys)) if len(parts) > 1 else parts[0]
        kind: Any = _GemmGradients if job.operation == "gemm" else _ConvGradients
        if "offsets" in job.roles or "block" in job.keys:
            kind = CompoundGradients
        gradients = kind(job, dict(zip(job.roles, ctx.saved_tensors, strict=True)), whole)
        inputs = zip(job.roles, ctx.shapes, ctx.dtypes, ctx.needs_input_grad[1:], strict=True)
        return None, *(gradients.of(role, shape, dtype) if wanted else None for role, shape, dtype, wanted in inputs)


class _Gradients(abc.ABC):
    """Those of a job's inputs, given that of its output."""

    def __init__(self, job: _Job, tensors: dict[str, Tensor], gradient: Tensor) -> None:
        self.job, self.given, self.gradient = job, gradient, gradient
        factors = [tensors[role] for role in job.roles[:2]]
        dtypes = [factor.dtype for factor in factors if _is_differentiable(factor)] or [gradient.dtype]
        self.dtype = functools.reduce(torch.promote_types, dtypes)
        self.scales = {role: tensors[role] for role in _SCALES if role in tensors}
        if self.dtype == torch.float16 and (self.scales or gradient.dtype != self.dtype):
            # The product's gradient may lie outside fp16's range even if the factors' do not.
            self.dtype, self.job = torch.float32, job.preferring_tf32()
        self.factors = [factor.to(self.dtype) for factor in factors]

    def of(self, role: str, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        if role in self.job.roles[:2]:
            return self.of_factor(self.job.roles.index(role), self._of_product).reshape(shape)
        if role in self.scales:
            # The product may be far larger before it is scaled.
            product = self.product(out_dtype="fp64" if self.dtype == torch.float64 else "fp32")
            return self._summed(self._scaled(self.gradient * product, role), role, shape, dtype)
        if role == "bias":
            return self._summed(self.gradient, role, shape, dtype)
        return of_addend(self.given, self.job.keys.get("beta", 1), shape, dtype)

    @functools.cached_property
    def _of_product(self) -> Tensor:
        wide = self.gradient.to(torch.promote_types(self.gradient.dtype, self.dtype))
        return self._scaled(wide).to(self.dtype)

    def _scaled(self, values: Tensor, omitted: str = "") -> Tensor:
        for role, scale in self.scales.items():
            if role != omitted:
                values = values * scale.reshape(self.spread(role, scale.numel()))
        return values

    def _summed(self, values: Tensor, role: str, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return sum_to_shape(values, self.spread(role, shape.numel()), dtype).reshape(shape)

    @abc.abstractmethod
    def spread(self, role: str, length: int) -> list[int]:
        """The shape in which a bias or a scale broadcasts over `gradient`."""

    @abc.abstractmethod
    def product(self, **keys: Any) -> Any:
        """With alpha, and in the shape of `gradient`."""

    @abc.abstractmethod
    def of_factor(self, place: int, of_product: Tensor) -> Any: ...


class _GemmGradients(_Gradients):
    """It sees vectors as matrices, and the factors as they are multiplied."""

    def __init__(self, job: _Job, tensors: dict[str, Tensor], gradient: Tensor) -> None:
        super().__init__(job, tensors, gradient)
        self._transposed = [
            factor.dim() > 1 and job.keys.get(key)
            for factor, key in zip(self.factors, ("trans_a", "trans_b"), strict=True)
        ]
        a, b = (factor.mT if swaps else factor for factor, swaps in zip(self.factors, self._transposed, strict=True))
        if b.dim() == 1:
            b, self.gradient = b.unsqueeze(-1), self.gradient.unsqueeze(-1)
        if a.dim() == 1:
            a, self.gradient = a.unsqueeze(-2), self.gradient.unsqueeze(-2)
        self.factors = [a, b]

    def spread(self, role: str, length: int) -> list[int]:
        return [length, 1] if role == "scale_a" else [length]

    def product(self, **keys: Any) -> Any:
        return self.job.related("gemm", *self.factors, **keys)

    def of_factor(self, place: int, of_product: Tensor) -> Any:
        (a, b), factor = self.factors, self.factors[place]
        if place == 0:
            left, right = of_product, b.mT
        elif b.dim() == 2:
            # One product over the rows of all batches spares a sum over them.
            left, right = a.flatten(0, -2).mT, of_product.flatten(0, -2)
        else:
            left, right = a.mT, of_product
        # Autograd would copy a gradient that does not lie as its tensor does.
        if factor.stride(-2) == 1 and factor.stride(-1) != 1:
            gradient = self.job.related("gemm", right.mT, left.mT).mT
        else:
            gradient = self.job.related("gemm", left, right)
        gradient = gradient.sum_to_size(factor.shape)
        return gradient.mT if self._transposed[place] else gradient


class _ConvGradients(_Gradients):
    def spread(self, role: str, length: int) -> list[int]:
        return [length] if is_channels_last(self.job.keys.get("layout")) else [length] + [1] * (self.gradient.dim() - 2)

    def product(self, **keys: Any) -> Any:
        if "output_padding" in self.job.keys:
            keys["output_padding"] = self.job.keys["output_padding"]
        return self.job.related(self.job.operation, *self.factors, **keys)

    def of_factor(self, place: int, of_product: Tensor) -> Any:
        names = _PASSES[self.job.operation]
        tensors = dict(zip(names, (*self.factors, of_product), strict=True))
        wanted, surplus = names[place], self._surplus_windows()
        if any(surplus) and wanted == "w":
            tensors["y"] = functional.pad(tensors["y"], surplus)
        maker = _MAKERS[wanted]
        shape = {} if wanted == "y" else {f"{wanted}_shape": list(tensors[wanted].shape)}
        gradient = self.job.related(maker, *(tensors[name] for name in _PASSES[maker][:2]), **shape)
        return functional.pad(gradient, [-cells for cells in surplus]) if any(surplus) and wanted == "y" else gradient

    def _surplus_windows(self) -> list[int]:
        """An `output_padding` of whole strides gives x more windows than y has places. As `pad` takes them."""
        keys, axes = self.job.keys, self.gradient.dim() - 2
        pairs = zip(per_axis(keys.get("output_padding", 0), axes), per_axis(keys.get("stride", 1), axes), strict=True)
        windows = [extra // step for extra, step in pairs] + [0] * is_channels_last(keys.get("layout"))
        return [cells for count in reversed(windows) for cells in (0, int(count))]
