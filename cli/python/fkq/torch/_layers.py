"""Linear and Conv layers that take in what follows them, and run through fkq where that has been settled."""

import copy
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._errors import refusal
from .._framework import views_of
from .._jobs import Json
from .._launching import Call
from .._pytorch import PYTORCH, has_derivative, is_recording, refuse_gradient
from .._tables import operations
from .._views import Spelling, channels_to_first, channels_to_last, spell

# Each may overwrite its argument.
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "relu6": lambda y: functional.relu6(y, inplace=True),
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "silu": lambda y: functional.silu(y, inplace=True),
    "gelu": functional.gelu,
    "gelu_tanh": lambda y: functional.gelu(y, approximate="tanh"),
}
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_has_autocast = torch._C._is_any_autocast_enabled

# While set, it is shown each call that fkq could run, before the layer runs it.
visitor: ContextVar[Callable[["Layer", Tensor, Tensor | None], None] | None] = ContextVar("visitor", default=None)


def with_channels_last(tensor: Tensor) -> Tensor:
    """As memory_format does, but for any rank."""
    stored = tensor.permute(channels_to_last(tensor.dim())).contiguous()
    return stored.view(-1).view(stored.shape).permute(channels_to_first(tensor.dim()))


def _allows_tf32(operation: str) -> bool:
    backend = torch.backends.cudnn if operation == "conv" else torch.backends.cuda.matmul
    precision = getattr(getattr(backend, "conv", None) if operation == "conv" else backend, "fp32_precision", None)
    return bool(backend.allow_tf32 if precision is None else precision == "tf32")


@dataclass
class Binding:
    """A plan for one signature of a layer's tensors, with the weights prepared for it."""

    call: Call
    prepared: Tensor
    # These are held so that no other weights can come to have their identities or their addresses.
    weight: Tensor
    bias: Tensor | None
    memory: list[Tensor]

    def run(self, x: Tensor, residual: Tensor | None, addresses: list[int], only_prepare: bool = False) -> Tensor:
        tensors = [x, self.weight, residual, self.bias, None, None]
        return self.call.run(tensors, addresses, None, None, self.prepared.data_ptr(), only_prepare)


