"""Builds ONNX graphs by running pivot programs on symbolic tensors.

Inside `with Builder(name)`, each op that is applied adds its nodes to the graph. The rules for
tensor ops are in `writing/`, which must have been imported.
"""

from tensorlift.frameworks.onnx.building.evaluating import Evaluator, apply, build, writes
from tensorlift.frameworks.onnx.building.graphs import Builder, constant, current_builder
from tensorlift.frameworks.onnx.building.helpers import helper
from tensorlift.frameworks.onnx.building.nodes import cast, node, nodes
from tensorlift.frameworks.onnx.building.operands import as_size, as_tensor, promoted, shape_tensor
from tensorlift.frameworks.onnx.building.subgraphs import if_else, loop, scan
from tensorlift.frameworks.onnx.building.tensors import Tensor

__all__ = [
    "Builder",
    "Evaluator",
    "Tensor",
    "apply",
    "as_size",
    "as_tensor",
    "build",
    "cast",
    "constant",
    "current_builder",
    "helper",
    "if_else",
    "loop",
    "node",
    "nodes",
    "promoted",
    "scan",
    "shape_tensor",
    "writes",
]
