"""Removes the nodes that only undo one another."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass


def tidy(model: ir.Model) -> None:
    for node in [*model.graph.all_nodes()]:
        source = node.inputs[0] if node.inputs else None
        earlier = source.producer() if source is not None else None
        if earlier is not None and earlier.op_type == node.op_type == "Transpose":
            _merge_transposes(earlier, node)
        if _keeps_order(node):
            _skip_reshapes(node)
    RemoveUnusedNodesPass()(model)
    for node in model.graph.all_nodes():
        node.attributes.pop("training_mode", None)  # That pass spells the default out.


def _keeps_order(node: ir.Node) -> bool:
    """Whether the node only gives its input another shape."""
    if node.op_type == "Transpose" and (shape := node.outputs[0].shape) is not None:
        moved = [axis for axis, size in zip(node.attributes["perm"].as_ints(), shape) if size != 1]
        return moved == sorted(moved)
    return node.op_type in ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def _skip_reshapes(last: ir.Node) -> None:
    """Finds the result of a row of such nodes, or else their first input, further up."""
    result, source = last.outputs[0], last.inputs[0]
    while source is not None:
        if source.shape == result.shape and not result.is_graph_output():
            result.replace_all_uses_with(source)
            return
        if last.op_type == "Reshape":
            last.replace_input_with(0, source)
        earlier = source.producer()
        source = earlier.inputs[0] if earlier is not None and _keeps_order(earlier) else None


def _merge_transposes(first: ir.Node, second: ir.Node) -> None:
    inner, outer = (node.attributes["perm"].as_ints() for node in (first, second))
    order, source, result = [inner[axis] for axis in outer], first.inputs[0], second.outputs[0]
    assert source is not None
    second.replace_input_with(0, source)
    second.attributes["perm"] = ir.AttrInt64s("perm", order)
    if order == sorted(order) and not result.is_graph_output():
        result.replace_all_uses_with(source)
