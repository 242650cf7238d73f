"""Does what cli/sdk/torch/aten/shim.cc does, more slowly, for the versions of PyTorch that it was not built for.

cli/sdk/torch/interface.h is the contract, and explains the numbers below.
"""

import ctypes
import enum
import functools
import struct
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOST_ARGUMENTS = 16
_MOST_AXES = 5
_MOST_WORDS = 256
_OFFERED_RESULTS = 2
_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)
_DTYPES = (*_FLOATS, torch.int8, torch.int32)
_DTYPE_NUMBERS = {dtype: number for number, dtype in enumerate(_DTYPES)}
# PyTorch's own numbers for the types that a result may be asked to have.
_SCALAR_TYPES = {torch.float16: 5, torch.float32: 6, torch.bfloat16: 15}
_NONE, _TENSOR, _INTEGER, _LIST, _TEXT, _NUMBER, _OTHER = range(7)
_AUTOGRAD_OFF, _AUTOGRAD_ENABLED, _AUTOGRAD_RECORDING = range(3)
_Answer = enum.IntEnum("_Answer", "LEFT IN_ORIGINAL IN_OUTPUT IN_OUT_ARGUMENT OUT_OF_MEMORY", start=0)

_CALL_HEAD = f"3qPq{_MOST_ARGUMENTS}P{_MOST_ARGUMENTS}d"
_FIRST_ADDRESS = 5
_FORM = struct.Struct(f"P2q{2 * _MOST_AXES}q")
_PLAIN_DISPATCH = Tensor.__torch_dispatch__
_precision = torch._C._get_fp32_precision_getter


def _is_plain(tensor: Tensor) -> bool:
    if type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH or tensor.layout is not torch.strided:
        return False
    if tensor.is_nested or tensor.is_neg() or any(getattr(tensor, "names", ())) or tensor.dim() > _MOST_AXES:
        return False
    return bool(tensor.numel() == 0 or tensor.untyped_storage().data_ptr())


def _is_expanded(tensor: Tensor) -> bool:
    return _is_plain(tensor) and 0 in tensor.stride()


def _flags(is_on_gpu: bool) -> int:
    bits = (
        _precision("cuda", "matmul") == "tf32",
        _precision("cuda", "conv") == "tf32",
        torch._C._get_deterministic_algorithms(),
        torch._C._get_cudnn_deterministic(),
        torch._C._get_mkldnn_enabled(),
        torch._C._get_cudnn_enabled(),
        not is_on_gpu and torch.get_num_threads() > 1,
    )
    return sum(bit << place for place, bit in enumerate(bits))


def _autograd(tensors: list[Tensor]) -> int:
    if torch.is_inference_mode_enabled():
        return _AUTOGRAD_OFF
    if torch.is_grad_enabled():
        return _AUTOGRAD_RECORDING if any(tensor.requires_grad for tensor in tensors) else _AUTOGRAD_ENABLED
    return _AUTOGRAD_OFF if torch._C._is_fwd_grad_enabled() else _AUTOGRAD_RECORDING


def _unlisted(value: Any) -> Any:
    is_one_tensor = type(value) is list and len(value) == 1 and isinstance(value[0], Tensor)
    return value[0] if is_one_tensor else value


def _words_of(value: Any, is_number: bool) -> tuple[int, ...]:
    if isinstance(value, Tensor):
        if value.dtype not in _DTYPE_NUMBERS or not _is_plain(value):
            return (_OTHER,)
        return (_TENSOR, _DTYPE_NUMBERS[value.dtype], value.get_device(), value.dim(), *value.shape, *value.stride())
    if value is None:
        return (_NONE,)
    if is_number:
        return (_NUMBER,) if type(value) in (int, float) else (_OTHER,)
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], Tensor):
        return (_OTHER,)
    if isinstance(value, (list, tuple, str)) and len(value) + 2 <= _MOST_WORDS // _MOST_ARGUMENTS:
        return (_TEXT, len(value), *map(ord, value)) if isinstance(value, str) else (_LIST, len(value), *value)
    if isinstance(value, torch.dtype) and value in _SCALAR_TYPES:
        return (_INTEGER, _SCALAR_TYPES[value])
    return (_INTEGER, value) if isinstance(value, int) else (_OTHER,)


def _replaced(values: list[Any], place: int, value: Any) -> list[Any]:
    return [*values[:place], value, *values[place + 1 :]]


