"""NumPy arrays on their way to and from the daemon."""

import contextlib
import ctypes
import fcntl
import math
import mmap
import os
import threading
from collections.abc import Sequence
from io import FileIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._connection import Connection
from ._errors import Error
from ._jobs import Json
from ._tables import dtypes

Array = NDArray[Any]

# A Python that was built for old kernels, as conda's is, lacks these and os.memfd_create.
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _FIXED_SIZE, _READ_ONLY = 1033, 2 | 4, 8
_libc = ctypes.CDLL(None, use_errno=True)

_SMALLEST_REGION = 1 << 16
_MOST_IDLE_REGIONS = 64
_MOST_IDLE_BYTES = 1 << 30


def new_file() -> FileIO:
    descriptor = _libc.memfd_create(b"fkq", _CLOSE_ON_EXEC | _ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return FileIO(descriptor, "r+")


def sealed_copy(values: Array) -> FileIO:
    file = new_file()
    rest = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)
    while rest.size:
        rest = rest[file.write(rest.data) :]
    fcntl.fcntl(file, _ADD_SEALS, _FIXED_SIZE | _READ_ONLY)
    return file


def stored_dtype(dtype: str) -> np.dtype[Any]:
    """A type that NumPy lacks arrives as its bits."""
    return np.dtype(dtypes()[dtype].npy or f"u{dtypes()[dtype].size}")


def widened(stored: Array, dtype: str) -> Array:
    """Turns the types that NumPy lacks into float32, exactly."""
    if dtypes()[dtype].npy:
        return stored
    bits = stored.reshape(-1)
    values: Array
    if dtype == "bf16":
        values = (bits.astype(np.uint32) << 16).view(np.float32)
    elif dtype == "fp8_e5m2":
        values = (bits.astype(np.uint16) << 8).view(np.float16).astype(np.float32)
    elif dtype == "fp8_e4m3":
        # In a float16's places, the exponent's bias is 8 too large.
        bits = bits.astype(np.uint16)
        values = ((bits & 0x80) << 8 | (bits & 0x7F) << 7).view(np.float16).astype(np.float32) * 256
        values[bits & 0x7F == 0x7F] = np.nan
    else:
        raise Error("unsupported", f"the result is {dtype}, which NumPy lacks: set out_dtype")
    return values.reshape(stored.shape)


def read_array(file: FileIO, dtype: str, shape: Sequence[int]) -> Array:
    stored = np.empty(math.prod(shape), stored_dtype(dtype))
    raw, done = stored.view(np.uint8), 0
    while done < raw.size:
        count = os.preadv(file.fileno(), [raw[done:].data], done)
        if count == 0:
            raise Error("internal", f"the daemon sent {done} bytes of a tensor that has {raw.size}")
        done += count
    return widened(stored.reshape(shape), dtype)


class Region:
    """Memory that the daemon maps too. Until it has said under which number, jobs pass it as a descriptor."""

    def __init__(self, size: int) -> None:
        self.size, self.file = size, new_file()
        self.number: int | None = None
        self.file.truncate(size)
        fcntl.fcntl(self.file, _ADD_SEALS, _FIXED_SIZE)
        self._memory = mmap.mmap(self.file.fileno(), size)

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()

    def array(self, offset: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
        return np.ndarray(shape, dtype, self._memory, offset)

    def note_number(self, answer: Json) -> None:
        # Beyond the user's quota there is none, and the descriptor goes on serving.
        self.number = answer.get("memory")


class Regions:
    """Those of one connection. They are used again, since the daemon pins each once."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self._idle: list[Region] = []

    def take(self, size: int) -> Region:
        size = max(1 << (size - 1).bit_length(), _SMALLEST_REGION)
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if self._idle[place].size == size:
                    return self._idle.pop(place)
        region = Region(size)
        # One that is too large to keep is not worth pinning.
        if size <= _MOST_IDLE_BYTES:
            self._connection.send({"command": "share"}, region.note_number, [region.file])
        return region

    def give_back(self, region: Region) -> None:
        if region.size > _MOST_IDLE_BYTES:
            return
        with self._lock:
            self._idle.append(region)
            while len(self._idle) > _MOST_IDLE_REGIONS or sum(one.size for one in self._idle) > _MOST_IDLE_BYTES:
                self.drop(self._idle.pop(0))

    def drop(self, region: Region) -> None:
        if region.number is not None:
            # A closed connection has let go of it already.
            with contextlib.suppress(Error):
                self._connection.send({"command": "unshare", "memory": region.number}, dict)
