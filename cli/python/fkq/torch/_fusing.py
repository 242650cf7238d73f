"""Rewrites a graph: each Linear or Conv takes in the batch norm, residual and activation that follow it."""

import itertools
import operator
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from .._jobs import Json
from ._layers import fused, is_replaceable
from ._tracing import Facts, add_in_place, observe, trace

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_IDENTITIES = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_ADDITIONS = (operator.add, add_in_place, torch.add, "add", "add_")
# By a module's type, a function, or a method's name.
_ACTIVATIONS = {
    spelling: name
    for name, spellings in {
        "relu": (nn.ReLU, functional.relu, torch.relu, torch.relu_, "relu", "relu_"),
        "relu6": (functional.relu6,),
        "relux": (nn.ReLU6, nn.Hardtanh, functional.hardtanh, functional.hardtanh_),
        "sigmoid": (nn.Sigmoid, torch.sigmoid, "sigmoid", "sigmoid_"),
        "tanh": (nn.Tanh, torch.tanh, "tanh", "tanh_"),
        "silu": (nn.SiLU, functional.silu),
        "gelu": (nn.GELU, functional.gelu),
    }.items()
    for spelling in spellings
}
# What these give depends on how a tensor lies in memory.
_LAYOUT_READERS = ("as_strided", "as_strided_", "stride", "is_contiguous", "view_as", "view_as_complex", "data_ptr")


def fuse(model: nn.Module, arguments: tuple[Any, ...], channels_last: bool | None) -> fx.GraphModule | None:
    """The model's rewritten graph, or None if it has no faithful one."""
    if not (found := trace(model, arguments)):
        return None
    fuser = _Fuser(*found)
    if channels_last is None:
        # Tensor cores want the channels last. With few layers, the copies at both ends would cost more.
        is_half = arguments[0].is_cuda and any(one.element_size() == 2 for one in model.parameters())
        channels_last = is_half and fuser.count_convolutions() > 2
    channels_last = channels_last and fuser.tolerates_other_layouts()
    fuser.rewrite(channels_last)
    return fuse(model, arguments, False) if channels_last and not _is_sound(found[0], arguments) else found[0]


def _is_sound(traced: fx.GraphModule, arguments: tuple[Any, ...]) -> bool:
    """In the new layout a copy may have become a view, and code that the trace does not see into may fail."""
    try:
        return _Fuser(traced, observe(traced, arguments)[1]).tolerates_other_layouts()
    except RuntimeError:
        return False


