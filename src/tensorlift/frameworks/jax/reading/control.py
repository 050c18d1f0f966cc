"""Loops, branches and linear solves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
from jax.extend import core

from tensorlift.frameworks.jax.locating import is_library
from tensorlift.frameworks.jax.reading.gradients import call_with_gradient
from tensorlift.frameworks.jax.reading.solving import recognize_solve
from tensorlift.frameworks.jax.reading.table import reads_graph
from tensorlift.graphs.graph import LITERAL, Graph, Value
from tensorlift.graphs.values import literal
from tensorlift.pivot import ops

if TYPE_CHECKING:
    from tensorlift.frameworks.jax.reader import Frame


def function_name(frame: Frame, jaxpr: Any, default: str) -> str:
    """The name of the function from which a jaxpr was traced, if it had a telling one."""
    name = str(jaxpr.debug_info.func_src_info).partition(" at ")[0]
    name = name.strip("_") if name.isidentifier() and name.strip("_") else default
    return f"{name}_backward" if frame.provenance.backward else name


def _body(frame: Frame, closed: Any, default: str, captured: Any = ()) -> Graph:
    name = default if is_library(closed.jaxpr) else function_name(frame, closed.jaxpr, default)
    return frame.body(closed, name, captured)


@reads_graph("scan")
def read_scan(frame: Frame, *operands: Value, jaxpr: Any, **params: Any) -> list[Value]:
    first, last = params["num_consts"], params["num_consts"] + params["num_carry"]
    body = _body(frame, jaxpr, "step", operands[:first])
    attributes = {
        "length": frame.reading.types.size(params["length"]),
        "reverse": params["reverse"],
        "unroll": params["unroll"],
    }
    return frame.add(ops.scan, body, operands[first:last], operands[last:], **attributes)


@reads_graph("while")
def read_while(frame: Frame, *operands: Value, **params: Any) -> list[Value]:
    first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    closed, carry = params["cond_jaxpr"], operands[last:]
    if closed.out_avals[0].shape:
        return frame.inline(frame.trace(lambda *arrays: _batched_while(arrays, **params)), operands)
    condition = _body(frame, closed, "keep_going", operands[:first])
    body = _body(frame, params["body_jaxpr"], "step", operands[first:last])
    return frame.add(ops.while_loop, condition, body, carry)


def _batched_while(
    operands: Any, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
) -> Any:
    """What `vmap` makes of a loop: it runs until all are done, and holds those that are."""
    last = cond_nconsts + body_nconsts

    def unfinished(state: Any) -> Any:
        return core.jaxpr_as_fun(cond_jaxpr)(*operands[:cond_nconsts], *state)[0]

    def step(state: Any) -> Any:
        mask = unfinished(state)
        stepped = core.jaxpr_as_fun(body_jaxpr)(*operands[cond_nconsts:last], *state)
        return [
            jax.lax.select(jax.lax.broadcast_in_dim(mask, new.shape, range(mask.ndim)), new, old)
            for new, old in zip(stepped, state)
        ]

    return jax.lax.while_loop(lambda state: unfinished(state).any(), step, [*operands[last:]])


@reads_graph("cond")
def read_branches(
    frame: Frame, position: Value, *operands: Value, branches: Any, **params: Any
) -> list[Value]:
    if params.get("branches_platforms") and position.op is LITERAL:
        return frame.inline(branches[position["value"]], operands)
    source = position.operands[0] if position.op is ops.cast else position
    if len(branches) == 2 and source.dtype == "bool":
        if_true = _body(frame, branches[1], "if_true", operands)
        return frame.add(ops.cond, source, if_true, _body(frame, branches[0], "if_false", operands))
    bodies = [_body(frame, entry, f"case_{n}", operands) for n, entry in enumerate(branches)]
    return frame.add(ops.switch, position, *bodies)


@reads_graph("platform_index")
def read_platform(frame: Frame, *, platforms: Any) -> list[Value]:
    """The branches are one computation in the form that suits each platform; any one will do."""
    here = jax.default_backend() if frame.reading.native else "cpu"
    matching = (n for n, names in enumerate(platforms) if names is None or here in names)
    return [literal(next(matching, len(platforms) - 1), "int32")]


@reads_graph("custom_linear_solve")
def read_linear_solve(frame: Frame, *operands: Value, const_lengths: Any, jaxprs: Any) -> Any:
    captured, rest = [], [*operands]
    for length in const_lengths:
        captured.append(rest[:length])
        rest = rest[length:]
    if frame.reading.idioms and (found := recognize_solve(jaxprs, captured[0], captured[2], rest)):
        return [found]
    if frame.reading.differentiable and not frame.reading.native:
        # The solver's own steps may stop the gradient, or only approach it.
        first, count = sum(map(len, captured[:2])), len(rest)

        def taken(values: Any) -> list[Value]:
            return [*values[first : first + len(captured[2])], *values[len(values) - count :]]

        call = call_with_gradient(frame, "linear_solve", jaxprs.solve, operands, taken, deepest=1)
        if call is not None:
            return call
    if not frame.reading.native:
        return frame.inline(jaxprs.solve, [*captured[2], *rest])
    multiply = frame.body(jaxprs.matvec, "multiply", captured[0])
    solve = frame.body(jaxprs.solve, "solve", captured[2])
    transposed = jaxprs.transpose_solve
    transposed = transposed and frame.body(transposed, "solve_transposed", captured[3])
    for graph, hint in ((multiply, "x"), (solve, "b"), (transposed, "b")):
        for value in graph.parameters if graph else ():
            value.hint = hint
    return frame.add(ops.linear_solve, multiply, solve, transposed, tuple(rest))


@reads_graph("optimization_barrier")
def read_barrier(frame: Frame, *operands: Value) -> list[Value]:
    return frame.add(ops.barrier, *operands) if frame.reading.native else [*operands]


@reads_graph("dim_as_value")
def read_size(frame: Frame, *, dim: Any) -> list[Value]:
    (result,) = frame.result_types
    return [literal(frame.reading.types.size(dim), result.dtype, weak=result.weak)]
