"""The keys of a job, as Python arguments. docs/jobs.md says what each means."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from ._errors import refusal
from ._tables import dtype_names, operations

Json = dict[str, Any]
Tune = Literal["off", "auto", "now", "exhaustive"]
# A name such as "gemm", or the function of that name.
Operation = str | Callable[..., Any]


class Keys(TypedDict, total=False):
    out: Any
    alpha: float
    activation: str | None
    clip: float | None
    dtype: Any
    out_dtype: Any
    split: Sequence[int] | None
    tune: Tune
    allow_tf32: bool
    deterministic: bool
    workspace_limit: int | str | None
    family: str | None
    name: str | None
    device: str | None
    priority: int
    calls: float


class GemmKeys(Keys, total=False):
    c: Any
    bias: Any
    scale_a: Any
    scale_b: Any
    offsets: Any
    block: Sequence[int] | None
    gate: bool
    beta: float
    trans_a: bool
    trans_b: bool
    sparse: Literal["a", "b"] | None


class PassKeys(Keys, total=False):
    """What every pass of a convolution takes."""

    residual: Any
    layout: str
    w_layout: str | None
    stride: int | Sequence[int]
    dilation: int | Sequence[int]
    padding: int | str | Sequence[int | Sequence[int]]
    groups: int


class ConvKeys(PassKeys, total=False):
    bias: Any
    scale: Any


class TransposeKeys(ConvKeys, total=False):
    output_padding: int | Sequence[int]


# The key that holds a gradient's shape. A call takes it after the two factors.
SHAPE_KEYS = {"conv_backward_data": "x_shape", "conv_backward_weight": "w_shape"}


def operation_name(operation: Operation) -> str:
    name = operation if isinstance(operation, str) else getattr(operation, "__name__", None)
    if name not in operations():
        known = " or ".join(map(json.dumps, operations()))
        raise refusal(f"the operation must be {known}, but is {name or type(operation).__name__}")
    return str(name)


def given_keys(keys: Mapping[str, Any]) -> Json:
    """In the one spelling that the package looks for."""
    return {key.lower().replace("-", "_"): value for key, value in keys.items() if value is not None}


def job_dtype(role: str, dtype: object) -> str:
    name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    if name not in dtype_names():
        wanted = "int32" if role == "offsets" else "fp32" if "scale" in role else "int8 or to a float type"
        raise refusal(f"{role} holds {name} values: convert them to {wanted}")
    return dtype_names()[name]


def array_dtype(role: str, values: Any) -> str:
    """Refuses a NumPy array that a job cannot hold."""
    if isinstance(values, np.ma.MaskedArray):
        raise refusal(f"{role} is a masked array, and a job knows no masks: fill it first")
    return job_dtype(role, values.dtype)


def is_channels_last(layout: object) -> bool:
    return str(layout).lower().replace("-", "_") in ("nhwc", "ndhwc", "nwc", "nlc", "channels_last")


def channel_axis(operation: str, keys: Mapping[str, Any]) -> int:
    """The axis of the output that `split` cuts. It may count from the end."""
    axis = int(operations()[operation]["channel_axis"])
    return -1 if axis == 1 and is_channels_last(keys.get("layout")) else axis


def per_axis(given: Any, axes: int) -> list[Any]:
    """A key that is one value, a list of one, or one for each axis."""
    values = list(given) if isinstance(given, (list, tuple)) or np.ndim(given) else [given]
    return values * axes if len(values) == 1 else values


def _plain(value: Any) -> Any:
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, np.dtype) or type(value).__name__ == "dtype":
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"no key takes a {type(value).__name__}")


def to_line(request: Json) -> str:
    try:
        return json.dumps(request, default=_plain, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise refusal(f"the job cannot be written as JSON: {error}") from None
