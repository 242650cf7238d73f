"""The tensors of CuPy, JAX, and any other library that has DLPack and the array API."""

import ctypes
import dataclasses
import functools
import math
import sys
from collections.abc import Hashable
from typing import Any

from ._errors import Error, refusal
from ._framework import Framework
from ._tables import dtype_names, dtypes
from ._views import FULL_ALIGNMENT, View, dense_strides

_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13
# DLPack's name for the default stream, which it does not let 0 stand for.
_LEGACY_STREAM = 1


class _Tensor(ctypes.Structure):
    """DLTensor, with which a capsule's contents begin."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _drive(function: str, *arguments: Any) -> None:
    if status := getattr(_driver(), function)(*arguments):
        raise Error("device_fault", f"{function} failed with CUDA error {status}")


@functools.cache
def _primary_context(index: int) -> ctypes.c_void_p:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _drive("cuDeviceGet", ctypes.byref(device), index)
    _drive("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


class ArrayApi(Framework):
    """It tells of no stream, so jobs take the default one and are waited for."""

    is_writable = False
    needs_settling = True

    def __init__(self, kind: type) -> None:
        self.name = kind.__module__.partition(".")[0]

    def owns(self, tensor: object) -> bool:
        return hasattr(tensor, "__dlpack__") and type(tensor).__module__.partition(".")[0] == self.name

    def device(self, tensor: Any) -> str:
        kind, index = tensor.__dlpack_device__()
        if kind not in (_CPU, _CUDA, _CUDA_MANAGED):
            raise Error("unsupported", f"the tensors are on DLPack's device type {kind}, but fkq runs on cpu and cuda")
        return "cpu" if kind == _CPU else f"cuda:{index}"

    def view(self, role: str, tensor: Any) -> View:
        fields, _capsule = self._export(tensor)
        dtype = dtype_names().get((fields.code, fields.bits)) if fields.lanes == 1 else None
        if not dtype:
            raise refusal(f"{role} holds {tensor.dtype} values: convert them to int8 or to a float type")
        shape = tuple(fields.shape[: fields.rank])
        strides = tuple(fields.strides[: fields.rank]) if fields.strides else dense_strides(shape)
        return View(dtype, shape, strides, fields.data + fields.byte_offset)

    def signature(self, tensor: Any) -> tuple[Hashable, int]:
        if not self.owns(tensor):
            raise AttributeError("__dlpack__")
        view = self.view("a tensor", tensor)
        layout = (view.dtype, view.shape, view.strides, view.address % FULL_ALIGNMENT)
        return (self, self.device(tensor), layout), view.address

    def address(self, tensor: Any) -> int:
        fields, _capsule = self._export(tensor)
        return int(fields.data + fields.byte_offset)

    def copy(self, tensor: Any) -> Any:
        space = self._namespace(tensor)
        return space.reshape(space.asarray(space.reshape(tensor, (-1,)), copy=True), tensor.shape)

    def empty(self, like: Any, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        space = self._namespace(like)
        kind = getattr(space, "uint8" if dtype == "bytes" else dtypes()[dtype].array_name, None)
        if kind is None:
            raise refusal(f"the result is {dtype}, which {self.name} lacks: set out_dtype")
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        stored = self._allocate(like, tuple(shape[axis] for axis in order), kind)
        if stored.dtype != kind:
            raise refusal(f"the result is {dtype}, but {self.name} makes {stored.dtype} of that: set out_dtype")
        if order == sorted(order) or math.prod(shape) == 0:
            return stored if order == sorted(order) else self._allocate(like, shape, kind)
        return self._permuted(stored, tuple(map(order.index, range(len(shape)))))

    def stream(self, tensor: Any) -> int:
        return 0

    def is_capturing(self, tensor: Any) -> bool:
        return False

    def settle(self, tensor: Any) -> None:
        kind, index = tensor.__dlpack_device__()
        if kind != _CPU:
            _drive("cuCtxPushCurrent_v2", _primary_context(index))
            try:
                _drive("cuStreamSynchronize", None)
            finally:
                _drive("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))

    def _export(self, tensor: Any) -> tuple[_Tensor, object]:
        """The fields last as long as the capsule. Exporting makes our stream wait for the tensor's values."""
        is_on_cpu = tensor.__dlpack_device__()[0] == _CPU
        capsule = tensor.__dlpack__(stream=None if is_on_cpu else self.stream(tensor) or _LEGACY_STREAM)
        return _Tensor.from_address(_contents(capsule, b"dltensor")), capsule

    def _namespace(self, tensor: Any) -> Any:
        return tensor.__array_namespace__()

    def _allocate(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        return self._namespace(like).empty(shape, dtype=dtype, device=like.device)

    def _permuted(self, tensor: Any, axes: tuple[int, ...]) -> Any:
        return self._namespace(tensor).permute_dims(tensor, axes)


class CuPy(ArrayApi):
    is_writable = True
    needs_settling = False

    def view(self, role: str, tensor: Any) -> View:
        # Its DLPack export divides a negative stride as an unsigned number.
        strides = tuple(stride // tensor.itemsize for stride in tensor.strides)
        return dataclasses.replace(super().view(role, tensor), strides=strides)

    def copy(self, tensor: Any) -> Any:
        return tensor.copy(order="C")

    def stream(self, tensor: Any) -> int:
        return int(self._namespace(tensor).cuda.get_current_stream(tensor.device.id).ptr)

    def is_capturing(self, tensor: Any) -> bool:
        stream = self._namespace(tensor).cuda.get_current_stream(tensor.device.id)
        return bool(stream.ptr and stream.is_capturing())

    def _namespace(self, tensor: Any) -> Any:
        return sys.modules["cupy"]

    def _allocate(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        with like.device:
            return self._namespace(like).empty(shape, dtype)

    def _permuted(self, tensor: Any, axes: tuple[int, ...]) -> Any:
        return tensor.transpose(axes)


def framework_for(kind: type) -> Framework:
    if kind.__module__.partition(".")[0] == "cupy":
        return CuPy(kind)
    if not hasattr(kind, "__array_namespace__"):
        raise refusal(f"a {kind.__name__} has no array API to make the output with: convert it with a from_dlpack")
    return ArrayApi(kind)
