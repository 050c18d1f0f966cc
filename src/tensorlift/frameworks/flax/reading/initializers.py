"""Live initializers, as the plain data that `pivot/ops/layers.py` describes."""

from __future__ import annotations

import inspect
from typing import Any

import jax

_DISTRIBUTIONS = {"normal": "untruncated_normal"}


def described(value: Any) -> Any:
    """`None` for anything but one of JAX's own initializers with its usual axes."""
    for name in ("zeros", "ones"):
        if value is getattr(jax.nn.initializers, name):
            return name
    if not inspect.isfunction(value):
        return None
    if value.__module__.startswith("flax.") and hasattr(value, "__wrapped__"):
        return described(value.__wrapped__)  # It adds the names of axes.
    if not value.__module__.endswith("nn.initializers") or value.__name__ != "init":
        return None
    held = inspect.getclosurevars(value).nonlocals
    match value.__qualname__.partition(".")[0]:
        case "variance_scaling" if (held["in_axis"], held["out_axis"]) == (-2, -1):
            distribution = _DISTRIBUTIONS.get(held["distribution"], held["distribution"])
            return "variance_scaling", float(held["scale"]), held["mode"], distribution
        case "normal":
            return "random_normal", 0.0, float(held["stddev"])
        case "truncated_normal" if (held["lower"], held["upper"]) == (-2, 2):
            return "truncated_normal", 0.0, float(held["stddev"])
        case "uniform":
            return "random_uniform", 0.0, float(held["scale"])
        case "orthogonal":
            return "orthogonal", float(held["scale"])
        case "constant" if isinstance(held["value"], int | float):
            return "constant", held["value"]
    return None
