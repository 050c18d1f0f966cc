"""Finds the framework of a value, and imports its runners only when they are needed."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import types
from typing import Any, cast

from tensorlift.errors import MissingFrameworkError
from tensorlift.frameworks.running import FunctionRunner, GraphRunner, ModelProbes, ModelRunner

# Keras first: on its PyTorch backend, each of its layers is a PyTorch module too.
MODEL_FRAMEWORKS = ("keras", "torch", "flax", "linen", "equinox", "onnx")
FUNCTION_FRAMEWORKS = ("jax", "numpy", "torch", "keras", "tensorflow")
GRAPH_FRAMEWORKS = ("onnx",)
"""Those whose model is a file with a graph. It has no code, does not train, and nests nothing."""
TITLES = {
    "jax": "JAX",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "tensorflow": "TensorFlow",
    "keras": "Keras",
    "flax": "Flax NNX",
    "linen": "Flax Linen",
    "equinox": "Equinox",
    "onnx": "ONNX",
}
# The packages that a framework needs, where they are not just its own name. A sketch is ours.
_PACKAGES = {"sketch": (), "linen": ("flax",), "onnx": ("onnx", "onnx_ir", "onnxruntime")}
_MODULES = {"linen": "flax.linen"}
_EXTRA_OF_PACKAGE = {
    "jax": "jax",
    "jaxlib": "jax",
    "flax": "flax",
    "equinox": "equinox",
    "torch": "torch",
    "keras": "keras",
    "tensorflow": "keras",
    **dict.fromkeys(_PACKAGES["onnx"], "onnx"),
}
_FRAMEWORK_OF_PACKAGE = {
    "jax": "jax",
    "jaxlib": "jax",
    "flax": "jax",
    "equinox": "jax",
    "torch": "torch",
    "keras": "keras",
    "tensorflow": "keras",
}


def require(framework: str) -> None:
    """Refuses, with the extra to install, a framework that is not there."""
    if package := _lacking(framework):
        raise missing(package, framework)


def _lacking(framework: str) -> str | None:
    """The first package of a framework that is not installed."""
    packages = [*_PACKAGES.get(framework, [framework])]
    if framework == "keras" and not sys.modules.get("keras"):
        packages += filter(None, [os.environ.get("KERAS_BACKEND")])
    unloaded = (package for package in packages if not sys.modules.get(package))
    return next((name for name in unloaded if importlib.util.find_spec(name) is None), None)


def missing(package: str, extra: str | None = None) -> MissingFrameworkError:
    """The error for a framework's `package` that cannot be imported."""
    extra = {"linen": "flax"}.get(extra or "", extra) or _EXTRA_OF_PACKAGE[package]
    return MissingFrameworkError(
        f"this needs `{package}`, which is not installed",
        help=f"install the `{extra}` extra: `pip install '.[{extra}]'` in tensorlift's folder",
    )


def is_framework(package: str) -> bool:
    """Whether one of tensorlift's extras installs `package`."""
    return package in _EXTRA_OF_PACKAGE


def model_runner(framework: str) -> ModelRunner:
    return cast(ModelRunner, _import(framework, "runner"))


def graph_runner(framework: str) -> GraphRunner:
    return cast(GraphRunner, _import(framework, "runner"))


def model_writer(framework: str) -> Any:
    """A `GraphWriter`, or else the module that lowers a model's program to the framework's code."""
    return _import(framework, "models" if framework in GRAPH_FRAMEWORKS else "writing")


def model_probes(framework: str) -> ModelProbes:
    return cast(ModelProbes, _import(framework, "runner_probes"))


def script_part(framework: str, part: str) -> Any:
    """The `reading`, `writing` or `probes` of a framework's training scripts."""
    return _import(framework, f"scripts.{part}")


def function_runner(framework: str) -> FunctionRunner:
    framework = "jax" if framework in ("flax", "linen", "equinox") else framework
    return cast(FunctionRunner, _import(framework, "runner_functions"))


def framework_of_model(value: Any) -> str | None:
    """The framework of which `value` is a live model."""
    loaded = (name for name in MODEL_FRAMEWORKS if sys.modules.get(_MODULES.get(name, name)))
    imported = [name for name in loaded if not _lacking(name)]
    return next((name for name in imported if model_runner(name).is_model(value)), None)


def framework_of_value(value: Any) -> str | None:
    """The framework that defines `value`, a module or a function, or one of its classes."""
    if isinstance(value, types.ModuleType):
        modules = [value.__name__]
    else:
        modules = [base.__module__ for base in type(value).__mro__]
        if callable(value):
            modules.append(getattr(value, "__module__", None) or "")
    packages = (module.partition(".")[0] for module in modules)
    return next(filter(None, map(_FRAMEWORK_OF_PACKAGE.get, packages)), None)


def _import(framework: str, module: str) -> types.ModuleType:
    require(framework)
    try:
        return importlib.import_module(f"tensorlift.frameworks.{framework}.{module}")
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if is_framework(package):
            raise missing(package, framework) from error
        raise
