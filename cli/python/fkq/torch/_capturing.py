"""Runs a model through Dynamo and the pass. No compiler follows: the graph calls PyTorch's operators one by one."""

import contextlib
import contextvars
import functools
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx, nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from . import _operators
from ._attention import expose_products
from ._compound import fuse_compound_products
from ._fusing import fuse
from ._nodes import UPSAMPLINGS
from ._policy import Policy, wants_channels_last
from ._skipping import compile_or_skip

# While this is set, it runs each graph in place of the graph's own code.
interpreter: contextvars.ContextVar[Callable[[fx.GraphModule, list[Any]], Any] | None] = contextvars.ContextVar(
    "interpreter", default=None
)

_COMPILATIONS_PER_MODEL = 16
# Of a weight, since layers that are captured one by one share their code.
_COMPILATIONS_PER_SHAPE = 3
_numbers = itertools.count(1)
_settings: dict[str, Any] = {
    "recompile_limit": 0,
    "accumulated_recompile_limit": 0,
    # `compile_or_skip` handles them.
    "suppress_errors": False,
    # PyTorch 2.9 takes another thread's trace for one of this call.
    "error_on_nested_fx_trace": False,
    "skip_nnmodule_hook_guards": False,
    "allow_unspec_int_on_nn_module": True,
}


@contextlib.contextmanager
def _keeping_upsampling() -> Iterator[None]:
    """Tracing would turn it into dozens of operators, which only a compiler makes quick again."""
    packets = [getattr(torch.ops.aten, name) for name in UPSAMPLINGS]
    kernels = {one: dict(one.py_kernels) for packet in packets for one in (packet.default, packet.vec)}
    try:
        for overload in kernels:
            for key in (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd):
                overload.py_kernels.pop(key, None)
            overload._dispatch_cache.clear()
        yield
    finally:
        for overload, registered in kernels.items():
            overload.py_kernels.update(registered)
            overload._dispatch_cache.clear()


def _fuse(module: fx.GraphModule, inputs: list[Any], channels_last: bool | None) -> Any:
    is_last = wants_channels_last(module.graph) if channels_last is None else channels_last
    fuse_compound_products(module.graph)
    fuse(module.graph, Policy(is_compiled=False, channels_last=is_last))
    module.recompile()

    def run(*arguments: Any) -> Any:
        interpret = interpreter.get()
        return interpret(module, list(arguments)) if interpret else module.forward(*arguments)

    return make_boxed_func(run)


@functools.cache
def _backend(channels_last: bool | None) -> Callable[..., Any]:
    """Models share it, so that a layer after a graph break is compiled once for all of them."""
    to_aten = aot_autograd(
        fw_compiler=lambda module, inputs: make_boxed_func(module.forward),
        inference_compiler=functools.partial(_fuse, channels_last=channels_last),
        keep_inference_input_mutations=True,
    )

    def fkq_optimize(module: fx.GraphModule, inputs: list[Any]) -> Any:
        expose_products(module)
        with _keeping_upsampling():
            return to_aten(module, inputs)

    return fkq_optimize


def _call(model: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return model(*arguments, **keywords)


def new_caller(model: nn.Module, channels_last: bool | None) -> Callable[..., Any]:
    """A function of a model, its arguments and its keywords, for one model and its like.

    Dynamo counts compilations and notes changing sizes for each piece of code, so this gets code of its own. Models
    still share the code that follows a graph break, so its limit grows with their number.
    """
    _operators.serve_fused()
    shapes = {parameter.shape for parameter in model.parameters() if parameter.dim() > 1}
    for limit in ("recompile_limit", "accumulated_recompile_limit"):
        _settings[limit] += _COMPILATIONS_PER_MODEL + _COMPILATIONS_PER_SHAPE * len(shapes)
    code = _call.__code__.replace(co_name=f"optimized_model_{next(_numbers)}")
    function = types.FunctionType(code, {"__name__": __name__, "__builtins__": __builtins__})
    compiled = compile_or_skip(function, _backend(channels_last))

    def call(*given: Any) -> Any:
        try:
            with torch._dynamo.config.patch(_settings):
                return compiled(*given)
        except Exception:
            # This limit counts failed traces too, so bad inputs would use it up.
            _settings["accumulated_recompile_limit"] += 1
            raise

    return call
