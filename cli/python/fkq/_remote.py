"""Jobs on NumPy arrays and resident tensors, which the daemon runs."""

import collections
import concurrent.futures
import math
from dataclasses import dataclass
from io import FileIO
from typing import Any

import numpy as np

from ._connection import Connection, Future, require_success
from ._errors import refusal
from ._jobs import Json, array_dtype, channel_axis, to_line
from ._memory import Array, Region, Regions, new_file, read_array, stored_dtype, widened
from ._tables import operations
from ._waiting import wait_until_done

# Each holds up to three descriptors, of which a process often has only 1,024.
_MOST_OPEN_JOBS = 128
_MOST_KNOWN_SIZES = 4096
_ALIGNMENT = 256


@dataclass(frozen=True)
class Resident:
    """A tensor that stays on the daemon's device. It stands for its name, as "@name" does."""

    name: str
    shape: tuple[int, ...]
    dtype: str


def _is_name(tensor: object) -> bool:
    return isinstance(tensor, (str, Resident)) or (isinstance(tensor, dict) and "file" in tensor)


def _spelled(tensor: Any) -> Any:
    return f"@{tensor.name}" if isinstance(tensor, Resident) else tensor


def _part_shapes(job: Json, shape: list[int]) -> list[tuple[int, ...]]:
    if "split" not in job:
        return [tuple(shape)]
    axis = channel_axis(job["op"], job) % len(shape)
    return [(*shape[:axis], int(size), *shape[axis + 1 :]) for size in job["split"]]


def _delivered(values: Array, out: Array | None, is_borrowed: bool) -> Array:
    if out is None:
        return values.copy() if is_borrowed else values
    if out.shape != values.shape or out.dtype != values.dtype:
        raise refusal(f"out is {out.dtype} {list(out.shape)}, but the result is {values.dtype} {list(values.shape)}")
    np.copyto(out, values)
    return out


class Session:
    """A connection, with the memory that it shares."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._regions = Regions(self.connection)
        self._recent: collections.deque[Future[Any]] = collections.deque(maxlen=_MOST_OPEN_JOBS)
        # Only the daemon works out shapes. So a job's first output comes in a file, and later ones in shared memory.
        self._output_bytes: dict[str, int] = {}

    def submit(self, job: Json) -> Future[Any]:
        if len(self._recent) == _MOST_OPEN_JOBS:
            wait_until_done(self._recent[0])
        job = dict(job)
        outs = self._outputs(job)
        roles = [role for role in operations()[job["op"]]["inputs"] if role in job]
        arrays = {role: job[role] for role in roles if isinstance(job[role], np.ndarray)}
        is_sized = len(outs) == 1 and not any(map(_is_name, [*outs, *(job[role] for role in roles)]))

        offsets, size = {}, 0
        for role in roles:
            job[role] = _spelled(job[role])
        for role, values in arrays.items():
            job[role] = {"file_dtype": array_dtype(role, values), "file_shape": values.shape}
            offsets[role], size = size, size + -(-values.nbytes // _ALIGNMENT) * _ALIGNMENT
        line = to_line(job)
        output_bytes = self._output_bytes.get(line) if is_sized else None

        region = self._regions.take(size + (output_bytes or 0)) if arrays or output_bytes else None
        files: list[FileIO] = []
        place: Json = {}
        if region:
            number = region.number
            files, place = ([region.file], {"fd": 0}) if number is None else ([], {"memory": number})
            for role, values in arrays.items():
                np.copyto(region.array(offsets[role], values.dtype.newbyteorder("="), values.shape), values)
                job[role] |= place | {"offset": offsets[role]}

        sources: list[FileIO | Region | None] = []
        job["out"] = []
        for out in outs:
            if _is_name(out):
                sources.append(None)
                job["out"].append(_spelled(out))
            elif region and output_bytes:
                sources.append(region)
                job["out"].append(place | {"offset": size})
            else:
                job["out"].append({"fd": len(files)})
                files.append(new_file())
                sources.append(files[-1])

        def collect(out: Any, source: FileIO | Region | None, dtype: str, shape: tuple[int, ...]) -> Any:
            if source is None:
                return Resident(_spelled(out).removeprefix("@"), shape, dtype)
            if isinstance(source, Region):
                return _delivered(widened(source.array(size, stored_dtype(dtype), shape), dtype), out, True)
            return _delivered(read_array(source, dtype, shape), out, False)

        def finish(result: Json) -> Any:
            try:
                dtype, shape = require_success(result)["dtype"], result["shape"]
                if is_sized:
                    self._note_size(line, math.prod(shape) * stored_dtype(dtype).itemsize)
                parts = zip(outs, sources, _part_shapes(job, shape), strict=True)
                values = [collect(out, source, dtype, part) for out, source, part in parts]
                return values if "split" in job else values[0]
            finally:
                for source in sources:
                    if isinstance(source, FileIO):
                        source.close()
                if region and result.get("state") == "done":
                    self._regions.give_back(region)
                elif region:
                    # The daemon lets no job read what this one was to write.
                    self._regions.drop(region)

        future = self.connection.send(job, finish, files)
        self._remember(future)
        return future

    @staticmethod
    def _outputs(job: Json) -> list[Any]:
        """Takes `out` from the job: for each part None, an array to fill, or a name."""
        out, split = job.pop("out", None), job.get("split")
        count = len(split) if isinstance(split, (list, tuple, np.ndarray)) else 1
        outs = [None] * min(count, 64) if out is None else list(out) if isinstance(out, (list, tuple)) else [out]
        for one in outs:
            if not (one is None or isinstance(one, (np.ndarray, str, Resident))):
                raise refusal(f'out is a {type(one).__name__}, but must be a NumPy array or a name such as "@y"')
            if isinstance(one, np.ndarray):
                array_dtype("out", one)
        return outs

    def _note_size(self, line: str, size: int) -> None:
        if len(self._output_bytes) >= _MOST_KNOWN_SIZES:
            self._output_bytes.clear()
        self._output_bytes[line] = size

    def _remember(self, future: Future[Any]) -> None:
        # The future itself would keep its output alive.
        done: Future[None] = Future()
        concurrent.futures.Future.add_done_callback(future, lambda _: done.set_result(None))
        self._recent.append(done)
