"""Runs ONNX models in onnxruntime, and reads and writes their floating-point initializers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorlift.frameworks.checkpoints import checkpoint_path, require_same_tensors
from tensorlift.frameworks.onnx.building import files
from tensorlift.frameworks.onnx.building.naming import LONGEST_LITERAL
from tensorlift.frameworks.onnx.building.runtime import open_session
from tensorlift.frameworks.onnx.runner_live import Model, Weight

__all__ = ["Model", "open_session"]

WEIGHTS_FILE = "model.onnx"
NO_TRAINING = "an ONNX graph holds inference only"


def is_model(value: Any) -> bool:
    return isinstance(value, Model)


def is_built(model: Model) -> bool:
    return True


def call(model: Model, inputs: Sequence[np.ndarray], *, training: bool = False) -> Any:
    if training:
        raise NotImplementedError(NO_TRAINING)
    return model(*inputs)


def as_received(model: Model, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """An example only has to be of the declared kind, as NumPy's float64 is for float32."""
    wanted = [np.dtype(dtype) for _, dtype in stated_inputs(model)]
    if len(wanted) != len(inputs):
        return list(inputs)
    return [
        x.astype(dtype, copy=False) if np.can_cast(x.dtype, dtype, "same_kind") else x
        for x, dtype in zip(inputs, wanted)
    ]


def apply(model: Model, tensors: Sequence[Any], *, training: bool) -> Any:
    return call(model, tensors, training=training)


def weights(model: Model) -> dict[str, Any]:
    return dict(model.weights)


def read(weight: Weight) -> np.ndarray:
    return weight.read()


def write(weight: Weight, value: np.ndarray) -> None:
    weight.write(value)


def load(model: Model, weights: Any) -> None:
    if isinstance(weights, Mapping):
        found = {name: np.asarray(value) for name, value in weights.items()}
    else:
        other = weights if is_model(weights) else Model(checkpoint_path(weights, "ONNX"))
        found = {name: weight.read() for name, weight in other.weights.items()}
    expected = {name: weight.shape for name, weight in model.weights.items()}
    require_same_tensors(expected, {name: x.shape for name, x in found.items()}, "`weights`")
    for name, value in found.items():
        model.weights[name].write(value)


def save(model: Model, path: Path) -> None:
    """Past 2 GB, the weights go into `<name>.data` beside the file."""
    files.write_model(ir.external_data.load_to_model(model.ir.clone()), path)


def open_model(path: Path) -> Model:
    return Model(path)


def noise_floor(model: Model) -> float:
    """onnxruntime computes a sigmoid as 0.5 plus a ratio, so near 0 it keeps the steps of 0.5."""
    gated = any(node.op_type in ("Sigmoid", "LSTM", "GRU") for node in model.ir.graph.all_nodes())
    return 2.0**-22 if gated else 0.0


def load_model(path: Path, *, trusted: bool = False) -> Model:
    """A file as a source. It holds no code, so it needs no trust."""
    return Model(path)


def as_text(model: Model) -> str:
    return files.as_text(model.ir, LONGEST_LITERAL)


def layers(model: Model) -> dict[str, Any]:
    return {"": model, **model.layers}


def given_name(layer: Any) -> str | None:
    return None


def stated_inputs(model: Model) -> list[tuple[tuple[int | None, ...], str]]:
    if any(x.shape is None or not isinstance(x.type, ir.TensorType) for x in model.inputs):
        return []
    return [
        (tuple(n if isinstance(n, int) and n >= 0 else None for n in x.shape), x.dtype.numpy().name)
        for x in model.inputs
    ]
