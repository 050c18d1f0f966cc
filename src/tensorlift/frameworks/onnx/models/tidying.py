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
    RemoveUnusedNodesPass()(model)
    for node in model.graph.all_nodes():
        node.attributes.pop("training_mode", None)  # That pass spells the default out.


def _merge_transposes(first: ir.Node, second: ir.Node) -> None:
    inner, outer = (node.attributes["perm"].as_ints() for node in (first, second))
    order, source, result = [inner[axis] for axis in outer], first.inputs[0], second.outputs[0]
    assert source is not None
    second.replace_input_with(0, source)
    second.attributes["perm"] = ir.AttrInt64s("perm", order)
    if order == sorted(order) and not result.is_graph_output():
        result.replace_all_uses_with(source)
