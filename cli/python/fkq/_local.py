"""Jobs on a framework's own tensors, which run in this process."""

import abc
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from ._errors import Error, refusal
from ._jobs import DTYPES, ROLES, Json, given_keys
from ._library import Plan, Scalars, find_plan, forget_plans
from ._views import FULL_ALIGNMENT, Spelling, View, channels_to_first, dense_strides, spell

_MOST_CALLS = 4096
_SCALARS = frozenset(("alpha", "beta", "clip"))
_SHORT_SPELLINGS = DTYPES | {"half": "fp16", "float": "fp32", "double": "fp64"}


class Framework(abc.ABC):
    """Tensors and streams, as one library has them."""

    name: str
    # Whether a caller's tensor may be written behind the framework's back.
    is_writable = True
    # Whether it would not wait for the stream by itself.
    needs_settling = False

    @abc.abstractmethod
    def owns(self, tensor: object) -> bool: ...

    @abc.abstractmethod
    def device(self, tensor: Any) -> str:
        """As a job spells it."""

    @abc.abstractmethod
    def view(self, role: str, tensor: Any) -> View:
        """Refuses a tensor that cannot be used."""

    @abc.abstractmethod
    def signature(self, tensor: Any) -> tuple[Hashable, int]:
        """All that `view` and `device` would tell but the address, cheaply; and the address."""

    @abc.abstractmethod
    def address(self, tensor: Any) -> int: ...

    @abc.abstractmethod
    def copy(self, tensor: Any) -> Any:
        """A dense one."""

    @abc.abstractmethod
    def empty(self, like: Any, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        """On the device of `like`, and without gaps. `dtype` is a job's, or "bytes"."""

    @abc.abstractmethod
    def stream(self, tensor: Any) -> int:
        """The current one of its device."""

    @abc.abstractmethod
    def is_capturing(self, tensor: Any) -> bool: ...

    def allocator(
        self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], device: str
    ) -> Callable[[Any], Any]:
        """`empty` for one form, as a function of `like`."""
        return lambda like: self.empty(like, dtype, shape, strides)

    def workspace(self, like: Any, size: int, stream: int) -> Any:
        """At least `size` bytes for one launch on `stream`."""
        return self.empty(like, "bytes", (size,), (1,))

    def mark_written(self, tensor: Any) -> None:  # noqa: B027
        """Follows a launch into a caller's tensor, for a framework that keeps track."""

    def settle(self, tensor: Any) -> None:  # noqa: B027
        """Follows a launch, if `needs_settling`."""


# A CUDA graph may refer to what a plan owns, and nothing tells when the graph has ended.
_captured: set[Plan] = set()


class Call:
    """A plan, with what it takes to launch it on any tensors of one signature."""

    def __init__(self, framework: Framework, plan: Plan, spelling: Spelling) -> None:
        self.framework, self.plan = framework, plan
        self.copies = [ROLES[spelling.job["op"]].index(role) for role in spelling.copies]
        self.is_split = "split" in spelling.job
        self.outputs: list[tuple[str, tuple[int, ...], tuple[int, ...]]] = []
        for shape in plan.part_shapes:
            view = View(plan.description["dtype"], tuple(shape), dense_strides(shape), 0)
            if spelling.moves_channels:
                view = view.permuted(channels_to_first(len(shape)))
            self.outputs.append((view.dtype, view.shape, view.strides))
        self._allocators = [framework.allocator(*output, plan.device) for output in self.outputs]
        self.is_simple = not (self.copies or self.is_split or plan.workspace_bytes or framework.needs_settling)

    def run_simple(self, first: Any, a: int, b: int) -> Any:
        """`run` for two factors alone, if `is_simple`. A small job's time is the host's, so each step counts."""
        framework = self.framework
        out, stream = self._allocators[0](first), framework.stream(first)
        if stream and self.plan not in _captured and framework.is_capturing(first):
            _captured.add(self.plan)
        self.plan.launch_simple(a, b, framework.address(out), stream)
        return out

    def run(
        self,
        tensors: list[Any],
        addresses: list[int],
        scalars: Scalars | None = None,
        outs: list[Any] | None = None,
        prepared: int = 0,
        only_prepare: bool = False,
    ) -> Any:
        """`tensors` and `addresses` are by role, with None and 0 for those that the job lacks."""
        framework, plan, first = self.framework, self.plan, tensors[0]
        for place in self.copies:
            tensors[place] = framework.copy(tensors[place])
            addresses[place] = framework.address(tensors[place])
        if outs is None:
            outs = [allocate(first) for allocate in self._allocators]
        workspace, stream = 0, framework.stream(first)
        if plan.workspace_bytes:
            scratch = framework.workspace(first, plan.workspace_bytes + 255, stream)
            workspace = framework.address(scratch)
        if stream and plan not in _captured and framework.is_capturing(first):
            _captured.add(plan)
        plan.launch(addresses, list(map(framework.address, outs)), stream, workspace, prepared, scalars, only_prepare)
        if framework.needs_settling:
            framework.settle(first)
        return outs if self.is_split else outs[0]


def views_of(framework: Framework, tensors: Json) -> tuple[str, dict[str, View]]:
    """The tensors' device, and how each lies in its memory."""
    first = next(iter(tensors))
    for role, tensor in tensors.items():
        if not framework.owns(tensor):
            raise refusal(f"{role} is a {type(tensor).__name__}, but {first} is a {framework.name} tensor")
        if framework.device(tensor) != framework.device(tensors[first]):
            raise refusal(f"{role} is on {framework.device(tensor)}, but {first} on {framework.device(tensors[first])}")
    return framework.device(tensors[first]), {role: framework.view(role, tensor) for role, tensor in tensors.items()}


