"""Goes through the nodes of a graph, and hands each to its rule."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from tensorlift.errors import UnsupportedError
from tensorlift.fallback.nodes import Node
from tensorlift.fallback.sketching.building import SMALL, Refused, builder, constant, plain
from tensorlift.frameworks.onnx.reading.names import scopes_of, short_name
from tensorlift.frameworks.onnx.reading.table import RULES, dtype_named

WAY_ON = "docs/limits.md lists what does not translate; migrate the model's source if you have it"
_NEVER_FOLDED = ("If", "Loop", "Scan", "Dropout", "Bernoulli", "Multinomial")


def refusal(node: Any, cause: str) -> UnsupportedError:
    name = f"the node `{node.name}`" if node.name else f"the node for `{node.outputs[0].name}`"
    op = f"{node.domain}.{node.op_type}".lstrip(".")
    return UnsupportedError(f"cannot translate {name} ({op}): {cause}", help=WAY_ON)


def is_foldable(node: Any) -> bool:
    """Whether the node gives a constant for constants."""
    return not (node.domain or node.op_type in _NEVER_FOLDED or node.op_type.startswith("Random"))


class GraphReader:
    """`weights` names the initializers that are weights. The others are constants."""

    def __init__(self, model: Any, weights: Collection[str]) -> None:
        self._opset = model.opset_imports[""]
        self._producer = model.producer_name
        self._weights = weights
        self._values: dict[Any, Node] = {}

    def read(self, graph: Any, inputs: Sequence[Node], *, scoped: bool = False) -> list[Node]:
        """Emits the graph's nodes, and returns its outputs."""
        given = [value for value in graph.inputs if not value.is_initializer()]
        self._values.update(zip(given, inputs, strict=True))
        for node, scope in zip(graph, scopes_of([*graph], self._producer)):
            builder().scope = scope if scoped else ()
            try:
                self._values.update(zip(node.outputs, self._results(node)))
            except Refused as refused:
                raise refusal(node, refused.cause) from None
        return [self._value(value) for value in graph.outputs]

    def _value(self, value: Any) -> Node:
        if value not in self._values:
            tensor, name = value.const_value, short_name(value.name)
            if value.name in self._weights:
                args = {"name": name or "weight", "source": value.name}
                made = Node("weight", args, tensor.shape.numpy(), dtype_named(tensor.dtype))
            else:
                made = constant(tensor.numpy(), name=name or "constant")
            self._values[value] = made
        return self._values[value]

    def _results(self, node: Any) -> list[Node]:
        inputs = [value and self._value(value) for value in node.inputs]
        rule = None if node.domain else RULES.get(node.op_type)
        if is_foldable(node) and all(x is None or x.op == "constant" for x in inputs):
            arrays = self._evaluated(node, inputs)
            # A large result reads better as the code that makes it.
            if arrays and (rule is None or all(array.size <= SMALL for array in arrays)):
                return [constant(array) for array in arrays]
        if rule is None:
            raise Refused("the op has no translation")
        while inputs and inputs[-1] is None:
            inputs.pop()
        used = [bool(value.uses()) or value.is_graph_output() for value in node.outputs]
        signature, arguments = inspect.signature(rule), {}
        for name, attribute in node.attributes.items():
            if name in signature.parameters:
                arguments[name] = _plain_attribute(attribute)
            elif _plain_attribute(attribute) != self._default(node, name):
                raise Refused(f"`{name}={_plain_attribute(attribute)!r}` has no translation")
        extras = {"opset": self._opset, "outputs": used, "reader": self}
        arguments |= {name: value for name, value in extras.items() if name in signature.parameters}
        try:
            signature.bind(*inputs, **arguments)
        except TypeError:
            raise Refused(f"it has no translation with {len(inputs)} inputs") from None
        results = rule(*inputs, **arguments)
        results = [results] if isinstance(results, Node) else [*results]
        if any(used[len(results) :]):
            raise Refused(f"its output {used.index(True, len(results))} has no translation")
        return results

    def _default(self, node: Any, name: str) -> Any:
        stated = onnx.defs.get_schema(node.op_type, self._opset).attributes.get(name)
        has_default = stated is not None and stated.default_value.name
        return _plain_attribute(ir.from_proto(stated.default_value)) if has_default else None

    def _evaluated(self, node: Any, inputs: Sequence[Node | None]) -> list[np.ndarray] | None:
        if node.op_type == "Constant" and "value" in node.attributes:
            return [node.attributes["value"].value.numpy()]
        feeds = {x.name: own.args["value"] for x, own in zip(node.inputs, inputs) if own}
        # The evaluator heeds the opset of a graph, but not that of a node by itself.
        named = onnx.helper.make_empty_tensor_value_info
        ends = [*map(named, feeds)], [named(value.name) for value in node.outputs]
        graph = onnx.helper.make_graph([ir.to_proto(node)], "folded", *ends)
        try:
            results = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, feeds)
        except Exception:  # Then its rule may do.
            return None
        is_plain = all(isinstance(result, np.ndarray | np.generic) for result in results)
        return [*map(np.asarray, results)] if is_plain else None


def _plain_attribute(attribute: Any) -> Any:
    match attribute.type:
        case ir.AttributeType.FLOAT:
            return plain(np.float32(attribute.value))
        case ir.AttributeType.FLOATS:
            return tuple(plain(np.array(attribute.value, np.float32)))
        case ir.AttributeType.INTS | ir.AttributeType.STRINGS:
            return tuple(attribute.value)
        case ir.AttributeType.TENSOR:
            return attribute.value.numpy()
    return attribute.value
