"""Brings a graph into the form in which each weight is an initializer of its own."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from tensorlift.errors import UnsupportedError
from tensorlift.fallback.sketching.building import Refused
from tensorlift.frameworks.onnx import runner
from tensorlift.frameworks.onnx.reading.graphs import WAY_ON, is_foldable, refusal
from tensorlift.frameworks.onnx.reading.names import is_generated
from tensorlift.frameworks.onnx.reading.table import RULES, dtype_named
from tensorlift.frameworks.onnx.runner_live import Model

# Before it, arithmetic does not broadcast as in NumPy.
OLDEST_OPSET = 7
_LAYER_INPUTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), (1, 2)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (1, 2, 3)),
    "BatchNormalization": (1, 2, 3, 4),
}
_NORMS = {"InstanceNormalization", "LayerNormalization", "RMSNormalization"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Exp", "Sigmoid", "Tanh", "Where", "Max", "Min"}
_LEARNT = re.compile(r"\.|scale|alpha|beta|gamma|temperature|weight|bias")


def private_copy(model: Model, weights: Any) -> Model:
    if weights is not None:
        model = model.edited(lambda _: None)
        runner.load(model, weights)
    return model.edited(_prepare)


def keep_weights(model: Model, names: set[str]) -> None:
    model.constants = model.weights.keys() - names


def _prepare(model: Any) -> None:
    opset = model.opset_imports.get("", 0)
    if opset < OLDEST_OPSET:
        raise UnsupportedError(
            f"the graph is in opset {opset}, and the oldest that translates is {OLDEST_OPSET}",
            help="convert it with `onnx.version_converter`",
        )
    for step in (
        common.InlinePass,
        common.TopologicalSortPass,
        common.RemoveInitializersFromInputsPass,
        common.LiftSubgraphInitializersToMainGraphPass,
        common.RemoveUnusedNodesPass,
    ):
        step()(model)
    graph = model.graph
    _require_rules(graph)
    for value in (*graph.inputs, *graph.outputs):
        if value.type is not None and not isinstance(value.type, ir.TensorType):
            raise UnsupportedError(f"`{value.name}` is no tensor, but a {value.type}", help=WAY_ON)
        try:
            dtype_named(value.dtype or ir.DataType.FLOAT)
        except Refused as refused:
            raise UnsupportedError(f"`{value.name}`: {refused.cause}", help=WAY_ON) from None
    _join_repeated_kernels(graph)
    _separate_weights(graph)
    _lift_constant_weights(graph)
    _tell_constants(graph, model.producer_name == "pytorch")


def _require_rules(graph: Any) -> None:
    """Before onnxruntime is asked, which may not know the op either."""
    constants = {*graph.initializers.values(), None}
    for node in graph.all_nodes():
        if is_foldable(node) and constants.issuperset(node.inputs):
            constants.update(node.outputs)
        elif node.domain or node.op_type not in RULES:
            raise refusal(node, "the op has no translation")


def _join_repeated_kernels(graph: Any) -> None:
    """PyTorch's tracer stores a transposed kernel anew for each call of a layer."""
    first: dict[str, Any] = {}
    for node in (node for node in graph if node.op_type == "MatMul" and node.name):
        if _is_weight(kernel := node.inputs[1]) and kernel.name.startswith("onnx::"):
            earlier = first.setdefault(re.sub(r"_\d+(?=/|$)", "", node.name), kernel)
            if np.array_equal(earlier.const_value.numpy(), kernel.const_value.numpy()):
                node.replace_input_with(1, earlier)


