"""Code that Dynamo fails on runs in PyTorch.

Dynamo then skips that code for good. But it also fails on an input that the model itself refuses, and one bad input
must not cost all later calls their speed. So the skips of a call that raises are undone.
"""

import contextlib
import contextvars
import logging
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import torch
from torch._dynamo.convert_frame import ConvertFrame
from torch._dynamo.eval_frame import OptimizeContext, set_code_exec_strategy
from torch._dynamo.types import ConvertFrameReturn, FrameAction, FrameExecStrategy

# The code that this call has had skipped, and the error that caused it, if any.
_skipped: contextvars.ContextVar[dict[CodeType, Exception | None]] = contextvars.ContextVar("skipped")
_log = logging.getLogger("fkq")


class _SkippingConverter(ConvertFrame):
    def __call__(self, frame: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            result = super().__call__(frame, *arguments, **keywords)
        except Exception as error:
            _skipped.get()[frame.f_code] = error
            return ConvertFrameReturn()
        if result.frame_exec_strategy.cur_action == FrameAction.SKIP:
            _skipped.get()[frame.f_code] = None
        return result

    @property
    def _clone_with_backend(self) -> Callable[[Any], Any]:
        """Dynamo uses a clone inside a DistributedDataParallel model."""
        clone = super()._clone_with_backend
        return lambda backend: _make_skipping(clone(backend))


def _make_skipping(converter: Any) -> Any:
    converter.__class__ = _SkippingConverter
    return converter


@contextlib.contextmanager
def _undoing_skips_on_error() -> Iterator[None]:
    skipped: dict[CodeType, Exception | None] = {}
    token = _skipped.set(skipped)
    try:
        yield
    except BaseException:
        for code in skipped:
            set_code_exec_strategy(code, FrameExecStrategy(FrameAction.DEFAULT, FrameAction.DEFAULT))
        raise
    finally:
        _skipped.reset(token)
    for code, error in skipped.items():
        if error is not None:
            _log.warning(
                "%s in %s runs in PyTorch, since Dynamo fails on it: %s", code.co_name, code.co_filename, error
            )


def compile_or_skip(function: Callable[..., Any], backend: Callable[..., Any]) -> Callable[..., Any]:
    context = torch._dynamo.optimize(backend)
    # There is no converter where Dynamo is disabled.
    if isinstance(context, OptimizeContext):
        _make_skipping(context.callback._torchdynamo_orig_backend)
    return _undoing_skips_on_error()(context(function))
