"""Looks through the wrappers that JAX's transformations put around a function."""

from __future__ import annotations

import inspect
from typing import Any

from tensorlift.frameworks.jax.locating import JAX_FOLDER
from tensorlift.graphs.describing import Description, Step
from tensorlift.graphs.graph import Value

_TRANSFORMATIONS = {
    "grad_f": "grad",
    "grad_f_aux": "grad_with_aux",
    "value_and_grad_f": "value_and_grad",
    "jacfun": "jacobian",
    "vmap_f": "batched",
}


def transformation(function: Any) -> Step | None:
    """The transformation of which `function` is the wrapper."""
    wrapper = _without_filter(function)
    code = getattr(wrapper, "__code__", None)
    if code and code.co_filename.startswith(JAX_FOLDER) and code.co_name in _TRANSFORMATIONS:
        return Step(_TRANSFORMATIONS[code.co_name], _argnums(wrapper))
    return None


def _without_filter(function: Any) -> Any:
    """The function inside the wrapper by which JAX shortens tracebacks."""
    code = getattr(function, "__code__", None)
    if code and code.co_name == "reraise_with_filtered_traceback":
        return inspect.getclosurevars(function).nonlocals["fun"]
    return function


def _argnums(function: Any) -> Any:
    variables = inspect.getclosurevars(function).nonlocals
    if "value_and_grad_f" in variables:
        return _argnums(_without_filter(variables["value_and_grad_f"]))
    return variables.get("argnums", ())


def pair_gradients(
    description: Description, results: list[Value], leaves: dict[int, list[Value]]
) -> dict[Value, Value]:
    """For each result that is a gradient, the argument that it belongs to."""
    if description.transformation is None:
        return {}
    primals = [leaf for position in description.positions for leaf in leaves.get(position, ())]
    if description.transformation == "value_and_grad":
        results[0].hint = results[0].hint or "value"
        results = results[len(results) - len(primals) :]
    return dict(zip(results, primals))