def describe(
    framework: Framework, operation: str, first: Any, second: Any, given: Mapping[str, Any]
) -> tuple[str, Spelling]:
    """The device and the job of a call."""
    keys, roles = {key: value for key, value in given.items() if value is not None and key != "out"}, ROLES[operation]
    if misspelt := keys.keys() - given_keys(keys).keys():
        raise refusal(f"{min(misspelt)} is no key: arguments are in lower case")
    tensors = {roles[0]: first, roles[1]: second} | {role: keys.pop(role) for role in roles[2:] if role in keys}
    device, views = views_of(framework, tensors)
    if (wanted := str(keys.pop("device", device))) not in (device, device.partition(":")[0]):
        raise refusal(f"device is {wanted}, but the tensors are on {device}")
    if "dtype" in keys:
        dtype = keys.pop("dtype")
        name = str(getattr(dtype, "__name__", dtype)).lower().removeprefix("torch.")
        for role in roles[:2]:
            if views[role].dtype not in ("int8", _SHORT_SPELLINGS.get(name, name)):
                raise refusal(f"dtype is {name}, but {role} is {views[role].dtype} and is used as it is: convert it")
    if framework.is_capturing(first):
        raise Error("unsupported", "a plan cannot be built while a CUDA graph is captured: make this call once before")
    return device, spell(operation, views, keys)


def _hashable(value: Any) -> Any:
    if isinstance(value, (list, tuple, np.ndarray)):
        return tuple(map(_hashable, value))
    # True equals 1, but no key takes both.
    return (type(value), value if isinstance(value, Hashable) else repr(value))


_PLACES = {operation: {role: place for place, role in enumerate(roles[2:], 2)} for operation, roles in ROLES.items()}
_calls: dict[Hashable, Call] = {}


def run(framework: Framework, operation: str, first: Any, second: Any, keys: Mapping[str, Any]) -> Any:
    """Every call comes through here, so a known signature costs one look-up."""
    try:
        of_first, a = framework.signature(first)
        of_second, b = framework.signature(second)
    except (AttributeError, RuntimeError, Error):
        # It finds what is wrong, and says so better.
        describe(framework, operation, first, second, keys)
        raise
    signature: tuple[Hashable, ...] = (operation, of_first, of_second)
    if not keys and (call := _calls.get(signature)) and call.is_simple:
        return call.run_simple(first, a, b)

    tensors, addresses = [first, second, None, None, None, None], [a, b, 0, 0, 0, 0]
    scalars = None
    try:
        for key, value in keys.items():
            if value is None or key == "out":
                continue
            if place := _PLACES[operation].get(key):
                tensors[place] = value
                value, addresses[place] = framework.signature(value)
            elif key in _SCALARS:
                scalars = scalars or _scalars(keys)
                # Only this much of a scalar decides the plan, or whether the job is valid.
                value = (value == 1, value < 0)
            elif type(value) is not str:
                value = _hashable(value)
            signature += (key, value)
    except (AttributeError, RuntimeError, Error):
        describe(framework, operation, first, second, keys)
        raise

    call = _calls.get(signature)
    if call is None:
        device, spelling = describe(framework, operation, first, second, keys)
        if len(_calls) >= _MOST_CALLS:
            _calls.clear()
        call = _calls[signature] = Call(framework, find_plan(device, spelling.job), spelling)
    if keys and keys.get("out") is not None:
        return _run_into(call, tensors, addresses, scalars, keys["out"])
    return call.run(tensors, addresses, scalars)


def _scalars(keys: Mapping[str, Any]) -> Scalars:
    values = []
    for key, default in (("alpha", 1.0), ("beta", 1.0), ("clip", 0.0)):
        value = keys.get(key)
        if value is not None and not isinstance(value, (int, float, np.number)):
            raise refusal(f"{key} is a {type(value).__name__}, but must be a number")
        values.append(default if value is None else float(value))
    return values[0], values[1], values[2]


def _extent(view: View) -> range:
    """The addresses that a view may touch."""
    size = {"fp64": 8, "fp32": 4, "int32": 4, "fp16": 2, "bf16": 2}.get(view.dtype, 1)
    steps = [(count - 1) * stride * size for count, stride in zip(view.shape, view.strides, strict=True)]
    start = view.address + sum(min(step, 0) for step in steps)
    return range(start, start + sum(map(abs, steps)) + size)


def _run_into(call: Call, tensors: list[Any], addresses: list[int], scalars: Scalars | None, out: Any) -> Any:
    framework = call.framework
    outs = list(out) if isinstance(out, (list, tuple)) else [out]
    if len(outs) != len(call.outputs):
        raise refusal(f"out names {len(outs)} tensor(s), but the job makes {len(call.outputs)}")
    taken = [_extent(framework.view("an input", tensor)) for tensor in tensors if tensor is not None]
    is_direct = True
    for part, (dtype, shape, strides) in zip(outs, call.outputs, strict=True):
        view = views_of(framework, {"the first factor": tensors[0], "out": part})[1]["out"]
        if (view.dtype, view.shape) != (dtype, shape):
            raise refusal(f"out is {view.dtype} {list(view.shape)}, but the result is {dtype} {list(shape)}")
        extent = _extent(view)
        is_apart = all(extent.stop <= other.start or other.stop <= extent.start for other in taken)
        is_direct &= is_apart and view.strides == strides and view.address % FULL_ALIGNMENT == 0
        taken.append(extent)
    if is_direct and framework.is_writable:
        call.run(tensors, addresses, scalars, outs)
        for part in outs:
            framework.mark_written(part)
    else:
        results = call.run(tensors, addresses, scalars)
        for part, result in zip(outs, results if call.is_split else [results], strict=True):
            part[...] = result
    return out


def forget_calls() -> None:
    """Makes later calls look for their choices again."""
    forget_plans()
    _calls.clear()
