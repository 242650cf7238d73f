"""torch.compile(model, backend="fkq"): Inductor, with fkq's pass after Inductor's own patterns and before freezing."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._inductor import config, pattern_matcher
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.decomposition import select_decomp_table
from torch.utils._pytree import tree_leaves

from . import _operators
from ._attention import expose_products
from ._compound import fuse_compound_products
from ._fusing import fuse
from ._nodes import BATCH_NORMS, has_tag, is_input
from ._policy import Policy, wants_channels_last
from ._training import replace_convolutions

_unfused_norms = pattern_matcher.PatternMatcherPass()


@pattern_matcher.register_graph_pattern(
    pattern_matcher.CallFunctionVarArgs(list(BATCH_NORMS)), pass_dict=_unfused_norms
)
def _decompose_norm(match: Any, *arguments: Any) -> None:
    match.replace_by_example(lambda *given: match.output_node().target(*given), arguments, run_functional_passes=False)


def _decompositions() -> dict[Any, Callable[..., Any]]:
    """Inductor's, except that batch norms stay whole until the pass has seen them."""
    return {target: function for target, function in select_decomp_table().items() if target not in BATCH_NORMS}


def _constants(graph: fx.Graph) -> set[fx.Node]:
    """What freezing will compute once. The parameters are the first inputs."""
    context = torch._guards.TracingContext.try_get()
    if not config.freezing or torch.is_grad_enabled() or context is None:
        return set()
    found = set(graph.find_nodes(op="placeholder")[: len(context.params_flat_unwrap_subclasses or ())])
    for node in graph.nodes:
        is_pure = node.op == "call_function" and not has_tag(node, "nondeterministic_seeded")
        if node.op == "get_attr" or (is_pure and found.issuperset(node.all_input_nodes)):
            found.add(node)
    return found


@functools.cache
def _source_digest() -> str:
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    ).hexdigest()


def _fuse_for_inference(graph: fx.Graph) -> None:
    pattern_matcher.stable_topological_sort(graph)
    fuse_compound_products(graph)
    fuse(graph, Policy(is_compiled=True, channels_last=wants_channels_last(graph), constants=_constants(graph)))
    _unfused_norms.apply(graph)


class _Pass(CustomGraphPass):
    def __init__(self, users_passes: Any, own: Callable[[fx.Graph], None]) -> None:
        listed = users_passes if isinstance(users_passes, (list, tuple)) else [users_passes]
        self._users_passes = [one for one in listed if one is not None]
        self._own = own

    def __call__(self, graph: fx.Graph) -> None:
        for users_pass in self._users_passes:
            users_pass(graph)
        self._own(graph)

    def uuid(self) -> Any:
        """Enters the keys of Inductor's caches. None turns them off."""
        others = [one.uuid() if isinstance(one, CustomGraphPass) else None for one in self._users_passes]
        return None if None in others else (_source_digest(), *others)


def _with_pass(options: dict[str, Any], hook: str, own: Callable[[fx.Graph], None]) -> dict[str, Any]:
    """Inductor's options, with a pass after any that the user has in that hook."""
    return options | {hook: _Pass(options.get(hook, getattr(config, hook)), own)}


def _needs_gradients(module: fx.GraphModule) -> bool:
    computed = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes if not is_input(node)])
    return any(isinstance(one, torch.Tensor) and not one.is_leaf for one in computed)


class _Backend:
    __name__ = "fkq"

    def __call__(
        self, module: fx.GraphModule, inputs: Sequence[Any], mode: str | None = None, options: Any = None
    ) -> Any:
        inductor = torch._TorchCompileInductorWrapper(mode, options, None)
        _operators.serve_fused()
        if _needs_gradients(module):
            patches = _with_pass(inductor.config, "post_grad_custom_post_pass", replace_convolutions)
            return compile_fx(module, inputs, config_patches=patches)
        expose_products(module)
        patches = _with_pass(inductor.config, "joint_custom_post_pass", _fuse_for_inference)
        with config.patch(patches):
            decompositions = _decompositions()
        return compile_fx(module, inputs, config_patches=patches, decompositions=decompositions)

    def reset(self) -> None:
        """For torch.compiler.reset."""
        torch._TorchCompileInductorWrapper("reduce-overhead", None, None).reset()


backend = _Backend()
