"""Puts the nodes that a builder collected together as a model."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx.helper import find_min_ir_version_for, make_opsetid

from tensorlift.frameworks.onnx.building.naming import Names
from tensorlift.frameworks.onnx.building.tensors import Tensor

HELPERS = "helpers"
"""The domain of the functions that a model defines for itself."""


@dataclass(eq=False)
class Frame:
    """The main graph or a subgraph, which sees the values of the frames around it."""

    inputs: list[ir.Value] = field(default_factory=list)
    nodes: list[ir.Node] = field(default_factory=list)
    results: dict[Hashable, list[Tensor]] = field(default_factory=dict)
    """What has been computed here, so that it is not computed again."""
    unnamed: list[ir.Value] = field(default_factory=list)
    """The values that were made since the last assignment."""


@dataclass(eq=False)
class Body:
    """A finished subgraph."""

    name: str
    frame: Frame
    outputs: list[ir.Value]


class Assembly:
    """Drops what no output needs, names the rest, and makes graphs and functions of it."""

    def __init__(
        self, names: Names, bodies: Mapping[ir.Node, Mapping[str, Body]], helpers: Sequence[Body]
    ) -> None:
        self.names = names
        self.bodies = bodies
        self.helpers = {helper.name: helper for helper in helpers}
        self.needed: set[ir.Value] = set()
        self.called: dict[str, Body] = {}

    def model(self, main: Body, opset: int, description: str | None) -> ir.Model:
        self.prune(main)
        constants: dict[ir.Value, None] = {}
        graph = self.graph(main, constants)
        self.names.settle(constants)
        for value in constants:
            graph.register_initializer(value)
        imports = {"": opset, **({HELPERS: 1} if self.called else {})}
        graph.opset_imports.update(imports)
        return ir.Model(
            graph,
            ir_version=find_min_ir_version_for([make_opsetid("", opset)]),
            producer_name="tensorlift",
            producer_version=importlib.metadata.version("tensorlift"),
            doc_string=description,
            functions=[self.function(body, imports) for body in self.called.values()],
        )

    def prune(self, body: Body) -> None:
        self.needed.update(body.outputs)
        kept = []
        for node in reversed(body.frame.nodes):
            if self.needed.isdisjoint(node.outputs):
                for position in range(len(node.inputs)):
                    node.replace_input_with(position, None)
                continue
            kept.append(node)
            self.needed.update(value for value in node.inputs if value is not None)
            for inner in self.bodies.get(node, {}).values():
                self.prune(inner)
            if node.domain == HELPERS and node.op_type not in self.called:
                self.prune(self.helpers[node.op_type])
                self.called[node.op_type] = self.helpers[node.op_type]
        body.frame.nodes = kept[::-1]

    def graph(self, body: Body, constants: dict[ir.Value, None]) -> ir.Graph:
        """The graph of `body`. The constants that it reads are added to `constants`."""
        self.names.settle(body.frame.inputs)
        for node in body.frame.nodes:
            self.names.settle(node.outputs)
            node.name = node.outputs[0].name
            constants.update((v, None) for v in node.inputs if v and v.const_value is not None)
            for key, inner in self.bodies.get(node, {}).items():
                node.attributes.add(ir.AttrGraph(key, self.graph(inner, constants)))
        return ir.Graph(body.frame.inputs, body.outputs, nodes=body.frame.nodes, name=body.name)

    def function(self, body: Body, imports: Mapping[str, int]) -> ir.Function:
        """A function sees no initializer, and serves tensors of any shape."""
        self.names.start_afresh()
        constants: dict[ir.Value, None] = {}
        graph = self.graph(body, constants)
        for value in reversed(constants):
            name = self.names.claim(self.names.wanted(value))
            assert value.const_value is not None
            own = ir.node(
                "Constant", [], {"value": ir.Tensor(value.const_value.numpy())}, name=name
            )
            own.outputs[0].name = name
            for node in graph:
                for position in (at for at, read in enumerate(node.inputs) if read is value):
                    node.replace_input_with(position, own.outputs[0])
            graph.insert_before(graph[0], own)
        for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
            value.type = value.shape = None
        graph.opset_imports.update(imports)
        return ir.Function(HELPERS, body.name, graph=graph, attributes=[])
