"""Checks the arguments of the public functions, and resolves their aliases."""

from __future__ import annotations

from collections.abc import Collection

from tensorlift.errors import UnsupportedError, UsageError

FUNCTION_TARGETS = ("jax", "numpy", "torch", "tensorflow", "onnx")
FUNCTION_SOURCES = ("jax", "torch", "tensorflow")
MODEL_TARGETS = ("torch", "keras", "flax", "onnx")

_ALIASES = {"pytorch": "torch", "pt": "torch", "tf": "tensorflow", "np": "numpy", "nnx": "flax"}
_MODEL_ALIASES = {"tensorflow": "keras", "tf.keras": "keras", "jax": "flax"}
_FRAMEWORKS = ("jax", "numpy", "torch", "tensorflow", "keras", "flax", "onnx")


def function_target(name: str) -> str:
    return _target(_ALIASES.get(str(name).lower(), str(name).lower()), FUNCTION_TARGETS, "function")


def function_source(name: str) -> str:
    name = _ALIASES.get(str(name).lower(), str(name).lower())
    require_choice("source", name, FUNCTION_SOURCES)
    return name


def model_target(name: str) -> str:
    name = _ALIASES.get(str(name).lower(), str(name).lower())
    return _target(_MODEL_ALIASES.get(name, name), MODEL_TARGETS, "model")


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"`{option}` cannot be {value!r}", help=f"choose {_either(choices)}")


def _target(name: str, targets: Collection[str], kind: str) -> str:
    if name in _FRAMEWORKS and name not in targets:
        raise UnsupportedError(
            f"a {kind} cannot be written as {name}", help=f"choose {_either(targets)}"
        )
    require_choice("to", name, targets)
    return name


def _either(choices: Collection[str]) -> str:
    return " or ".join(f"`{choice}`" for choice in choices)
