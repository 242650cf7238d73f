"""libfkq, through ctypes. fkq/fkq.h is its contract."""

import concurrent.futures
import ctypes
import functools
import json
import os
import re
import struct
import sys
import threading
import warnings
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from ._errors import ChoiceWarning, Error
from ._jobs import Json, to_line
from ._places import installed, load_nvidia_libraries
from ._waiting import wait_until_done

Scalars = tuple[float, float, float]
# Memory for the arguments of a launch, its address, and the same as ctypes passes it quickest.
_Block = tuple[ctypes.Array[ctypes.c_char], int, ctypes.c_void_p]

_MOST_PLANS = 4096
_MOST_PARTS = 64
# fkq_arguments, then the scalars and the outputs to which it points.
_ARGUMENTS = "11P3d"
_SCALARS_OFFSET = struct.calcsize("11P")
_OUTPUTS_OFFSET = struct.calcsize(_ARGUMENTS)
# The same with zeros for all but a, b and one output.
_pack_simple = struct.Struct("2P32xP56xP").pack_into


class _Failure(ctypes.Structure):
    _fields_ = (("code", ctypes.c_char_p), ("message", ctypes.c_char_p))


def _check(failure: int | None) -> None:
    if failure:
        fields = _Failure.from_address(failure)
        raise Error(fields.code.decode(), fields.message.decode(errors="replace"))


@functools.cache
def libfkq() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(installed("lib/libfkq.so.0")))
    except OSError as error:
        raise Error("unsupported", f"libfkq cannot be loaded: {error}") from None
    pointer, text, size = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t
    signatures: dict[str, tuple[Any, ...]] = {
        "open": (pointer, text, pointer),
        "use_defaults": (pointer, pointer),
        "use_allocator": (pointer, pointer, pointer),
        "build": (pointer, pointer, text, text, pointer),
        "release": (None, pointer),
        "describe": (text, pointer),
        "workspace_bytes": (size, pointer),
        "launch": (pointer, pointer, pointer, pointer),
    }
    for name, (result, *arguments) in signatures.items():
        function = getattr(library, f"fkq_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def _with_remedy(error: Error) -> Error:
    if not re.search(r"lib(cublasLt|cudnn)\w*\.so\.\d+: cannot open", error.message):
        return error
    remedy = "use a framework built for the same CUDA as fkq, or install that library. `fkq doctor` shows the versions"
    return Error(error.code, f"{error.message}; {remedy}")


def _open(device: str) -> ctypes.c_void_p:
    if device != "cpu":
        load_nvidia_libraries()
    library, context = libfkq(), ctypes.c_void_p()
    try:
        _check(library.fkq_open(device.encode(), ctypes.byref(context)))
    except Error as error:
        raise _with_remedy(error) from None
    _check(library.fkq_use_defaults(context))
    return context


class Plan:
    """A checked way to run one problem. Any thread may launch it."""

    def __init__(self, device: str, line: str) -> None:
        library, handle, self.device = libfkq(), ctypes.c_void_p(), device
        _check(library.fkq_build(_contexts[device], line.encode(), None, ctypes.byref(handle)))
        finalizer: Any = weakref.finalize(self, library.fkq_release, handle)
        # At exit the CUDA runtime may have gone first.
        finalizer.atexit = False
        self.description: Json = json.loads(library.fkq_describe(handle))
        self.part_shapes: list[list[int]] = self.description.get("part_shapes") or [self.description["shape"]]
        self.workspace_bytes: int = library.fkq_workspace_bytes(handle)
        self._handle, self._launch = handle, library.fkq_launch
        self._pack = struct.Struct(f"{_ARGUMENTS}{len(self.part_shapes)}P").pack_into

    def launch(
        self,
        inputs: Sequence[int],
        outputs: Iterable[int],
        stream: int,
        workspace: int = 0,
        scalars: Scalars | None = None,
    ) -> None:
        """`inputs` has an address for each role. `workspace` is rounded up to 256 bytes."""
        try:
            block, address, pointer = slot = _idle_blocks.pop()
        except IndexError:
            block, address, pointer = slot = _new_block()
        self._pack(
            block,
            0,
            *inputs[:-1],
            address + _OUTPUTS_OFFSET,
            (workspace + 255) & -256,
            0,
            address + _SCALARS_OFFSET if scalars else 0,
            inputs[-1],
            *(scalars or (1.0, 1.0, 0.0)),
            *outputs,
        )
        failure = self._launch(self._handle, pointer, stream)
        _idle_blocks.append(slot)
        if failure:
            _check(failure)

    def launch_simple(self, a: int, b: int, out: int, stream: int) -> None:
        """`launch` for a plan that takes nothing else."""
        try:
            block, address, pointer = slot = _idle_blocks.pop()
        except IndexError:
            block, address, pointer = slot = _new_block()
        _pack_simple(block, 0, a, b, address + _OUTPUTS_OFFSET, out)
        failure = self._launch(self._handle, pointer, stream)
        _idle_blocks.append(slot)
        if failure:
            _check(failure)


def _new_block() -> _Block:
    block = ctypes.create_string_buffer(_OUTPUTS_OFFSET + 8 * _MOST_PARTS)
    return block, ctypes.addressof(block), ctypes.c_void_p(ctypes.addressof(block))


# A launch takes a block of arguments for itself, since other threads run meanwhile.
_idle_blocks: list[_Block] = []
_contexts: dict[str, ctypes.c_void_p] = {}
_plans: dict[tuple[str, str], Plan] = {}
_lock = threading.Lock()


def build_plan(device: str, job: Json) -> Plan:
    """A new plan, from the best choice that there is now."""
    with _lock:
        if device not in _contexts:
            _contexts[device] = _open(device)
        if device != "cpu" and "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
            from ._pytorch_memory import allocator_for

            _check(libfkq().fkq_use_allocator(_contexts[device], allocator_for(device)))
    if threading.current_thread() is threading.main_thread() and threading.main_thread().is_alive():
        # Python would notice Ctrl-C only once the call has returned, and a search takes seconds.
        builder = concurrent.futures.ThreadPoolExecutor(1, "fkq builder")
        building = builder.submit(Plan, device, to_line(job))
        builder.shutdown(wait=False)
        wait_until_done(building)
        plan = building.result()
    else:
        plan = Plan(device, to_line(job))
    if note := plan.description.get("note"):
        warnings.warn(note, ChoiceWarning, stacklevel=2)
    return plan


def find_plan(device: str, job: Json) -> Plan:
    key = (device, to_line(job))
    plan = _plans.get(key)
    if plan is None:
        if len(_plans) >= _MOST_PLANS:
            forget_plans()
        plan = _plans[key] = build_plan(device, job)
    return plan


def forget_plans() -> None:
    _plans.clear()


def _after_fork() -> None:
    global _lock
    # A thread that held a context's locks has not come along.
    _lock = threading.Lock()
    _contexts.clear()


os.register_at_fork(after_in_child=_after_fork)