class _Original:
    """PyTorch's own kernel for one operator and device."""

    def __init__(self, overload: Any, key: str) -> None:
        self.kernel = torch.library.get_kernel(overload, key)
        self.names = [argument.name for argument in overload._schema.arguments]
        self.defaults = [argument.default_value for argument in overload._schema.arguments]
        self.positional = sum(not argument.kwarg_only for argument in overload._schema.arguments)
        self.results = len(overload._schema.returns)

    def all_values(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        given = len(arguments)
        return [*arguments, *map(keywords.get, self.names[given:], self.defaults[given:])]

    def run(self, keys: Any, values: list[Any]) -> Any:
        keywords = dict(zip(self.names[self.positional :], values[self.positional :], strict=False))
        return self.kernel.call_boxed(keys, *values[: self.positional], **keywords)


class _Offer:
    """One call on its way through libfkq."""

    def __init__(self, number: int, operator: Any, values: list[Any], functional: _Original, keys: Any) -> None:
        self.values, self.functional, self.keys = values, functional, keys
        self._mask = operator.mask
        self.output: Any = None
        self.original_result: Any = None
        self.interruption: BaseException | None = None
        self._blocks: dict[int, Tensor] = {}
        self._numbers, addresses = [0.0] * _MOST_ARGUMENTS, [0] * _MOST_ARGUMENTS
        words: list[int] = []
        tensors = []
        for place, value in enumerate(map(_unlisted, values)):
            words += (own := _words_of(value, operator.numbers >> place & 1))
            if own[0] == _TENSOR:
                addresses[place] = value.data_ptr()
                tensors.append(value)
            elif own[0] == _NUMBER:
                self._numbers[place] = value
        self._device = tensors[0].device if tensors else torch.device("cpu")
        is_on_gpu = self._device.type == "cuda"
        stream = torch._C._cuda_getCurrentRawStream(self._device.index) if is_on_gpu else 0
        head = (number, _flags(is_on_gpu), _autograd(tensors), stream, len(words))
        self.call = _call_struct(len(words)).pack(*head, *addresses, *self._numbers, *words)

    def make_output(self, form: int) -> int:
        self.original_result = None
        _, dtype, rank, *dims = _FORM.unpack(ctypes.string_at(form, _FORM.size))
        shape, strides = dims[:rank], dims[_MOST_AXES:][:rank]
        self.output = torch.empty_strided(shape, strides, dtype=_DTYPES[dtype], device=self._device)
        return int(self.output.data_ptr())

    def allocate(self, size: int) -> int:
        block = torch.empty(size, dtype=torch.uint8, device=self._device)
        self._blocks[block.data_ptr()] = block
        return int(block.data_ptr())

    def release(self, address: int) -> None:
        del self._blocks[address]

    def spare_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self._device) - torch.cuda.memory_allocated(self._device)
        return int(cached + torch.cuda.mem_get_info(self._device)[0])

    def run_original(self, other: int | None, form: int) -> bool:
        self.original_result = None
        values = self._values_from(other) if other else self.values
        result = self.original_result = self._original_result(values)
        unused = (0,) * (_MOST_AXES - result.dim())
        dims = (*result.shape, *unused, *result.stride(), *unused)
        ctypes.memmove(
            form, _FORM.pack(result.data_ptr(), _DTYPE_NUMBERS[result.dtype], result.dim(), *dims), _FORM.size
        )
        return True

    def _original_result(self, values: list[Any]) -> Any:
        if self._mask < 0:
            return self.functional.run(self.keys, values)
        wanted = values[self._mask]
        only_wanted = [place == wanted for place in range(self.functional.results)]
        return self.functional.run(self.keys, _replaced(values, self._mask, only_wanted))[wanted]

    def _values_from(self, call: int) -> list[Any]:
        fields = struct.unpack(_CALL_HEAD, ctypes.string_at(call, struct.calcsize(_CALL_HEAD)))[_FIRST_ADDRESS:]
        values = list(self.values)
        for place, value in enumerate(map(_unlisted, self.values)):
            address, number = fields[place], fields[_MOST_ARGUMENTS + place]
            if number != self._numbers[place]:
                values[place] = number
            if address:
                start = max(one for one in self._blocks if one <= address)
                storage, offset = self._blocks[start].untyped_storage(), (address - start) // value.element_size()
                moved = value.new_empty(0).set_(storage, offset, value.shape, value.stride())
                values[place] = moved if value is values[place] else [moved]
        return values


@functools.cache
def _call_struct(words: int) -> struct.Struct:
    return struct.Struct(f"{_CALL_HEAD}{words}q{8 * (_MOST_WORDS - words)}x")


def _callback(method: Callable[..., Any], result: Any, *arguments: Any) -> Any:
    def guarded(offer: _Offer, *values: Any) -> Any:
        try:
            return method(offer, *values)
        except BaseException as error:
            # The call is then left to PyTorch, which raises an error itself if it lasts. Ctrl-C must not get lost.
            if not isinstance(error, Exception):
                offer.interruption = error
            return 0

    return ctypes.CFUNCTYPE(result, ctypes.py_object, *arguments)(guarded)


