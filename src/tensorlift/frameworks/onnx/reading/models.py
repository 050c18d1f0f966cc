"""Whole models: their inputs and names, and the ways to sketch them."""

from __future__ import annotations

import functools
import keyword
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorlift.fallback import templates
from tensorlift.fallback.nodes import Graph, Node
from tensorlift.fallback.sketching.building import Builder, Refused
from tensorlift.fallback.sketching.drafting import Reading
from tensorlift.fallback.sketching.framing import camel_case
from tensorlift.fallback.sketching.writing import write_sketch
from tensorlift.frameworks.onnx import runner_probes
from tensorlift.frameworks.onnx.reading.graphs import GraphReader
from tensorlift.frameworks.onnx.reading.table import dtype_named
from tensorlift.frameworks.onnx.runner_live import Model

_NAMELESS = ("", "main_graph", "torch_jit", "torch-jit-export", "tf2onnx", "graph", "main")
_TAKEN = ("self", "nn", "ops", "layers", "inputs", "training")
_GENERAL = (
    "the model was read from an ONNX graph, so its settings are constants, training code such as "
    "dropout exists only if it was exported, and new weights start from the layers' defaults"
)


def readings(model: Model, inputs: Sequence[np.ndarray]) -> Iterator[Callable[[], Reading]]:
    firsts = {x.shape[0] if x.shape is not None and len(x.shape) else None for x in model.inputs}
    one_batch = (
        len(firsts) == 1 and isinstance(firsts.pop(), int) and inputs[0].ndim > 1 and inputs[0].size
    )
    read = functools.partial(_reading, model, inputs)
    if one_batch:
        yield functools.partial(read, frees_batch=True, nested=True)
    for nested in (True, False):
        yield functools.partial(read, frees_batch=False, nested=nested)


def _reading(
    model: Model, examples: Sequence[np.ndarray], *, frees_batch: bool, nested: bool
) -> Reading:
    described = runner_probes.describe(model)
    weights = {name: about for name, about in described.items() if about.role != "fixed"}
    frozen = {name for name, about in weights.items() if about.is_learnt and not about.trainable}
    builder = Builder()
    with builder.active():
        if frees_batch:
            builder.assumed_batch = builder.unknowns.size(), len(examples[0])
        inputs, conditions = _inputs(model, examples, builder)
        outputs = GraphReader(model.ir, weights).read(model.ir.graph, inputs, scoped=True)
        if frees_batch and any(x.shape[:1] != inputs[0].shape[:1] for x in outputs):
            raise Refused("the first axis is no batch")
    graph = Graph(inputs, builder.nodes, outputs[0] if len(outputs) == 1 else tuple(outputs))
    listed = "".join(f"    - {condition}\n" for condition in conditions)
    summary = f"Valid for these inputs:\n\n{listed}    "
    sketch = write_sketch(
        graph, builder.holders, _class_name(model), summary, frozen, nested=nested
    )
    notes = [_GENERAL, f"the code holds for {', '.join(conditions)}"]
    if frees_batch:
        notes.append(
            f"the file takes only batches of {len(examples[0])} and the code takes any; a larger "
            "batch was checked against the file's results for its parts"
        )
    return Reading(sketch, notes, frees_batch)


def _inputs(
    model: Model, examples: Sequence[np.ndarray], builder: Builder
) -> tuple[list[Node], list[str]]:
    nodes: list[Node] = []
    conditions = []
    for value, example in zip(model.inputs, examples):
        stated = [None] * example.ndim if value.shape is None else [*value.shape]
        words = [_size_name(size) for size in stated]
        shape: list[Any] = [
            word if isinstance(word, int) else builder.unknowns.size(word) for word in words
        ]
        if builder.assumed_batch:
            shape[0], words[0] = builder.assumed_batch[0], "batch"
        dtype = dtype_named(value.dtype)
        taken = [*_TAKEN, *(node.args["name"] for node in nodes)]
        nodes.append(builder.input(templates.unused_name(_input_name(value), taken), shape, dtype))
        name = nodes[-1].args["name"]
        nodes[-1].label = name if name.endswith(("mask", "_ids")) else ""
        listed = ", ".join("any" if word is None else _printable(word) for word in words)
        conditions.append(f"`{name}` of shape ({listed})")
    return nodes, conditions


def _size_name(size: Any) -> int | str | None:
    """Sizes of the same name are equal. A question mark is no name."""
    if isinstance(size, int):
        return size if size >= 0 else None
    name = getattr(size, "value", None)
    return name if name and name not in ("?", "None", "-1") else None


def _printable(word: int | str) -> str:
    return "".join(letter for letter in str(word) if letter.isalnum() or letter in "_+-*/ ()")


def _input_name(value: Any) -> str:
    name = value.name.removesuffix(":0")
    is_plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
    return name if is_plain and name not in ("input", *_TAKEN) else "x"


def _class_name(model: Model) -> str:
    stated = model.ir.graph.name or ""
    stem = model.path.stem if model.path else ""
    name = camel_case(stem if stem not in ("", "model") or stated in _NAMELESS else stated)
    return name if name.isidentifier() and not keyword.iskeyword(name) else "Model"
