"""The pass: puts `fkq::` operators in place of the convolutions and products of a functional ATen graph."""

import functools
from collections import defaultdict
from collections.abc import Hashable

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node

from .._views import channels_to_last
from . import _fused
from ._chains import PRODUCTS, Chain, Step, longest_chain, obstacle, permutation
from ._nodes import arguments, aten, base_of, geometry_of, hint, inherit_layer, is_cast, is_dense, is_input, value
from ._policy import Policy
from ._rewriter import ALIGNED_ELEMENTS, Rewriter
from ._transposed import convolve_phases, has_phases
from ._weights import Norms, Pack


def fuse(graph: Graph, policy: Policy) -> None:
    """Its outputs keep their values, up to rounding, and their strides."""
    with torch.no_grad(), torch._C._DisableAutocast(), enable_python_dispatcher():
        graph.eliminate_dead_code()
        _Fuser(graph, policy).run()


class _Fuser:
    """Chains hold old nodes. What the rewriter returns, and takes, are new ones."""

    def __init__(self, graph: Graph, policy: Policy) -> None:
        self._policy = policy
        self._chains: list[Chain] = []
        self._left: list[Node] = []
        taken: set[Node] = set()
        for product in (node for node in graph.nodes if node.target in PRODUCTS):
            if obstacle(product) or self._runs_as_phases(product):
                self._left.append(product)
                continue
            chain = longest_chain(product, taken)
            policy.shorten(chain)
            taken.update(chain.nodes)
            self._chains.append(chain)
        self._rewriter = Rewriter(graph, drops_clones=not policy.is_compiled)
        self._norms = Norms(self._rewriter, policy, self._chains)
        self._packs: dict[Hashable, Pack] = defaultdict(lambda: Pack(self._rewriter))

    def run(self) -> None:
        if not self._chains and not any(map(self._runs_as_phases, self._left)):
            return
        groups = self._policy.siblings(self._chains)
        self._fill_packs(groups)
        for chain in self._chains:
            self._rewriter.replace(chain.nodes, functools.partial(self._emit_chain, chain))
        for group in groups:
            if self._policy.has_constant_weights(group[0]) or self._pack(group[0]).holds((group[0], "weights")):
                self._rewriter.replace([chain.product for chain in group], functools.partial(self._emit_joined, group))
        for node in self._left:
            if self._policy.channels_last and node.target is aten.convolution.default:
                self._rewriter.replace([node], functools.partial(self._emit_left_conv, node))
        self._rewriter.run()

    def _runs_as_phases(self, product: Node) -> bool:
        return self._policy.is_compiled and self._policy.channels_last and has_phases(product)

    def _pack(self, chain: Chain) -> Pack:
        return self._packs[value(chain.second).dtype, value(chain.second).device]

    def _fill_packs(self, groups: list[list[Chain]]) -> None:
        for group in groups:
            if not self._policy.has_constant_weights(group[0]):
                self._pack(group[0]).add((group[0], "weights"), [chain.second for chain in group], (1, 0))
                if group[0].bias:
                    self._pack(group[0]).add((group[0], "bias"), [chain.bias for chain in group], (0,))
        for chain in filter(self._has_filters_to_pack, self._chains):
            self._pack(chain).add(chain.second, [chain.second], channels_to_last(value(chain.second).dim()))

    def _has_filters_to_pack(self, chain: Chain) -> bool:
        """Otherwise its plan would copy them to channels last, in a launch of its own."""
        policy, filters = self._policy, value(chain.second)
        if not (policy.is_compiled and policy.channels_last and chain.is_conv and is_input(chain.second)):
            return False
        if policy.are_constant([chain.second]) or (chain.step("norm", "scale") and policy.scales_weights(chain)):
            return False
        is_aligned = isinstance(filters.numel(), int) and filters.numel() % ALIGNED_ELEMENTS == 0
        return is_aligned and not is_dense(filters, channels_to_last(filters.dim()))

    def _emit_chain(self, chain: Chain) -> None:
        rewriter, dtype = self._rewriter, value(chain.product).dtype
        scale, bias = self._scale_and_bias(chain)
        weights = self._weights(chain)
        if scale and self._policy.scales_weights(chain):
            weights = rewriter.cast(rewriter.call(aten.mul.Tensor, weights, self._over_weights(chain, scale)), dtype)
            scale = None
        vectors = [vector and rewriter.cast(vector, dtype) for vector in (bias, scale)]
        activation = (chain.step("activation") or Step("activation", [])).activation
        if chain.is_conv:
            result = self._call_conv(chain, weights, vectors, activation)
        else:
            addend = self._addend(chain, tuple(range(value(chain.product).dim())))
            result = rewriter.call(_fused.gemm, rewriter.new(chain.first), weights, addend, *vectors, *activation)
        inherit_layer(result, chain.product)

        rewriter.assign(chain.product, result)
        for step in chain.steps:
            if step.kind == "view" and step.nodes[0].target is not aten.clone.default:
                result = rewriter.repeat(step.nodes[0])
            for node in step.nodes:
                rewriter.assign(node, result)

    def _over_weights(self, chain: Chain, scale: Node) -> Node:
        """A factor for each of the output's channels, in a shape that broadcasts over the weights."""
        rewriter, shape = self._rewriter, value(chain.second).shape
        if not chain.is_transposed:
            return rewriter.reshape(scale, [-1] + [1] * (len(shape) - 1) if chain.is_conv else [-1])
        # The second axis has a group's channels, and the first tells the group.
        groups = arguments(chain.product)["groups"]
        by_group = rewriter.reshape(scale, [groups, 1, -1])
        repeated = rewriter.call(aten.expand.default, by_group, [-1, int(shape[0]) // groups, -1])
        return rewriter.reshape(repeated, [int(shape[0]), -1] + [1] * (len(shape) - 2))

    def _call_conv(self, chain: Chain, w: Node, vectors: list[Node | None], activation: tuple[str, float]) -> Node:
        rewriter = self._rewriter
        x, rank = rewriter.new(chain.first), value(chain.product).dim()
        is_last = self._policy.writes_channels_last(chain)
        if self._policy.is_compiled and self._policy.channels_last:
            # A tensor that Inductor computes can have any layout for nothing.
            if not is_input(base_of(x)) and hint(value(x).stride(1)) != 1:
                x = rewriter.dense(x, channels_to_last(rank))
            if not is_input(base_of(w)) or self._policy.are_constant([chain.second]):
                w = rewriter.dense(w, channels_to_last(rank))
        residual = self._addend(chain, channels_to_last(rank) if is_last else tuple(range(rank)))
        return rewriter.call(_fused.conv, x, w, residual, *vectors, *geometry_of(chain.product), *activation, is_last)

    def _weights(self, chain: Chain) -> Node:
        """The operators take any strides, so this looks through a copy that only changes those."""
        rewriter, weights = self._rewriter, chain.second
        if chain.is_conv and self._pack(chain).holds(weights):
            order = channels_to_last(value(weights).dim())
            copy = rewriter.reshape(self._pack(chain).copy(weights), [value(weights).shape[axis] for axis in order])
            return rewriter.unpermute(copy, order)
        source = weights.args[0] if is_cast(weights) else weights
        if chain.is_conv and source.target is aten.clone.default and is_input(source.args[0]):
            return rewriter.cast(source.args[0], value(weights).dtype)
        return rewriter.new(weights)

    def _scale_and_bias(self, chain: Chain) -> tuple[Node | None, Node | None]:
        rewriter = self._rewriter
        scale, bias = None, chain.bias and rewriter.new(chain.bias)
        for step in chain.steps:
            if step.kind == "norm":
                scale, bias = self._norms.factors(chain)
            elif step.kind == "shift":
                shift = rewriter.reshape(rewriter.new(step.operand), [-1])
                bias = rewriter.call(aten.add.Tensor, bias, shift) if bias else shift
            elif step.kind == "scale":
                factor = rewriter.reshape(rewriter.new(step.operand), [-1])
                scale = rewriter.call(aten.mul.Tensor, scale, factor) if scale else factor
                bias = bias and rewriter.call(aten.mul.Tensor, bias, factor)
        return scale, bias

    def _addend(self, chain: Chain, order: tuple[int, ...]) -> Node | None:
        """In the product's own shape, and laid out as its output is."""
        rewriter, residual = self._rewriter, chain.step("residual")
        if not residual:
            return chain.addend and rewriter.new(chain.addend)
        addend = rewriter.new(residual.operand)
        views = [step.nodes[0] for step in chain.steps[: chain.steps.index(residual)] if step.kind == "view"]
        for view in reversed(views):
            if axes := permutation(view):
                addend = rewriter.unpermute(addend, axes)
            elif view.target is not aten.clone.default:
                shape = value(view.args[0]).shape
                addend = rewriter.reshape(addend, [size if isinstance(size, int) else -1 for size in shape])
        return rewriter.dense(addend, order)

    def _emit_joined(self, group: list[Chain]) -> None:
        rewriter, leader = self._rewriter, group[0]
        widths = [chain.channels for chain in group]
        if self._policy.has_constant_weights(leader):
            rows = rewriter.call(
                aten.cat.default, [rewriter.permute(rewriter.new(one.second), (1, 0)) for one in group]
            )
            bias = leader.bias and rewriter.call(aten.cat.default, [rewriter.new(one.bias) for one in group])
        else:
            rows = rewriter.reshape(self._pack(leader).copy((leader, "weights")), [sum(widths), -1])
            bias = leader.bias and self._pack(leader).copy((leader, "bias"))
        factors = rewriter.new(leader.first), rewriter.permute(rows, (1, 0))
        whole = rewriter.call(_fused.gemm, *factors, None, bias, None, "identity", 0.0)
        for chain, part in zip(group, rewriter.slices(whole, 1, widths), strict=True):
            rewriter.assign(chain.product, part)

    def _emit_left_conv(self, node: Node) -> None:
        if self._runs_as_phases(node):
            self._rewriter.assign(node, convolve_phases(self._rewriter, node))
            return
        # PyTorch gives a convolution over one axis its channels first. One copy then serves all its readers.
        result = self._rewriter.repeat(node)
        self._rewriter.assign(node, self._rewriter.dense(result, channels_to_last(value(node).dim())))
