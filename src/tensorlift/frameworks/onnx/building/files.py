"""Saves a model, and shows it as text."""

from __future__ import annotations

import os
import re
from pathlib import Path

import onnx
import onnx_ir as ir

from tensorlift.errors import Error

EXTERNAL_BYTES = 2**31 - 2**26
"""From this size of its initializers a model keeps them beside it. A protobuf holds 2 GB."""

_MOST_ELEMENTS_IN_TEXT = 64
_WIDTH = 100
_HANGING = 6
"""Deeper than the body of a subgraph."""
_HEADING = re.compile(r" (?==> \(|body: graph)")
_ENTRY = re.compile(r'"(?:[^"\\]|\\.)*"|[(\[{]|[)\]}]|, ')


def write_model(model: ir.Model, path: str | os.PathLike[str]) -> list[Path]:
    """Saves and checks `model`, and returns its files: `path`, and maybe `path` plus `.data`."""
    path = Path(path)
    values = model.graph.initializers.values()
    size = sum(value.const_value.nbytes for value in values if value.const_value is not None)
    data = path.with_name(f"{path.name}.data") if size >= EXTERNAL_BYTES else None
    ir.save(model, path, format="protobuf", external_data=data and data.name)
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Error(
            f"the graph fails ONNX's checker: {error}", help="this is a fault of tensorlift's"
        ) from error
    return [path, data] if data and data.exists() else [path]


def as_text(model: ir.Model, most_elements: int = _MOST_ELEMENTS_IN_TEXT) -> str:
    """`model` in ONNX's text syntax, without the elements of large initializers."""
    large = {
        value: tensor
        for value in model.graph.initializers.values()
        if (tensor := value.const_value) is not None and tensor.size > most_elements
    }
    try:
        for value, tensor in large.items():
            value.const_value = ir.ExternalTensor(
                "elided",
                None,
                None,
                tensor.dtype,
                shape=ir.Shape(tensor.shape),
                name=value.name or "",
            )
        proto = ir.to_proto(model)
    finally:
        for value, tensor in large.items():
            value.const_value = tensor
    _drop_repetitions(proto.graph)
    for function in proto.functions:
        _drop_repetitions(function)
    text = onnx.printer.to_text(proto).replace(" =  {", " = {")
    return "".join(_wrapped(line.rstrip()) for line in text.splitlines())


def _drop_repetitions(graph: onnx.GraphProto | onnx.FunctionProto) -> None:
    """A node is called after its result, and the types of inner values follow from the inputs."""
    del graph.value_info[:]
    for node in graph.node:
        node.ClearField("name")
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _drop_repetitions(attribute.g)


def _wrapped(line: str) -> str:
    """A long line, broken before a subgraph, before results, and then after commas."""
    if len(line) <= _WIDTH:
        return f"{line}\n"
    indent = " " * (len(line) - len(line.lstrip()) + _HANGING)
    parts = (
        piece for part in _HEADING.split(line) for piece in _pieces(part, _WIDTH - len(indent))
    )
    return f"\n{indent}".join(parts) + "\n"


def _pieces(text: str, width: int) -> list[str]:
    """`text` in parts that fit, cut at commas outside of shapes, names and elements."""
    pieces, start, depth, last = [], 0, 0, 0
    for token in _ENTRY.finditer(f"{text}, "):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token[0] == ", " and (depth <= 0 or token.start() == len(text)):
            if last > start and token.start() - start >= width:
                pieces.append(text[start : last - 1])
                start = last
            last = token.end()
    return [*pieces, text[start:]]
