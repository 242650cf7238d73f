"""Code that Dynamo fails on runs in PyTorch.

Dynamo then skips that code for good, with the graphs that it already has. But the cause may be one input, which must
not cost all later calls their speed. So a skip ends with its call if that call raises, or if the code has graphs.
"""

import contextlib
import contextvars
import functools
import logging
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch._dynamo.convert_frame import ConvertFrame
from torch._dynamo.eval_frame import OptimizeContext, set_code_exec_strategy
from torch._dynamo.types import ConvertFrameReturn, FrameAction, FrameExecStrategy
from torch._subclasses import fake_tensor


class _Skip(NamedTuple):
    code: CodeType
    has_graphs: bool
    # Empty if Dynamo chose to skip it.
    failure: str


# Those of the call that is under way.
_skips: contextvars.ContextVar[list[_Skip]] = contextvars.ContextVar("skips")
_warn_once = functools.cache(logging.getLogger("fkq").warning)


@contextlib.contextmanager
def _without_shape_errors_logged() -> Iterator[None]:
    """Tracing logs a traceback for each, and PyTorch then raises the same error."""

    def is_no_traceback(record: logging.LogRecord) -> bool:
        return record.exc_info is None

    fake_tensor.log.addFilter(is_no_traceback)
    try:
        yield
    finally:
        fake_tensor.log.removeFilter(is_no_traceback)


class _SkippingConverter(ConvertFrame):
    def __call__(self, frame: Any, cache_entry: Any, *arguments: Any, **keywords: Any) -> Any:
        failure = ""
        try:
            with _without_shape_errors_logged():
                result = super().__call__(frame, cache_entry, *arguments, **keywords)
        except Exception as error:
            result, failure = ConvertFrameReturn(), f"{type(error).__name__}: {error}"
        if result.frame_exec_strategy.cur_action == FrameAction.SKIP:
            _skips.get([]).append(_Skip(frame.f_code, cache_entry is not None, failure))
        return result

    @property
    def _clone_with_backend(self) -> Callable[[Any], Any]:
        """Dynamo uses a clone inside a DistributedDataParallel model."""
        clone = super()._clone_with_backend
        return lambda backend: _make_skipping(clone(backend))


def _make_skipping(converter: Any) -> Any:
    converter.__class__ = _SkippingConverter
    return converter


def _end(skip: _Skip) -> None:
    set_code_exec_strategy(skip.code, FrameExecStrategy(FrameAction.DEFAULT, FrameAction.DEFAULT))


@contextlib.contextmanager
def _settling_skips() -> Iterator[None]:
    skips: list[_Skip] = []
    token = _skips.set(skips)
    try:
        yield
    except BaseException:
        for skip in skips:
            _end(skip)
        raise
    finally:
        _skips.reset(token)
    for skip in skips:
        if skip.has_graphs:
            _end(skip)
        if skip.failure:
            _warn_once("Dynamo fails on %s, so that runs in PyTorch. %s", skip.code.co_name, skip.failure)


def compile_or_skip(function: Callable[..., Any], backend: Callable[..., Any]) -> Callable[..., Any]:
    context = torch._dynamo.optimize(backend)
    # There is no converter where Dynamo is disabled.
    if isinstance(context, OptimizeContext):
        _make_skipping(context.callback._torchdynamo_orig_backend)
    return _settling_skips()(context(function))
