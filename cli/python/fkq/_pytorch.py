"""PyTorch's tensors. DLPack would serve, but costs more than a small launch does."""

import contextvars
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.autograd import forward_ad

from ._errors import Error, refusal
from ._framework import Framework
from ._jobs import job_dtype
from ._tables import dtypes
from ._views import View

_TORCH_DTYPES = {name: getattr(torch, row.array_name) for name, row in dtypes().items()} | {"bytes": torch.uint8}
_KEPT_WORKSPACE_BYTES = 4 << 20
_is_grad_enabled = torch.is_grad_enabled
_is_jit_tracing = torch._C._is_tracing
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_function_mode = torch._C._is_torch_function_mode_enabled
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream)
# Inductor warms a CUDA graph up inside the graph's pool, where nothing may stay allocated.
in_compiled_code = contextvars.ContextVar("in_compiled_code", default=False)


def needs_gradient(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor) and tensor.requires_grad and _is_grad_enabled()


def refuse_gradient_of_out(tensor: Any) -> None:
    if needs_gradient(tensor):
        raise refusal("out needs a gradient, which writing to it would lose: use torch.no_grad(), or detach it")


def is_recording() -> bool:
    """Whether PyTorch is making a trace, from which a launch of fkq's would be missing."""
    if _count_dispatch_modes() and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY):
        return True
    if _has_function_mode() and torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch):
        return True
    return bool(_is_jit_tracing())


def _is_transformed(tensor: Any) -> bool:
    """By `torch.func`, or by autograd's own batching of gradients."""
    functorch = torch._C._functorch
    return bool(functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(tensor))


def has_derivative(tensor: Any) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


class PyTorch(Framework):
    name = "PyTorch"
    graphs_own_memory = True

    def __init__(self) -> None:
        self._workspaces: dict[tuple[int, int], Any] = {}

    def owns(self, tensor: object) -> bool:
        return isinstance(tensor, torch.Tensor)

    def device(self, tensor: Any) -> str:
        if tensor.device.type not in ("cpu", "cuda"):
            raise Error("unsupported", f"the tensors are on {tensor.device}, but fkq runs on cpu and cuda")
        return str(tensor.device)

    def view(self, role: str, tensor: Any) -> View:
        if role == "out":
            refuse_gradient_of_out(tensor)
        if is_recording() or has_derivative(tensor):
            raise refusal(f"{role} is being traced or has a forward derivative, and PyTorch cannot see what fkq does")
        is_wrapper = type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH or _is_transformed(tensor)
        if is_wrapper or tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
            kinds = "sparse, nested, lazily negated, or wrapped by a subclass or torch.func"
            raise refusal(f"{role} is not plain values in memory: it is {kinds}")
        return View(job_dtype(role, tensor.dtype), tuple(tensor.shape), tensor.stride(), tensor.data_ptr())

    def signature(self, tensor: Any) -> tuple[Hashable, int]:
        address = tensor.data_ptr()
        is_unusual = (
            (tensor.requires_grad and _is_grad_enabled())
            or tensor.is_neg()
            or type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH
            or (forward_ad._current_level >= 0 and has_derivative(tensor))
        )
        placement = address & 15 if address else None
        return (tensor.shape, tensor.stride(), tensor.dtype, tensor.device, placement, is_unusual), address

    address = staticmethod(torch.Tensor.data_ptr)
    is_recording = staticmethod(is_recording)

    def differentiator(self, tensors: list[Any]) -> Callable[..., Any] | None:
        if not any(map(needs_gradient, tensors)):
            return None
        from .torch._gradients import differentiate

        return differentiate

    def copy(self, tensor: Any) -> Any:
        return tensor.clone(memory_format=torch.contiguous_format)

    def empty(self, like: Any, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return like.new_empty_strided(shape, strides, dtype=_TORCH_DTYPES[dtype])

    def allocator(
        self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], device: str
    ) -> Callable[[Any], Any]:
        """Inductor's way takes half the time, but knows only the current device."""
        kind, torch_dtype = device.partition(":")[0], _TORCH_DTYPES[dtype]
        quick = getattr(torch._C._dynamo.guards, f"_empty_strided_{kind}", None)
        if quick and (kind == "cpu" or torch.cuda.device_count() == 1):
            return lambda like: quick(shape, strides, torch_dtype)
        return lambda like: like.new_empty_strided(shape, strides, dtype=torch_dtype)

    def workspace(self, like: Any, size: int, stream: int) -> Any:
        """Launches on a stream follow each other, so the small ones share one. A graph may be replayed on any."""
        place = (like.get_device(), stream)
        if size > _KEPT_WORKSPACE_BYTES or place[0] < 0 or (stream and self.is_capturing(like)):
            return super().workspace(like, size, stream)
        if place not in self._workspaces:
            if in_compiled_code.get():
                return super().workspace(like, size, stream)
            self._workspaces.setdefault(place, super().workspace(like, _KEPT_WORKSPACE_BYTES, stream))
        return self._workspaces[place]

    def mark_written(self, tensor: Any) -> None:
        torch.autograd.graph.increment_version(tensor)

    def stream(self, tensor: Any) -> int:
        index = tensor.get_device()
        return _raw_stream(index) if index >= 0 else 0

    def is_capturing(self, tensor: Any) -> bool:
        return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())


PYTORCH = PyTorch()
