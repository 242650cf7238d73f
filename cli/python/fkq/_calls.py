"""The operations, call and tune, which send each job to where its tensors are."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _dlpack, _local
from ._client import default_client
from ._errors import refusal
from ._framework import Framework
from ._jobs import SHAPE_KEYS, ConvKeys, GemmKeys, Json, Operation, PassKeys, TransposeKeys, given_keys, operation_name
from ._library import build_plan

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Frameworks(dict[type, Framework | None]):
    """By a tensor's type. None stands for the daemon."""

    def __missing__(self, kind: type) -> Framework | None:
        framework: Framework | None = None
        if "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor):
            from ._pytorch import PYTORCH

            framework = PYTORCH
        elif hasattr(kind, "__dlpack__") and not issubclass(kind, np.ndarray):
            framework = _dlpack.framework_for(kind)
        self[kind] = framework
        return framework


_frameworks = _Frameworks()


def _is_being_compiled(first: Any) -> bool:
    """Whether Dynamo is tracing a call on PyTorch's tensors."""
    torch: Any = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling() and isinstance(first, torch.Tensor)


def _compile(operation: Any, first: Any, second: Any, keys: Any) -> Any:
    from .torch._explicit import call

    return call(operation, first, second, keys)


def gemm(a: Any, b: Any, **keys: Unpack[GemmKeys]) -> Any:
    """activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias), as a tensor of the same kind as `a`."""
    if _is_being_compiled(a):
        return _compile("gemm", a, b, keys)
    if framework := _frameworks[type(a)]:
        return _local.run(framework, "gemm", a, b, keys)
    return default_client.gemm(a, b, **keys)


def conv(x: Any, w: Any, **keys: Unpack[ConvKeys]) -> Any:
    """activation(alpha * scale * conv(x, w) + residual + bias), as a tensor of the same kind as `x`."""
    if _is_being_compiled(x):
        return _compile("conv", x, w, keys)
    if framework := _frameworks[type(x)]:
        return _local.run(framework, "conv", x, w, keys)
    return default_client.conv(x, w, **keys)


def conv_transpose(x: Any, w: Any, **keys: Unpack[TransposeKeys]) -> Any:
    """activation(alpha * scale * transposed(x, w) + residual + bias), with w as PyTorch's `conv_transpose2d` has it."""
    return call("conv_transpose", x, w, **keys)


def conv_backward_data(dy: Any, w: Any, x_shape: Sequence[int], **keys: Unpack[PassKeys]) -> Any:
    """alpha * dx + residual, where dy is the gradient of `conv(x, w, **keys)` and dx that of x."""
    return call("conv_backward_data", dy, w, x_shape=x_shape, **keys)


def conv_backward_weight(x: Any, dy: Any, w_shape: Sequence[int], **keys: Unpack[PassKeys]) -> Any:
    """alpha * dw + residual, where dy is the gradient of `conv(x, w, **keys)` and dw that of w."""
    return call("conv_backward_weight", x, dy, w_shape=w_shape, **keys)


def call(operation: Operation, first: Any, second: Any, /, **keys: Any) -> Any:
    """Any operation, by its name: `call("gemm", a, b, ...)`."""
    if _is_being_compiled(first):
        return _compile(getattr(operation, "__name__", operation), first, second, keys)
    if framework := _frameworks[type(first)]:
        return _local.run(framework, operation_name(operation), first, second, keys)
    return default_client.call(operation, first, second, **keys)


def _usual_device() -> str:
    count = ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "cpu"
    return "cuda:0" if not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count)) and count else "cpu"


def tune(job: Operation | Mapping[str, Any], /, *factors: Any, **keys: Any) -> Json:
    """Searches a problem where it would run and stores the choice, unless one is stored. Returns what was chosen.

    `tune("gemm", a, b, ...)` takes the arguments of the call that is to gain. A dict, whose tensors are shapes, is
    searched in this process, on its `device` or else on the first GPU. `tune="exhaustive"` searches deeper.
    """
    if isinstance(job, Mapping):
        if factors:
            raise refusal("a job that is a dict holds its tensors itself")
        whole = given_keys(job) | {"tune": "now"} | given_keys(keys)
        device = str(whole.pop("device", None) or _usual_device())
    else:
        operation, keys = operation_name(job), {"tune": "now"} | given_keys(keys)
        if len(factors) == 3 and operation in SHAPE_KEYS and SHAPE_KEYS[operation] not in keys:
            keys[SHAPE_KEYS[operation]] = factors[-1]
            factors = factors[:-1]
        if len(factors) != 2:
            raise refusal(f"tune needs the two factors of the {operation}, but has {len(factors)}")
        framework = _frameworks[type(factors[0])]
        if not framework:
            return default_client.run(operation, *factors, **keys)
        device, spelling = _local.describe(framework, operation, factors[0], factors[1], keys)
        whole = spelling.job
    description = build_plan(device, whole).description
    _local.forget_calls()
    return description