def _separate_weights(graph: Any) -> None:
    """Exporters store equal weights once, as those of fresh norms are. They are not tied."""
    for node in [node for node in graph.all_nodes() if node.op_type == "Identity"]:
        (stored,), (result,) = node.inputs, node.outputs
        if _is_weight(stored) and not result.is_graph_output() and not _is_table(stored, result):
            name, result.name = result.name, f"{result.name}_copy"
            result.replace_all_uses_with(_initializer(graph, name, stored.const_value))
            node.graph.remove(node, safe=True)
    for stored in [value for value in graph.initializers.values() if _is_fresh_vector(value)]:
        copies: dict[Any, Any] = {}
        for node, position in [*stored.uses()]:
            holder = (*_kernels_beside(node),) or (node, position)
            if holder not in copies:
                first = not copies
                copies[holder] = (
                    stored if first else _initializer(graph, stored.name, stored.const_value)
                )
            node.replace_input_with(position, copies[holder])


def _is_fresh_vector(value: Any) -> bool:
    is_vector = _is_weight(value) and value.const_value.size in value.const_value.shape
    return is_vector and any((value.const_value.numpy() == start).all() for start in (0, 1))


def _kernels_beside(node: Any) -> list[Any]:
    """The calls of one layer have the same kernel, and share their bias rightly."""
    makers = [x.producer() for x in node.inputs if x is not None and x.producer()]
    beside = [node, *(maker for maker in makers if maker.op_type == "MatMul")]
    return [
        x
        for own in beside
        for x in own.inputs
        if _is_weight(x) and x.const_value.size not in x.const_value.shape
    ]


def _is_weight(value: Any) -> bool:
    is_stored = value is not None and value.is_initializer()
    return is_stored and value.const_value.dtype.is_floating_point() and value.const_value.size > 0


def _is_table(*values: Any) -> bool:
    return any(node.op_type == "Gather" for value in values for node in value.consumers())


def _lift_constant_weights(graph: Any) -> None:
    """Some exporters keep all weights in `Constant` nodes. Beside initializers, such are frozen."""
    role = "frozen" if any(map(_is_weight, graph.initializers.values())) else None
    for node in [node for node in graph.all_nodes() if node.op_type == "Constant"]:
        (result,), tensor = node.outputs, node.attributes.get_tensor("value")
        held = any(at in _LAYER_INPUTS.get(user.op_type, ()) for user, at in result.uses())
        if tensor is None or not tensor.dtype.is_floating_point() or result.is_graph_output():
            continue
        if held or (not role and any(user.op_type == "MatMul" for user in result.consumers())):
            name, result.name = result.name, f"{result.name}_copy"
            result.replace_all_uses_with(_initializer(graph, name, tensor, role))
            node.graph.remove(node, safe=True)


def _tell_constants(graph: Any, by_pytorch: bool) -> None:
    """Exporters store constants as initializers too, and a learnt number looks like one."""
    for name, value in graph.initializers.items():
        if not _is_weight(value) or "role" in value.const_value.metadata_props:
            continue
        values, users = value.const_value.numpy(), {x.op_type for x in value.consumers()}
        if not is_generated(name):
            if by_pytorch and not values.ndim and _LEARNT.search(name) and users <= _ARITHMETIC:
                value.const_value = _tensor(name, value.const_value, "learnt")
            continue
        # A norm without weights is exported with ones and zeros.
        is_neutral = users <= _NORMS and _is_fresh_vector(value) and not name.startswith("onnx::")
        is_bias = any(_kernels_beside(user) for user in value.consumers() if user.op_type == "Add")
        if is_neutral or (values.size == 1 and users <= _ARITHMETIC and not is_bias):
            value.const_value = _tensor(name, value.const_value, "fixed")


def _initializer(graph: Any, name: str, tensor: Any, role: str | None = None) -> Any:
    while name in graph.initializers:
        name = f"{name}::copy"
    value = ir.Value(name=name, const_value=_tensor(name, tensor, role), shape=tensor.shape)
    value.dtype = tensor.dtype
    graph.register_initializer(value)
    return value


def _tensor(name: str, like: Any, role: str | None) -> Any:
    facts = {**like.metadata_props, **({"role": role} if role else {})}
    return ir.Tensor(like.numpy(), like.dtype, name=name, metadata_props=facts)
