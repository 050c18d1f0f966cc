"""Saves a model, and shows it as text."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from tensorlift.errors import Error
from tensorlift.frameworks.buffers import LEAST_VALUES, contiguous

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
    try:
        if data:
            ir.save(model, path, format="protobuf", external_data=data.name)
            onnx.checker.check_model(path, full_check=True)
        else:
            _write_whole(model, path)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Error(
            f"the graph fails ONNX's checker: {error}", help="this is a fault of tensorlift's"
        ) from error
    return [path, data] if data and data.exists() else [path]


def _write_whole(model: ir.Model, path: Path) -> None:
    """Large tensors go from their own memory to the file. Protobuf would copy each thrice."""
    proto, large = _outline(model, LEAST_VALUES)
    graph, tensors, stand_ins = proto.graph, [], []
    for entry in [entry for entry in graph.initializer if entry.name in large]:
        graph.initializer.remove(entry)
        entry.ClearField("external_data")
        entry.ClearField("data_location")
        content = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [_raw(large[entry.name])])
        tensors += _field(graph.INITIALIZER_FIELD_NUMBER, [entry.SerializeToString(), *content])
        stand_ins.append(
            onnx.helper.make_tensor_value_info(entry.name, entry.data_type, entry.dims)
        )
    pieces = _field(proto.GRAPH_FIELD_NUMBER, [graph.SerializeToString(), *tensors])
    declared = {entry.name for entry in graph.input}
    graph.input.extend(entry for entry in stand_ins if entry.name not in declared)
    onnx.checker.check_model(proto, full_check=True)
    proto.ClearField("graph")
    with path.open("wb") as file:
        file.writelines([proto.SerializeToString(), *pieces])


def _raw(tensor: Any) -> Any:
    is_plain = tensor.dtype == ir.DataType.FLOAT and sys.byteorder == "little"
    return contiguous(tensor.numpy()).reshape(-1).view("uint8") if is_plain else tensor.tobytes()


def _field(number: int, content: list[Any]) -> list[Any]:
    """The pieces of a length-delimited field: its key and its length as varints, then `content`."""
    head = bytearray()
    for value in (number << 3 | 2, sum(map(len, content))):
        while value >= 128:
            head.append(value & 127 | 128)
            value >>= 7
        head.append(value)
    return [head, *content]


def _outline(model: ir.Model, most_elements: int) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """`model` without the elements of its larger initializers, and those tensors by name."""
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
                metadata_props=dict(tensor.metadata_props),
            )
        return ir.to_proto(model), {value.name or "": tensor for value, tensor in large.items()}
    finally:
        for value, tensor in large.items():
            value.const_value = tensor


def as_text(model: ir.Model, most_elements: int = _MOST_ELEMENTS_IN_TEXT) -> str:
    """`model` in ONNX's text syntax, without the elements of large initializers."""
    proto, _ = _outline(model, most_elements)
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
