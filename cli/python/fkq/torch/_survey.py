"""Watches one call of a model: which layers state which jobs, and which are left to PyTorch."""

import re
from collections import defaultdict
from typing import Any

from torch import Tensor, fx, nn

from .._jobs import Json
from . import _fused, _operators
from ._chains import PRODUCTS, obstacle
from ._nodes import arguments

_FUSED = (_fused.conv, _fused.gemm, _fused.grouped_gemm, _fused.gated_gemm)
_LAYERS = (nn.Linear, nn.Bilinear, nn.modules.conv._ConvNd, nn.RNNBase, nn.RNNCellBase)
_UNSEEN = "it did not run, or ran where Dynamo captures no graph for inference"
_OTHER_OPERATOR = "its weights go into no operator that fkq replaces"


def _source(node: fx.Node) -> fx.Node:
    """The input that a weight is a view, a cast or a scaled copy of."""
    while node.all_input_nodes and node.target not in (*_FUSED, *PRODUCTS):
        node = node.all_input_nodes[0]
    return node


class Survey:
    """`rows` has one for each call of a convolution or a product, and one for each layer that made none."""

    def __init__(self, model: nn.Module) -> None:
        self._modules = dict(model.named_modules())
        self._calls: list[Json] = []
        self._captured_layers: set[str] = set()
        # By a parameter's id. An embedding may share its weights with a layer, and makes no product.
        self._owners: dict[int, list[str]] = defaultdict(list)
        for name, module in self._modules.items():
            for parameter in module.parameters(recurse=False) if not isinstance(module, nn.Embedding) else ():
                self._owners[id(parameter)].append(re.sub(r"(^|\.)parametrizations\.\w+$", "", name))

    @property
    def rows(self) -> list[Json]:
        seen = {name for row in self._calls for name in row["layers"]}
        layers = [(name, module) for name, module in self._modules.items() if isinstance(module, _LAYERS)]
        return self._calls + [self._row_without_call(name, module) for name, module in layers if name not in seen]

    def _row_without_call(self, name: str, layer: nn.Module) -> Json:
        reason = _OTHER_OPERATOR if name in self._captured_layers else _UNSEEN
        return {"op": type(layer).__name__, "layers": [name], "used": False, "reason": reason}

    def run(self, module: fx.GraphModule, inputs: list[Any]) -> Any:
        given = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        self._captured_layers |= {name for value in inputs for name in self._owners.get(id(value), ())}
        survey = self

        class Interpreter(fx.Interpreter):
            def run_node(self, node: fx.Node) -> Any:
                result = super().run_node(node)
                survey._note(node, given)
                return result

        interpreter = Interpreter(module)
        interpreter.extra_traceback = False
        return interpreter.run(*inputs)

    def _note(self, node: fx.Node, inputs: dict[fx.Node, Tensor]) -> None:
        if node.target in _FUSED:
            row, factors = _operators.last_call(), node.args[:2]
        elif node.target in PRODUCTS:
            row = {"op": node.target.overloadpacket.__name__, "used": False, "reason": obstacle(node)}
            factors = [arguments(node)[name] for name in PRODUCTS[node.target][:2]]
        else:
            return
        owners = [name for factor in factors[1:] for name in self._owners.get(id(inputs.get(_source(factor))), ())]
        self._calls.append(row | {"layers": owners or [self._caller(node)]})

    def _caller(self, node: fx.Node) -> str:
        """The module whose code makes a product without weights. Dynamo spells its path as Python code."""
        path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", None))
        words = [word for word in re.findall(r"\w+", path)[2:] if word != "_modules"]
        ending = ".".join(["", *words])
        names = (name for name, module in self._modules.items() if type(module) is kind and f".{name}".endswith(ending))
        return next(names, "")