class _Fuser:
    def __init__(self, traced: fx.GraphModule, facts: dict[fx.Node, Facts]) -> None:
        self._traced, self._facts = traced, facts

    def count_convolutions(self) -> int:
        return sum(isinstance(self._module(node), (nn.Conv1d, nn.Conv2d, nn.Conv3d)) for node in self._facts)

    def tolerates_other_layouts(self) -> bool:
        """In another layout, a view may become a copy. That matters only to a model that writes to shared memory."""
        for node, facts in self._facts.items():
            is_retyped = node.target == "view" and facts.form and facts.form[1] != self._dtype(node.args[0])
            if is_retyped or getattr(node.target, "__name__", node.target) in _LAYOUT_READERS:
                return False
            if any(self._is_shared(written) for written in facts.overwrites):
                return False
        return True

    def rewrite(self, channels_last: bool) -> None:
        graph = self._traced.graph
        if channels_last:
            self._hide_layout()
        for number, node in enumerate(list(graph.nodes)):
            module = self._module(node) if node in self._facts else None
            if module is not None and is_replaceable(module) and len(node.args) == 1:
                self._fuse(node, module, f"fkq_{number}_{node.name}", channels_last)
        self._traced.delete_all_unused_submodules()
        graph.lint()
        self._traced.recompile()

    def _fuse(self, node: fx.Node, module: nn.Module, name: str, channels_last: bool) -> None:
        chain = [node]
        rank = len(self._shape(node))
        norm = residual = None
        activation: Json = {}
        place = node

        follower = self._follower(chain)
        if follower and self._is_foldable(self._module(follower), module, rank):
            norm = self._module(follower)
            chain.append(follower)
            follower = self._follower(chain)
        if follower and (residual := self._residual(chain, follower)):
            # The residual may be computed later than the layer was.
            chain.append(place := follower)
            follower = self._follower(chain)
        if follower and (activation := self._activation(follower)):
            chain.append(follower)

        self._traced.add_submodule(name, fused(module, norm, rank, activation, channels_last))
        with self._traced.graph.inserting_before(place):
            joined = self._traced.graph.call_module(name, (node.args[0], residual) if residual else node.args)
        self._facts[joined] = Facts(self._facts[node].form)
        chain[-1].replace_all_uses_with(joined)
        for link in reversed(chain):
            self._traced.graph.erase_node(link)
            del self._facts[link]

    def _follower(self, chain: list[fx.Node]) -> fx.Node | None:
        """The only user of the chain's value. Layers that do nothing at inference join the chain on the way."""
        while len(chain[-1].users) == 1:
            [user] = chain[-1].users
            module = self._module(user)
            if module is not None and "forward" in vars(module):
                return None
            if type(module) not in _IDENTITIES:
                return user if user in self._facts else None
            chain.append(user)
        return None

    @staticmethod
    def _is_foldable(norm: Any, module: nn.Module, rank: int) -> bool:
        """A batch norm scales the second axis, which must be the one that the layer's filters make."""
        return type(norm) in _NORMS and norm.running_var is not None and rank == module.weight.dim()

    def _residual(self, chain: list[fx.Node], node: fx.Node) -> fx.Node | None:
        if node.op == "call_module" or node.target not in _ADDITIONS or len(node.args) != 2 or node.kwargs:
            return None
        others = [argument for argument in node.args if argument is not chain[-1]]
        if len(others) != 1 or not isinstance(others[0], fx.Node):
            return None
        facts = self._facts.get(others[0])
        overwrites_other = bool(self._facts[node].overwrites) and node.args[0] is not chain[-1]
        if not facts or facts.form != self._facts[chain[0]].form or overwrites_other:
            return None
        # The layer will read its input only here, so nothing on the way may change that.
        later = itertools.dropwhile(lambda one: one is not chain[0], self._traced.graph.nodes)
        between = itertools.takewhile(lambda one: one is not node, later)
        return None if any(one in self._facts and self._facts[one].overwrites for one in between) else others[0]

    def _activation(self, node: fx.Node) -> Json:
        module = self._module(node)
        name = _ACTIVATIONS.get(node.target if module is None else type(module)) if node.op != "output" else None
        if name is None or len(node.all_input_nodes) != 1:
            return {}
        options = (
            vars(module) if module else dict(zip(("min_val", "max_val"), node.args[1:], strict=False)) | node.kwargs
        )
        if name == "gelu" and options.get("approximate") == "tanh":
            name = "gelu_tanh"
        if name != "relux":
            return {"activation": name}
        if options.get("min_val") != 0 or not 0 < (clip := options.get("max_val", 1.0)) < float("inf"):
            return {}
        return {"activation": "relu6"} if clip == 6 else {"activation": "relux", "clip": clip}

    def _hide_layout(self) -> None:
        """Lets `view` copy where it now must, and gives the caller contiguous outputs where the model did."""
        graph = self._traced.graph
        for node in list(graph.nodes):
            if node.op == "call_method" and node.target == "view" and not node.kwargs:
                node.target = "reshape"
            for value in node.all_input_nodes if node.op == "output" else ():
                if self._facts[value].is_contiguous and len(self._shape(value)) > 1:
                    with graph.inserting_before(node):
                        node.replace_input_with(value, graph.call_method("contiguous", (value,)))

    def _is_shared(self, node: fx.Node) -> bool:
        """Whether some other node that is still read may hold this one's memory."""
        if any(self._facts[user].is_view and user.op != "output" for user in node.users):
            return True
        facts = self._facts[node]
        sources = node.all_input_nodes[:1] if facts.is_view else facts.overwrites
        return any((facts.is_view and len(one.users) > 1) or self._is_shared(one) for one in sources)

    def _module(self, node: fx.Node) -> Any:
        return self._traced.get_submodule(node.target) if node.op == "call_module" else None

    def _shape(self, node: fx.Node) -> Any:
        return (self._facts[node].form or ((), None))[0]

    def _dtype(self, node: fx.Node) -> Any:
        return (self._facts[node].form or ((), None))[1]
