"""Gives fkq the grouped products, and fuses `activation(first half) * second half` into the halves' product."""

import operator
from typing import Any, NamedTuple

from torch.fx import Graph, Node, map_arg

from . import _fused
from ._activations import Activation, activation_after
from ._chains import PRODUCTS, obstacle
from ._nodes import RESHAPES, are_equal, arguments, aten, inherit_layer, is_dense, value

_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)


class _Gate(NamedTuple):
    # The product, or the view of it that is halved.
    whole: Node
    # Zeroes some rows of the product, as transformers does with those of no expert.
    masking: Node | None
    activation: Activation
    result: Node


class _Operands(NamedTuple):
    a: Node
    b: Node
    offsets: Node | None
    bias: Node | None


def _operands(product: Node) -> _Operands | None:
    """None unless the fused operators take this product."""
    if product.target is aten._grouped_mm.default:
        given = arguments(product)
        a, b = given["self"], given["mat2"]
        is_by_rows = (value(a).dim(), value(b).dim()) == (2, 3)
        is_plain = given["bias"] is None and value(product).dtype == value(a).dtype
        return _Operands(a, b, given["offs"], None) if is_by_rows and is_plain else None
    if product.target not in (aten.mm.default, aten.addmm.default) or obstacle(product):
        return None
    a, b, bias = (name and arguments(product)[name] for name in PRODUCTS[product.target])
    return _Operands(a, b, None, bias) if bias is None or value(bias).dim() == 1 else None


def _columns_taken(part: Node) -> range | None:
    """Those of its input, if it is a slice or a part of a split along the last axis."""
    cut = part.args[0] if part.target is operator.getitem else part
    if cut.target not in (*_SPLITS, aten.slice.Tensor):
        return None
    given, whole = arguments(cut), value(cut.args[0])
    if cut.all_input_nodes != [cut.args[0]] or given["dim"] % whole.dim() != whole.dim() - 1:
        return None
    columns = range(whole.shape[-1])
    if cut is part:
        return columns[given["start"] : given["end"] : given["step"]]
    start = sum(earlier.shape[-1] for earlier in value(cut)[: part.args[1]])
    return columns[start : start + value(part).shape[-1]]


def _halves(whole: Node) -> list[Node] | None:
    """In order, if they are all that uses it."""
    parts = [part for user in whole.users for part in (user.users if user.target in _SPLITS else [user])]
    by_columns = {_columns_taken(part): part for part in parts}
    columns = value(whole).shape[-1]
    halves = [range(columns // 2), range(columns // 2, columns)]
    return [by_columns[half] for half in halves] if len(parts) == 2 and by_columns.keys() == set(halves) else None


def _is_zero(filler: Any) -> bool:
    if not isinstance(filler, Node):
        return bool(filler == 0)
    place = {aten.scalar_tensor.default: 0, aten.full.default: 1}.get(filler.target)
    return place is not None and filler.args[place] == 0 and value(filler).dim() == 0


def _masking_after(product: Node) -> Node | None:
    """The gate of zeros is zero, so such a step may follow the gate instead."""
    if len(product.users) != 1:
        return None
    [user] = product.users
    if user.target is aten.masked_fill.Scalar:
        kept, mask, filler = user.args
    elif user.target is aten.where.self:
        mask, filler, kept = user.args
    else:
        return None
    is_by_rows = value(mask).dim() == 2 and are_equal(value(mask).shape, [value(product).shape[0], 1])
    keeps_type = value(user).dtype == value(product).dtype
    return user if kept is product and is_by_rows and keeps_type and _is_zero(filler) else None


def _gate_after(product: Node) -> _Gate | None:
    columns = value(product).shape[-1]
    if not isinstance(columns, int) or columns % 2:
        return None
    masking = _masking_after(product)
    whole = masking or product
    while len(whole.users) == 1 and (view := next(iter(whole.users))).target in RESHAPES:
        whole = view
    if not are_equal(value(whole).shape[-1:], [columns]) or not (halves := _halves(whole)):
        return None
    activation, users = activation_after(halves[0]), list(halves[1].users)
    if not activation or len(users) != 1 or list(activation.nodes[-1].users) != users:
        return None
    [result] = users
    is_contiguous = result.target is aten.mul.Tensor and is_dense(value(result), range(value(result).dim()))
    return _Gate(whole, masking, activation, result) if is_contiguous else None


def _call(graph: Graph, target: Any, *given: Any) -> Node:
    node = graph.call_function(target, given)
    node.meta["val"] = target(*map_arg(given, value))
    return node


def _fuse_gate(graph: Graph, product: Node, operands: _Operands, gate: _Gate) -> None:
    with graph.inserting_before(gate.result):
        result = _call(graph, _fused.gated_gemm, *operands, gate.activation.name, gate.activation.clip)
        inherit_layer(result, product)
        if gate.masking:
            result = _call(
                graph, gate.masking.target, *(result if one is product else one for one in gate.masking.args)
            )
        if gate.whole.target in RESHAPES:
            result = _call(graph, aten.view.default, result, [*gate.whole.args[1][:-1], value(result).shape[-1]])
    gate.result.replace_all_uses_with(result)


def _replace_grouped(graph: Graph, product: Node, operands: _Operands) -> None:
    with graph.inserting_before(product):
        result = _call(graph, _fused.grouped_gemm, operands.a, operands.b, operands.offsets)
    inherit_layer(result, product)
    product.replace_all_uses_with(result)


def fuse_compound_products(graph: Graph) -> None:
    for product in list(graph.nodes):
        if not (operands := _operands(product)):
            continue
        if gate := _gate_after(product):
            _fuse_gate(graph, product, operands, gate)
        elif operands.offsets and are_equal(value(product).stride(), [value(product).shape[1], 1]):
            _replace_grouped(graph, product, operands)
    graph.eliminate_dead_code()
