"""The pass for training: puts `fkq::` operators in place of the convolutions of a forward or a backward graph.

It fuses nothing, since the backward pass reads the values between the steps, and each tensor keeps its layout.
"""

from typing import Any

from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node, map_arg

from . import _fused
from ._chains import obstacle
from ._nodes import RESHAPES, arguments, aten, geometry_of, hint, value

# Its place among the results of `convolution_backward`.
_BIAS_GRADIENT = 2


def replace_convolutions(graph: Graph) -> None:
    replacers = {aten.convolution.default: _replace_forward, aten.convolution_backward.default: _replace_backward}
    for node in list(graph.nodes):
        if node.target in replacers and not obstacle(node):
            with graph.inserting_before(node), enable_python_dispatcher():
                replacers[node.target](node)


def _call(graph: Graph, operator: Any, *given: Any) -> Node:
    new = graph.call_function(operator, given)
    new.meta["val"] = operator(*map_arg(given, value))
    return new


def _replace(old: Node, operator: Any, *given: Any) -> None:
    old.replace_all_uses_with(_call(old.graph, operator, *given))
    old.graph.erase_node(old)


def _is_traced_with_channels_last(node: Node) -> bool:
    """Axes of size 1 count too. If a saved value had other strides, they would be constants of the backward graph."""
    traced = value(node)
    is_single_pixel = all(hint(size) == 1 for size in traced.shape[2:])
    return hint(traced.stride(1)) == 1 and (not is_single_pixel or hint(traced.stride(-1)) > 1)


def _replace_forward(node: Node) -> None:
    given = arguments(node)
    tensors = given["input"], given["weight"], None, given["bias"], None
    _replace(node, _fused.conv, *tensors, *geometry_of(node), "identity", 0.0, _is_traced_with_channels_last(node))


def _in_own_shape(dy: Node) -> Node:
    """Inductor stores a reshaped value that has several readers in its earlier shape, as after a group norm.

    It then fails to compare strides that are products of several changing sizes. A copy is stored in the new shape,
    and joins the kernel that computes the value.
    """
    changing_sizes = sum(not isinstance(size, int) for size in value(dy).shape[2:])
    return _call(dy.graph, aten.clone.default, dy) if dy.target in RESHAPES and changing_sizes > 1 else dy


def _replace_backward(node: Node) -> None:
    dy, x, w = node.args[:3]
    dy = _in_own_shape(dy)
    for result in list(node.users):
        wanted = result.args[1]
        if wanted == _BIAS_GRADIENT:
            _replace(result, aten.sum.dim_IntList, dy, [0, *range(2, value(dy).dim())])
        else:
            is_last = _is_traced_with_channels_last(result)
            _replace(result, _fused.conv_gradient, dy, x, w, *geometry_of(node), wanted, is_last)
    node.graph.erase_node(node)
