"""Derivative rules for a target that differentiates in reverse mode: one backward function each.

It takes the arguments, not residuals, so that it can be differentiated in its turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.extend.core
import jax.numpy as jnp

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.jax import internals
from tensorlift.frameworks.jax.contents import content_of
from tensorlift.frameworks.jax.locating import is_library
from tensorlift.graphs.graph import (
    CALL,
    NOWHERE,
    REFUSED,
    Graph,
    Provenance,
    Value,
    count_uses,
    functions_of,
    nested_graphs,
    parameter,
)
from tensorlift.pivot import ops
from tensorlift.pivot.notes import note

if TYPE_CHECKING:
    from tensorlift.frameworks.jax.reader import Frame

_COLLECTIVES = ("psum", "pmax", "pmin", "all_", "reduce_scatter", "ppermute", "axis_index")


def call_with_gradient(
    frame: Frame,
    name: str,
    primal: Any,
    operands: Sequence[Value],
    taken: Callable[[Sequence[Value]], Sequence[Value]] = list,
    *,
    deepest: int,
) -> list[Value] | None:
    """The current equation as a call of a function that has JAX's gradient, if it needs one.

    `primal` computes its values from `taken(operands)`. Rules nest to the depth `deepest`.
    """
    equation, reading = frame.equation, frame.reading
    first = equation.params.get("num_consts", 0)
    varied = [at for at, atom in enumerate(equation.invars) if at >= first and _is_inexact(atom)]
    if not varied or not any(map(_is_inexact, equation.outvars)):
        return None
    backward = _trace_backward(frame, varied)
    if frame.axes and any(_communicates(one) for one in (primal, backward) if hasattr(one, "eqns")):
        message = (
            f"`{name}` talks to other devices, so its gradient follows its steps, not its rule"
        )
        note("declared", "derivative-rule", message)
        return None
    key = "gradient", content_of(primal), content_of(backward)
    if key not in reading.cache and reading.rule_depth >= deepest:
        message = f"inside a derivative rule, `{name}` is differentiated by its steps, not its rule"
        note("declared", "higher-derivative", message)
        return None
    if key not in reading.cache:
        function = Graph(name, _parameters(frame, primal, operands))
        # JAX's own code is charged to the line that calls it.
        stack = frame.provenance.stack if is_library(primal.jaxpr) else NOWHERE.stack
        inner = frame.inside(function, provenance=Provenance(stack), differentiated=False)
        function.results = inner.inline(primal, taken(function.parameters))
        reading.cache[key] = function
        reading.rule_depth += 1
        try:
            function.derivative = ops.define_gradient, [_rule(inner, function, backward, varied)]
        finally:
            reading.rule_depth -= 1
    return frame.add(CALL, *operands, function=reading.cache[key])


def _parameters(frame: Frame, primal: Any, operands: Sequence[Value]) -> list[Value]:
    if len(primal.in_avals) == len(operands):
        return frame.parameters(primal)
    return [parameter(value.type, value.hint) for value in operands]


def _is_inexact(atom: Any) -> bool:
    return bool(jax.dtypes.issubdtype(atom.aval.dtype, jnp.inexact))


def _communicates(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name.startswith(_COLLECTIVES)
        or any(map(_communicates, jax.extend.core.jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _trace_backward(frame: Frame, varied: list[int]) -> Any:
    """The jaxpr from operands and cotangents to gradients, or else why JAX has none."""
    equation = frame.equation
    count, kept = len(equation.invars), [*map(_is_inexact, equation.outvars)]

    def backward(*arrays: Any) -> Any:
        def apply(*chosen: Any) -> Any:
            given = dict(zip(varied, chosen))
            operands = [given.get(at, array) for at, array in enumerate(arrays[:count])]
            results = internals.apply_equation(equation, operands)
            return [result for result, keep in zip(results, kept) if keep]

        # For complex numbers, the other frameworks' gradients are the conjugates of JAX's.
        cotangents = [_conjugate(array) for array, keep in zip(arrays[count:], kept) if keep]
        _, pull_back = jax.vjp(apply, *(arrays[at] for at in varied))
        return [*map(_conjugate, pull_back(cotangents))]

    try:
        return frame.trace(backward, [atom.aval for atom in (*equation.invars, *equation.outvars)])
    except Exception as error:  # The original raises too, if it is differentiated.
        return f"its rule fails with {type(error).__name__}"


def _conjugate(array: Any) -> Any:
    return jnp.conj(array) if jnp.iscomplexobj(array) else array


def _rule(frame: Frame, function: Graph, backward: Any, varied: list[int]) -> Graph:
    arguments = [parameter(value.type, value.hint) for value in function.parameters]
    cotangents = [parameter(kind, "cotangent") for kind in frame.result_types]
    rule = Graph(f"{function.name}_backward", [*arguments, *cotangents])
    problem = backward if isinstance(backward, str) else None
    if problem is None:
        try:
            constants = closed_over(frame, backward.consts, arguments)
            found = frame.inside(rule).inline(backward, rule.parameters, constants)
            rule.results = [dict(zip(varied, found)).get(at) for at in range(len(arguments))]
            problem = _refusal_in(rule)
        except (KeyError, UnsupportedError):
            problem = "its rule closes over a traced value; make that an argument"
    if problem is None:
        return rule
    note("untranslated", "derivative-rule", f"differentiating `{function.name}` raises: {problem}")
    raising = Graph(rule.name, [parameter(value.type, value.hint) for value in rule.parameters])
    raising.refusal = f"{function.name} cannot be differentiated: {problem}"
    return raising


def closed_over(frame: Frame, constants: Sequence[Any], operands: Sequence[Value]) -> list[Any]:
    """The constants of a rule, with the function's own operand for each that it closes over."""
    known = {id(variable): value for variable, value in zip(frame.equation.invars, operands)}
    return [
        known[id(internals.variable_of(entry))] if isinstance(entry, jax.core.Tracer) else entry
        for entry in constants
    ]


def _refusal_in(rule: Graph) -> str | None:
    """Why a step that the rule needs has no translation."""
    count_uses(rule)
    for function in functions_of(rule):
        count_uses(function)
        for node in (node for graph in nested_graphs(function) for node in graph.nodes):
            if node.op is REFUSED:
                return str(node["error"].cause)
    return None
