"""An ONNX graph as a live model: it runs in onnxruntime, and its weights can be rewritten."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorlift.errors import SourceError
from tensorlift.frameworks.onnx.building.runtime import open_session
from tensorlift.frameworks.running import PINNED_NORMAL, PINNED_UNIFORM, Draw

pinned_draws: ContextVar[list[Draw] | None] = ContextVar("pinned_draws", default=None)
"""While it is set, random nodes yield constants, and are listed in it."""

_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


class Weight:
    """One floating-point initializer of the main graph."""

    def __init__(self, value: Any, changed: Callable[[], None]) -> None:
        self.value = value
        self.shape = tuple(value.const_value.shape.numpy())
        self._changed = changed

    def read(self) -> np.ndarray:
        return np.asarray(self.value.const_value.numpy())

    def write(self, array: np.ndarray) -> None:
        if np.shape(array) != self.shape:
            raise ValueError(f"cannot write {np.shape(array)} into {self.shape}")
        old = self.value.const_value
        array = np.array(array, old.dtype.numpy(), order="C")
        self.value.const_value = ir.Tensor(
            array, old.dtype, name=self.value.name, metadata_props=dict(old.metadata_props)
        )
        self._changed()


class Layer:
    """A node that takes a weight. The report knows a layer by its class, so each op has one."""

    def __init__(self, node: Any) -> None:
        self.node = node


class Model:
    """Takes arrays by position, and returns the one output or a tuple of them."""

    def __init__(self, source: Any) -> None:
        """`source` is a path, a `ModelProto` or an `onnx_ir.Model`. It is never changed."""
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        self.ir = _loaded(source)
        graph = self.ir.graph
        self.inputs = [value for value in graph.inputs if value.name not in graph.initializers]
        self.weights = {
            name: Weight(value, self._forget_file)
            for name, value in graph.initializers.items()
            if value.const_value.dtype.is_floating_point()
        }
        self.layers = self._layers()
        self.constants: set[str] = set()
        """Those of the weights that a translation holds as plain numbers."""
        self.observer: Callable[[Layer, list[np.ndarray], list[np.ndarray]], None] | None = None
        self._as_stored = self.path is not None
        self._sessions: dict[Any, Any] = {}

    def __call__(self, *arrays: np.ndarray) -> Any:
        layers = [*self.layers.values()] if self.observer else []
        ends = [(_data_inputs(layer.node), layer.node.outputs[:1]) for layer in layers]
        watched = [value.name for inputs, outputs in ends for value in (*inputs, *outputs)]
        names = [value.name for value in self.ir.graph.outputs]
        found = self.run(arrays, [*names, *filter(None, watched)])
        for layer, sides in zip(layers, ends):
            assert self.observer is not None
            self.observer(layer, *([found[x.name] for x in side if x.name] for side in sides))
        outputs = tuple(found[name] for name in names)
        return outputs[0] if len(outputs) == 1 else outputs

    def edited(self, edit: Callable[[Any], None]) -> Model:
        """A copy whose graph `edit` has changed in a way that changes no result."""
        graph = self.ir.clone()
        edit(graph)
        copy = Model(graph)
        copy.path, copy._as_stored = self.path, self._as_stored
        return copy

    def run(self, arrays: Sequence[np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
        """The values of the main graph that have these names."""
        if len(arrays) != len(self.inputs):
            listed = ", ".join(value.name for value in self.inputs)
            raise TypeError(f"the graph takes {len(self.inputs)} inputs ({listed})")
        feeds = {x.name: np.asarray(array, order="C") for x, array in zip(self.inputs, arrays)}
        wanted = tuple(dict.fromkeys(names))
        draws, pins = pinned_draws.get(), False
        if draws is not None:
            for node in (node for node in self.ir.graph.all_nodes() if node.op_type in _RANDOM):
                draws.append(Draw("normal" if "Normal" in node.op_type else "uniform", None))
                pins = True
        declared = tuple(dict.fromkeys(value.name for value in self.ir.graph.outputs))
        as_stored = self._as_stored and not pins and wanted == declared
        key = "file" if as_stored else (wanted, pins)
        if key not in self._sessions:
            graph = self.path if self.path and as_stored else self._opened(wanted, pins)
            self._sessions[key] = open_session(graph, to_check=True)
        if not as_stored:
            feeds |= {name: weight.read() for name, weight in self.weights.items()}
        return dict(zip(wanted, self._sessions[key].run([*wanted], feeds)))

    def _forget_file(self) -> None:
        self._as_stored = False
        self._sessions.pop("file", None)

    def _opened(self, outputs: Sequence[str], pins: bool) -> bytes:
        """The graph with its weights as inputs, so that one session serves for all their values."""
        model = self.ir.clone()
        graph = model.graph
        for name, value in [*graph.initializers.items()]:
            tensor = value.const_value
            if name in self.weights:
                del graph.initializers[name]
                value.const_value = None
                value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
                graph.inputs.extend([] if value in graph.inputs else [value])
        for value in (value for inner in model.graphs() for value in inner.initializers.values()):
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = ir.tensor(np.array(value.const_value.numpy()), name=value.name)
        for node in [node for node in graph.all_nodes() if pins and node.op_type in _RANDOM]:
            _pin(node)
        values = {value.name: value for node in graph for value in node.outputs}
        values |= {value.name: value for value in graph.inputs}
        declared = {value.name for value in graph.outputs}
        graph.outputs.extend(values[name] for name in outputs if name not in declared)
        return bytes(ir.to_proto(model).SerializeToString())

    def _layers(self) -> dict[str, Layer]:
        stored = {weight.value for weight in self.weights.values() if weight.shape}
        found: dict[str, Layer] = {}
        for node in self.ir.graph:
            held = [value for value in node.inputs if value in stored]
            if held and _data_inputs(node):
                name = node.name or node.outputs[0].name or held[0].name
                name = f"{name}_{len(found)}" if name in found else name
                found[name] = _layer_class(node.op_type)(node)
        return found


@functools.cache
def _layer_class(op_type: str) -> type[Layer]:
    return type(op_type, (Layer,), {})


def _data_inputs(node: Any) -> list[Any]:
    return [value for value in node.inputs if value is not None and not value.is_initializer()]


def _loaded(source: Any) -> Any:
    if isinstance(source, ir.Model):
        return source.clone()
    is_file = isinstance(source, str | os.PathLike)
    what = os.fspath(source) if is_file else "the model"
    try:
        model = ir.load(source, format="protobuf") if is_file else ir.from_proto(source)
    except Exception as error:
        raise SourceError(
            f"cannot read {what} as ONNX: {error}", help="check that the file is complete"
        ) from error
    if not model.graph.outputs:
        raise SourceError(f"{what} holds no ONNX graph", help="check that the file is complete")
    for value in model.graph.initializers.values():
        tensor = value.const_value
        if isinstance(tensor, ir.ExternalTensor) and not os.path.isfile(tensor.path):
            raise SourceError(
                f"{what} keeps `{value.name}` in `{tensor.location}`, which is not there",
                help="pass the path of the `.onnx` file, with its data file beside it",
            )
    return model


def _pin(node: Any) -> None:
    """Narrows a random node's distribution to the one value that every framework is pinned to."""
    given = node.attributes.get_float
    if "Normal" in node.op_type:
        settings = {"mean": given("mean", 0.0) + PINNED_NORMAL * given("scale", 1.0), "scale": 0.0}
    else:
        low, high = given("low", 0.0), given("high", 1.0)
        settings = dict.fromkeys(("low", "high"), low + PINNED_UNIFORM * (high - low))
    for name, value in settings.items():
        node.attributes[name] = ir.AttrFloat32(name, value)
