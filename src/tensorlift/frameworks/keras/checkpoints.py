"""Reads Keras checkpoints and saved models."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import h5py
import keras

from tensorlift.errors import SourceError, some

_TRAINING_STATE = re.compile(r"(^|/)_?(optimizer|optimizer_weights|metrics|compile_metrics)(/|$)")


def load(model: Any, path: Path) -> None:
    """Loads a `.weights.h5`, `.keras` or legacy `.h5` file into the built `model`."""
    if path.suffix not in (".h5", ".hdf5", ".keras"):
        raise SourceError(
            f"{path} is not a Keras checkpoint",
            help="pass a `.weights.h5`, `.keras` or `.h5` file",
        )
    _require_same_shapes(model, path)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")
            keras.saving.load_weights(model, str(path))
    except Exception as error:
        raise SourceError(
            f"the checkpoint {path} does not fit the model: {' '.join(str(error).split())[:400]}",
            help="pass the constructor arguments that it was trained with, as `--init name=value`",
        ) from error


def load_model(path: Path, *, trusted: bool) -> Any:
    """The model in a `.keras` or legacy `.h5` file. Only a trusted one may run code."""
    try:
        return keras.saving.load_model(str(path), compile=False, safe_mode=not trusted)
    except Exception as error:
        if "safe_mode" in str(error) or "unsafe" in str(error):
            raise SourceError(
                f"{path} holds serialized Python code, which loading it would run",
                help="migrate the source file and pass this one as `--weights`, or pass "
                "`--trust-pickle` (`trust_pickle=True`) if you trust the file",
            ) from None
        raise SourceError(
            f"{path} cannot be loaded as a Keras model: {' '.join(str(error).split())[:300]}",
            help="if it has custom layers or holds weights only, migrate the source file and "
            "pass this one as `--weights`; if it is cut short, copy or save it again",
        ) from error


def _require_same_shapes(model: Any, path: Path) -> None:
    """Keras ignores a file's extra layers, which would hide a model that is built too small."""
    saved = _saved_shapes(path)
    needed = Counter(tuple(weight.shape) for weight in model.weights)
    held = Counter(saved.values())
    lacking, excess = needed - held, held - needed
    faults = {
        "missing or misshapen": [
            f"`{weight.path}` {tuple(weight.shape)}"
            for weight in model.weights
            if tuple(weight.shape) in lacking
        ],
        "extra": [f"`{name}` {shape}" for name, shape in saved.items() if shape in excess],
    }
    listed = [f"{label}: {some(names)}" for label, names in faults.items() if names]
    if listed:
        raise SourceError(
            f"the checkpoint {path} does not fit the model; " + "; ".join(listed),
            help="pass the constructor arguments that it was trained with, as `--init name=value`",
        )


def _saved_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not _TRAINING_STATE.search(name):
            shapes[name] = tuple(item.shape)

    try:
        source: Any = path
        if path.suffix == ".keras":
            with zipfile.ZipFile(path) as archive:
                source = io.BytesIO(archive.read("model.weights.h5"))
        with h5py.File(source, "r") as file:
            file.visititems(visit)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise SourceError(
            f"the checkpoint {path} cannot be read: {error}",
            help="it may be cut short or not be a Keras checkpoint; copy or save it again",
        ) from error
    return shapes
