"""`custom_jvp` and `custom_vjp`: a function together with the rules that differentiate it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax

from tensorlift.frameworks.jax import internals
from tensorlift.frameworks.jax.contents import CUSTOM_CALLS, content_of
from tensorlift.frameworks.jax.reading.calls import call, function_frame, is_small
from tensorlift.frameworks.jax.reading.gradients import call_with_gradient, closed_over
from tensorlift.frameworks.jax.reading.integration import recognize_integration
from tensorlift.frameworks.jax.reading.library import recognize_call
from tensorlift.frameworks.jax.reading.table import reads_graph
from tensorlift.graphs.graph import CALL, Graph, Provenance, Value, parameter
from tensorlift.graphs.values import filled
from tensorlift.pivot import ops
from tensorlift.pivot.notes import note

if TYPE_CHECKING:
    from tensorlift.frameworks.jax.reader import Frame

# A rule may use a new function with a rule of its own, and so on without end.
_DEEPEST_RULE = 4
_DEEPEST_LONG_RULE = 2


@reads_graph(*CUSTOM_CALLS)
def read_custom_call(frame: Frame, *operands: Value, call_jaxpr: Any, **_: Any) -> list[Value]:
    found = recognize_call(frame, operands) or recognize_integration(frame, operands)
    if found is not None:
        return found
    if not frame.reading.native:
        small = is_small(call_jaxpr.jaxpr)
        if frame.reading.differentiable:
            name, deepest = _name_of(call_jaxpr), _DEEPEST_LONG_RULE if small else 1
            found = call_with_gradient(frame, name, call_jaxpr, operands, deepest=deepest)
        if found is not None:
            return found
        return frame.inline(call_jaxpr, operands) if small else call(frame, call_jaxpr, operands)
    return frame.add(CALL, *operands, function=_function_with_rules(frame, call_jaxpr))


def _name_of(primal: Any) -> str:
    name = str(primal.jaxpr.debug_info.func_src_info).partition(" at ")[0].strip("_")
    return name if name.isidentifier() else "function"


def _function_with_rules(frame: Frame, primal: Any) -> Graph:
    forward_mode = frame.equation.primitive.name == "custom_jvp_call"
    rules, problem = _trace_rules(
        frame, internals.jvp_rule if forward_mode else internals.vjp_rules
    )
    # A rule calls its own function by tracing it anew, so functions are told apart by content.
    key = "custom", content_of(primal), content_of(rules), internals.rule_source(frame.equation)
    if key in frame.reading.cache:
        return frame.reading.cache[key]
    name = _name_of(primal)
    function = Graph(name, frame.parameters(primal))
    frame.reading.cache[key] = function
    frame = frame.inside(frame.graph, provenance=Provenance(frame.provenance.stack))
    function.results = function_frame(frame, function, primal.jaxpr).inline(
        primal, function.parameters
    )
    function.decorators = [Value(ops.custom_jvp if forward_mode else ops.custom_vjp)]
    if frame.reading.rule_depth >= (
        _DEEPEST_RULE if is_small(primal.jaxpr) else _DEEPEST_LONG_RULE
    ):
        problem = "a derivative of this order was not decompiled; decompile that derivative itself"
    if problem:
        note("untranslated", "derivative-rule", f"differentiating `{name}` raises: {problem}")
        function.derivative = _raising_rule(function, problem)
        function.decorators = [Value(ops.custom_jvp)]
        return function
    frame.reading.rule_depth += 1
    try:
        function.derivative = (_jvp if forward_mode else _vjp)(frame, function, *rules)
    finally:
        frame.reading.rule_depth -= 1
    return function


def _trace_rules(frame: Frame, trace: Callable[[Any], Any]) -> tuple[Any, str | None]:
    """The rules, or why they cannot be had. The original raises then too, if differentiated."""
    try:
        with internals.tracing_beside(frame.equation, frame.axes, frame.checks_variance):
            rules = trace(frame.equation)
    except Exception as error:
        return None, f"its rule failed with {type(error).__name__}"
    captured = frame.equation.invars[: frame.equation.params["num_consts"]]
    constants = [*rules[1], *getattr(rules[3], "consts", ())]
    for tracer in (entry for entry in constants if isinstance(entry, jax.core.Tracer)):
        if not any(internals.variable_of(tracer) is variable for variable in captured):
            return None, "its rule closes over a traced value; make that an argument"
    return rules, None


def _packed(hint: str, parts: Sequence[Value]) -> Value:
    whole = parameter(None, hint)
    whole.attributes["parts"] = tuple(parts)
    return whole


def _copies(values: Sequence[Value]) -> list[Value]:
    return [parameter(value.type, value.hint) for value in values]


def _one_or_all(values: Sequence[Value]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def _tangent_type(frame: Frame, atom: Any) -> Any:
    return frame.reading.types.of(atom.aval.to_tangent_aval())


def _jvp(
    frame: Frame, function: Graph, jaxpr: Any, constants: Any, absent: Any, zeros: Any
) -> tuple[Any, list[Graph]]:
    equation, first = frame.equation, frame.equation.params["num_consts"]
    primals = _copies(function.parameters)
    tangents = [
        parameter(_tangent_type(frame, atom), f"{primal.hint or 'x'}_dot")
        for atom, primal in zip(equation.invars, primals)
    ]
    rule = Graph(f"{function.name}_jvp")
    rule.signature = [_packed("primals", primals), _packed("tangents", tangents)]
    rule.parameters = [*rule.signature, *primals, *tangents]
    given = [tangent for tangent, missing in zip(tangents[first:], absent) if not missing]
    inner = function_frame(frame, rule, jaxpr)
    values = inner.inline(jaxpr, primals[first:] + given, closed_over(frame, constants, primals))
    computed = iter(values[len(zeros) :])
    outgoing = [
        filled(0, _tangent_type(frame, variable)) if zero else next(computed)
        for variable, zero in zip(equation.outvars, zeros)
    ]
    inner.place(outgoing)
    rule.results = [_one_or_all(values[: len(zeros)]), _one_or_all(outgoing)]
    return ops.define_jvp, [rule]


def _vjp(
    frame: Frame,
    function: Graph,
    jaxpr: Any,
    constants: Any,
    forwarded: Any,
    transposed: Any,
    present: Any,
) -> tuple[Any, list[Graph]]:
    first, count = frame.equation.params["num_consts"], len(frame.equation.outvars)
    forward = Graph(f"{function.name}_forward", _copies(function.parameters))
    operands = forward.parameters
    values = function_frame(frame, forward, jaxpr).inline(
        jaxpr, operands[first:], closed_over(frame, constants, operands)
    )
    computed = iter(values)
    saved = [next(computed) if at is None else operands[at] for at in forwarded]
    # The backward rule may close over operands too, and gets them as further residuals.
    captured = closed_over(frame, transposed.consts, operands)
    extra = {entry: _copies([entry])[0] for entry in captured if type(entry) is Value}
    forward.results = [_one_or_all(values[len(values) - count :]), (*saved, *extra)]

    backward = Graph(f"{function.name}_backward")
    incoming = frame.parameters(transposed)
    residuals, cotangents = incoming[: len(saved)], incoming[len(saved) :]
    for value, source in zip(residuals, saved):
        value.hint = source.hint or "saved"
    for value in cotangents:
        value.hint = "cotangent"
    backward.signature = [
        _packed("residuals", [*residuals, *extra.values()]),
        cotangents[0] if count == 1 else _packed("cotangents", cotangents),
    ]
    backward.parameters = [*dict.fromkeys([*backward.signature, *incoming, *extra.values()])]
    captured = [extra[entry] if type(entry) is Value else entry for entry in captured]
    found = iter(function_frame(frame, backward, jaxpr).inline(transposed, incoming, captured))
    backward.results = [tuple(next(found) if kept else None for kept in [False] * first + present)]
    return ops.define_vjp, [forward, backward]


def _raising_rule(function: Graph, problem: str) -> tuple[Any, list[Graph]]:
    rule = Graph(f"{function.name}_jvp", [parameter(None, "primals"), parameter(None, "tangents")])
    rule.refusal = f"{function.name} cannot be differentiated: {problem}"
    return ops.define_jvp, [rule]
