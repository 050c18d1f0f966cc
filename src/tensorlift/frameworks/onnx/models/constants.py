"""Computes a tensor that depends on no input, for Python code that needs its elements."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from tensorlift.frameworks.onnx.building import Tensor, current_builder

RANDOM_OPS = ("Random", "Multinomial", "Bernoulli")


def constant_value(x: Tensor) -> np.ndarray | None:
    """The elements of `x`, unless they depend on an input, a weight or chance."""
    if x.known is not None:
        return x.known
    builder = current_builder()
    for value in _upstream(x.value):
        node = value.producer()
        if node is None:
            if value.const_value is None or value.name is not None:
                return None
        elif node in builder.bodies or node.op_type.startswith(RANDOM_OPS):
            return None
    return _computed(x.value, {}, builder.opset)


def _upstream(last: ir.Value) -> Iterator[ir.Value]:
    seen, pending = {last}, [last]
    while pending:
        yield (value := pending.pop())
        node = value.producer()
        new = {source for source in (node.inputs if node else ()) if source is not None} - seen
        seen |= new
        pending += new


def _computed(value: Any, found: dict[ir.Value, np.ndarray], opset: int) -> np.ndarray:
    node = value.producer()
    if node is None:
        return np.asarray(value.const_value.numpy())
    if value not in found:
        names = ["" if x is None else f"input{at}" for at, x in enumerate(node.inputs)]
        feeds = {name: _computed(x, found, opset) for name, x in zip(names, node.inputs) if name}
        results = [ir.Value(name=f"output{at}") for at in range(len(node.outputs))]
        alone = ir.Node(
            "",
            node.op_type,
            [ir.Value(name=name) if name else None for name in names],
            node.attributes.values(),
            outputs=results,
        )
        arrays = ReferenceEvaluator(ir.to_proto(alone), opsets={"": opset}).run(None, feeds)
        found.update(zip(node.outputs, map(np.asarray, arrays)))
    return found[value]
