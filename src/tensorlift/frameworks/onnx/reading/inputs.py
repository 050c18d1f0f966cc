"""Makes example inputs from what a graph states."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from tensorlift.errors import SourceError
from tensorlift.frameworks.onnx import runner
from tensorlift.frameworks.onnx.runner_live import Model

# A network may need sizes that its strides divide, or that its position table bounds.
_SIZES = (32, 8, 64, 224, 3, 1)
_PASSING = ("Cast", "Reshape", "Transpose", "Identity", "Squeeze", "Unsqueeze")


def examples(model: Model) -> list[np.ndarray]:
    stated = runner.stated_inputs(model)
    if not stated:
        raise SourceError(
            "the graph does not state the shapes of its inputs",
            help="give an example for each, such as `--input 2x3x32x32`",
        )
    batches = {value.shape[0] for value in model.inputs if len(value.shape)} - {None}
    names = {size.value for size in batches if not isinstance(size, int)} - {None}
    candidates = []
    for size in _SIZES:
        random, arrays = np.random.default_rng(0), []
        for value, (shape, dtype) in zip(model.inputs, stated):
            is_batch = [getattr(own, "value", None) in names for own in value.shape]
            sizes = [
                own if own is not None else 2 if is_batch[axis] or not axis else size
                for axis, own in enumerate(shape)
            ]
            arrays.append(np.asarray(_values(value, sizes, dtype, random)).astype(dtype))
        candidates.append(arrays)
        with contextlib.suppress(Exception):
            model(*arrays)
            return arrays
    return candidates[0]


def _values(value: Any, shape: list[int], dtype: str, random: np.random.Generator) -> Any:
    if "mask" in value.name.lower() and "int" in dtype:
        return np.ones(shape)
    if "float" in dtype:
        return random.normal(size=shape)
    if rows := _table_rows(value):
        return random.integers(0, rows, shape)
    if dtype == "uint8":
        return random.integers(0, 256, shape)
    # A short list of integers is likelier to hold lengths or counts than flags.
    return random.integers(0, 2, shape) + (len(shape) < 2 and dtype != "bool")


def _table_rows(value: Any) -> int | None:
    """The size of the smallest table in which `value` is looked up."""
    found = []
    for node, position in value.uses():
        if node.op_type == "Gather" and position == 1 and node.inputs[0].is_initializer():
            found.append(node.inputs[0].const_value.shape[node.attributes.get_int("axis", 0)])
        elif node.op_type in _PASSING and position == 0:
            found.append(_table_rows(node.outputs[0]))
    return min(filter(None, found), default=None)