_POINTER = ctypes.c_void_p
_CALLBACKS = (
    _callback(_Offer.make_output, _POINTER, _POINTER),
    _callback(_Offer.allocate, _POINTER, ctypes.c_int64),
    _callback(_Offer.release, None, _POINTER),
    _callback(_Offer.spare_bytes, ctypes.c_int64),
    _callback(_Offer.run_original, ctypes.c_bool, _POINTER, _POINTER),
)
_FRAMEWORK = (_POINTER * len(_CALLBACKS))(*(ctypes.cast(callback, _POINTER) for callback in _CALLBACKS))


def _hide_from_dynamo(function: Callable[..., Any]) -> None:
    """It would trace a kernel that runs between two of its graphs. `torch.compiler.disable` takes seconds to import."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


class _Thread(threading.local):
    # Set while fkq has a call, so that PyTorch's kernels, which call each other, are not offered again.
    is_inside = False


class PythonShim:
    def __init__(self, library: ctypes.CDLL, operators: list[Any]) -> None:
        self._offer, self._operators = library.fkq_torch_offer, operators
        self._originals: dict[tuple[int, str], _Original] = {}
        self._registrations: dict[int, Any] = {}
        self._thread = _Thread()

    def fkq_shim_replace(self, number: int) -> None:
        operator = self._operators[number]
        namespace, name = operator.name.decode().split("::")
        # An older PyTorch lacks some operators, and some overloads of others.
        overloads = getattr(getattr(torch.ops, namespace), name, None)
        overload = getattr(overloads, operator.overload.decode() or "default", None)
        if overload is None or len(overload._schema.arguments) != operator.argument_count:
            return
        registration = self._registrations[number] = torch.library.Library(namespace, "IMPL")
        for key in ("CPU", "CUDA"):
            if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(overload.name(), key):
                continue
            own = self._originals[number, key] = _Original(overload, key)
            kernel = self._kernel(number, own, self._originals[operator.functional, key])
            # PyTorch warns of every kernel that is overridden.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                registration.impl(overload, kernel, key, with_keyset=True, allow_override=True)

    def fkq_shim_restore(self, number: int) -> None:
        if registration := self._registrations.pop(number, None):
            registration._destroy()

    def _kernel(self, number: int, own: _Original, functional: _Original) -> Callable[..., Any]:
        operator, thread = self._operators[number], self._thread

        def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
            if thread.is_inside:
                return own.kernel.call_boxed(keys, *arguments, **keywords)
            thread.is_inside = True
            try:
                with torch._C.DisableTorchFunction():
                    values = own.all_values(arguments, keywords)
                    if operator.mask >= 0:
                        return self._shared_results(number, own, values, keys)
                    offer = _Offer(number, operator, values, functional, keys)
                    result = self._result_from_fkq(offer, operator.out)
                    return own.kernel.call_boxed(keys, *arguments, **keywords) if result is None else result
            finally:
                thread.is_inside = False

        _hide_from_dynamo(kernel)
        return kernel

    def _shared_results(self, number: int, own: _Original, values: list[Any], keys: Any) -> tuple[Any, ...]:
        """For an operator with a mask: PyTorch's kernel is asked only for the results that fkq leaves."""
        operator = self._operators[number]
        mask, (dy, x) = values[operator.mask], values[:2]
        if _is_expanded(dy) and _is_plain(x) and dy.dim() == x.dim():
            values = _replaced(values, 0, dy.contiguous(memory_format=torch._prims_common.suggest_memory_format(x)))
        taken = [None] * len(mask)
        for place in filter(mask.__getitem__, range(_OFFERED_RESULTS)):
            offer = _Offer(number, operator, _replaced(values, operator.mask, place), own, keys)
            taken[place] = self._result_from_fkq(offer, operator.out)
        left = [is_wanted and result is None for is_wanted, result in zip(mask, taken, strict=True)]
        if not any(left):
            return tuple(taken)
        originals = own.run(keys, _replaced(values, operator.mask, left))
        return tuple(theirs if ours is None else ours for ours, theirs in zip(taken, originals, strict=True))

    def _result_from_fkq(self, offer: _Offer, out_place: int) -> Any:
        """None if the call is left to PyTorch."""
        answer = self._offer(offer.call, _FRAMEWORK, offer)
        if offer.interruption:
            raise offer.interruption
        if answer == _Answer.OUT_OF_MEMORY:
            raise torch.OutOfMemoryError(
                "fkq is out of memory, and under deterministic algorithms it may not leave the call to PyTorch"
            )
        if answer == _Answer.LEFT:
            return None
        if answer == _Answer.IN_ORIGINAL:
            return offer.original_result
        if out_place < 0:
            return offer.output
        out = offer.values[out_place]
        if answer == _Answer.IN_OUT_ARGUMENT:
            return out
        if out.shape != offer.output.shape:
            out.resize_(offer.output.shape)
        return out.copy_(offer.output)
