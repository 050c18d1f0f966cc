"""Writes a long formula once, as a function of the model, and calls it by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tensorlift.frameworks.onnx.building.assembling import HELPERS, Body, Frame
from tensorlift.frameworks.onnx.building.graphs import Builder, current_builder
from tensorlift.frameworks.onnx.building.nodes import broadcast_shapes
from tensorlift.frameworks.onnx.building.tensors import Tensor


def helper(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Makes an ONNX function of a formula that gives a tensor or a tuple of them.

    The formula is run once for each dtype, on scalars. So it must act on each element, give results
    of its operands' broadcast shape, and use neither a shape nor a subgraph.
    """

    @functools.wraps(formula)
    def call(*operands: Tensor) -> Any:
        builder, dtypes = current_builder(), tuple(operand.dtype for operand in operands)
        if (formula, dtypes) not in builder.helpers:
            builder.helpers[formula, dtypes] = _define(builder, formula, dtypes)
        body, result_dtypes = builder.helpers[formula, dtypes]
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        values = builder.add(body.name, operands, len(result_dtypes), {}, HELPERS)
        results = [
            builder.tensor(value, shape, dtype) for value, dtype in zip(values, result_dtypes)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    return call


def _define(
    builder: Builder, formula: Callable[..., Any], dtypes: tuple[str, ...]
) -> tuple[Body, list[str]]:
    outer, builder.frames = builder.frames, [Frame()]
    try:
        with builder.scope(""):
            parameters = [builder.input(None, (), dtype) for dtype in dtypes]
            builder.assign([*zip(inspect.signature(formula).parameters, parameters)])
            returned = formula(*parameters)
            results = returned if isinstance(returned, tuple) else (returned,)
            name = "".join(map(str.capitalize, formula.__name__.split("_")))
            if any(body.name == name for body, _ in builder.helpers.values()):
                name = "_".join((name, *dtypes))
            body = Body(name, builder.frame, builder.own_values(results))
    finally:
        builder.frames = outer
    return body, [result.dtype for result in results]