class Layer(nn.Module):
    """activation(layer(x) + residual). It comes before the PyTorch class in the bases, so it remains one of those."""

    operation: str
    activation: Json
    # Whether the output has its channels last even if the input has not.
    channels_last: bool
    # The input's rank, where a folded batch norm would mean something else at another.
    only_rank: int | None
    # None where PyTorch was faster.
    bindings: dict[Hashable, Binding | None]

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if (visit := visitor.get()) and self._is_plain(input, residual) and self._fits(input, residual):
            visit(self, input, residual)
        signature, addresses = self.signature(input, residual)
        if binding := self.bindings.get(signature):
            return binding.run(input, residual, addresses)
        refuse_gradient("the input", input)
        y = self.run_pytorch(input, residual)
        # Whoever runs this layer, the next one must meet the same problem.
        return with_channels_last(y) if self.channels_last and self._is_plain(input, residual) else y

    def run_pytorch(self, x: Tensor, residual: Tensor | None) -> Tensor:
        if self.only_rank not in (None, x.dim()):
            raise refusal(f"a batch norm was folded for inputs with {self.only_rank} axes, but this has {x.dim()}")
        y = super().forward(x)
        if residual is not None:
            y = y + residual
        if "clip" in self.activation:
            return y.clamp_(0, self.activation["clip"])
        return _ACTIVATIONS[self.activation["activation"]](y) if self.activation else y

    def signature(self, x: Tensor, residual: Tensor | None) -> tuple[Hashable, list[int]]:
        """All that can change between calls, and the tensors' addresses by role. Only plain calls get bindings.

        Weights that have changed or moved match none, so nothing stale is used.
        """
        if type(x) is not Tensor or is_recording() or (_has_autocast() and torch.is_autocast_enabled(x.device.type)):
            return None, []
        if residual is not None and type(residual) is not Tensor:
            return None, []
        try:
            # As attributes they would cost a microsecond each.
            weight, bias = self._parameters["weight"], self._parameters["bias"]
            of_x, x_at = PYTORCH.signature(x)
            of_residual, residual_at = (None, 0) if residual is None else PYTORCH.signature(residual)
            of_bias, bias_at = (None, 0) if bias is None else ((id(bias), bias._version), bias.data_ptr())
            of_weight, weight_at = (id(weight), weight._version), weight.data_ptr()
        except (KeyError, RuntimeError):
            # A tensor has no plain memory, or nothing would tell that a weight has changed.
            return None, []
        if (weight.requires_grad or (bias is not None and bias.requires_grad)) and torch.is_grad_enabled():
            return None, []
        signature = (of_x, of_residual, of_weight, weight_at, of_bias, bias_at)
        return signature, [x_at, weight_at, residual_at, bias_at, 0, 0]

    def describe(self, x: Tensor, residual: Tensor | None) -> tuple[str, Spelling]:
        """The device and the job of a call."""
        roles = list(operations()[self.operation]["inputs"])
        given = zip(roles, (x, self.weight, residual, self.bias), strict=False)
        device, views = views_of(PYTORCH, {role: tensor for role, tensor in given if tensor is not None})
        views[roles[1]] = replace(views[roles[1]], is_constant=True)
        keys = self._keys() | self.activation
        if x.is_cuda and x.dtype == torch.float32 and _allows_tf32(self.operation):
            keys["allow_tf32"] = True
        if torch.are_deterministic_algorithms_enabled():
            keys["deterministic"] = True
        # The model may count on the layout that PyTorch would give.
        is_last = self.channels_last or PYTORCH.view("out", super().forward(x)).has_channels_last()
        return device, spell(self.operation, views, keys, is_last)

    def bind(self, call: Call, x: Tensor, residual: Tensor | None) -> Binding:
        size = call.plan.prepared_bytes
        prepared = torch.empty(size and size + 255, dtype=torch.uint8, device=x.device)
        memory = [one.detach() for one in (self.weight, self.bias) if one is not None]
        binding = Binding(call, prepared, self.weight, self.bias, memory)
        binding.run(x, residual, self.signature(x, residual)[1], only_prepare=True)
        return binding

    def extra_repr(self) -> str:
        return ", ".join([super().extra_repr(), *(f"{key}={value}" for key, value in self.activation.items())])

    def __getstate__(self) -> Json:
        return dict(self.__dict__, bindings={})

    def _is_plain(self, x: Tensor, residual: Tensor | None) -> bool:
        """Whether a job would do just what PyTorch does, without promoting."""
        weight = self.weight
        if self.signature(x, residual)[0] is None or has_derivative(x):
            return False
        if x.dtype not in _DTYPES or x.dtype != weight.dtype or x.device != weight.device:
            return False
        if (self.operation == "conv" and x.dim() != weight.dim()) or self.only_rank not in (None, x.dim()):
            return False
        return residual is None or residual.dtype == x.dtype

    def _fits(self, x: Tensor, residual: Tensor | None) -> bool:
        """A job does not broadcast its residual, nor its output to one."""
        return residual is None or residual.shape == super().forward(x).shape

    def _keys(self) -> Json:
        if self.operation == "gemm":
            return {"trans_b": True}
        keys = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        usual = {"stride": {1}, "padding": {0}, "dilation": {1}}
        keys = {key: value for key, value in keys.items() if set(value) != usual[key]}
        keys = {key: value if isinstance(value, str) else list(value) for key, value in keys.items()}
        return keys | ({"groups": self.groups} if self.groups > 1 else {})


class FkqLinear(Layer, nn.Linear):
    operation = "gemm"


class FkqConv1d(Layer, nn.Conv1d):
    operation = "conv"


class FkqConv2d(Layer, nn.Conv2d):
    operation = "conv"


class FkqConv3d(Layer, nn.Conv3d):
    operation = "conv"


_LAYERS: dict[type, type[Layer]] = {
    nn.Linear: FkqLinear,
    nn.Conv1d: FkqConv1d,
    nn.Conv2d: FkqConv2d,
    nn.Conv3d: FkqConv3d,
}


def is_replaceable(module: nn.Module) -> bool:
    """A subclass may compute anything, and a hook before the call may set the weights."""
    has_zeros = getattr(module, "padding_mode", "zeros") == "zeros"
    return type(module) in _LAYERS and has_zeros and not module._forward_pre_hooks and "forward" not in vars(module)


def convert(module: nn.Module) -> Layer:
    """In place."""
    module.__class__ = _LAYERS[type(module)]
    module.activation, module.channels_last, module.only_rank, module.bindings = {}, False, None, {}
    layer: Layer = module
    return layer


def fused(module: nn.Module, norm: Any, rank: int, activation: Json, channels_last: bool) -> Layer:
    """A layer for one place in a graph. `module` may have others, and stays as it is."""
    layer = convert(copy.copy(module))
    layer._parameters = dict(module._parameters)
    weight, bias = module.weight, module.bias
    if norm is not None:
        scale = (norm.running_var.double() + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight.double())
        shift = ((0 if bias is None else bias.double()) - norm.running_mean.double()) * scale
        bias = (shift if norm.bias is None else shift + norm.bias.double()).to(weight.dtype)
        weight = (weight.double() * scale.view(-1, *[1] * (weight.dim() - 1))).to(weight.dtype)
        layer.only_rank = rank
    layer.activation, layer.channels_last = activation, channels_last and layer.operation == "conv"
    if layer.channels_last:
        weight = with_channels_last(weight)
    layer.weight = nn.Parameter(weight, requires_grad=False)
    layer.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
    return layer
