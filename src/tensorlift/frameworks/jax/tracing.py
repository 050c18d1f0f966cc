"""Traces a JAX function and reads it as a program."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Sequence
from typing import Any

import jax
import jax.extend.core
import numpy as np

from tensorlift.errors import SourceError, UnsupportedError, UsageError
from tensorlift.frameworks.jax.avals import Types
from tensorlift.frameworks.jax.describing import pair_gradients, transformation
from tensorlift.frameworks.jax.examples import at_sizes, with_free_sizes, with_values
from tensorlift.frameworks.jax.locating import is_plumbing
from tensorlift.frameworks.jax.pytrees import Pytrees, has_settings, names_on
from tensorlift.frameworks.jax.reader import Frame, Reading
from tensorlift.frameworks.jax.reading.calls import count_calls
from tensorlift.graphs.arguments import (
    argument_names,
    built_in_arguments,
    static_positions,
    trial_sizes,
    with_arguments,
)
from tensorlift.graphs.containers import leaves_of
from tensorlift.graphs.describing import describe, hint_results
from tensorlift.graphs.graph import Graph
from tensorlift.graphs.hints import identifier
from tensorlift.graphs.programs import Argument, Program
from tensorlift.pivot.info import Origin
from tensorlift.pivot.notes import note
from tensorlift.pivot.statements import fresh_name


def differentiate(function: Any, argnums: int | Sequence[int], with_value: bool) -> Any:
    positions = argnums if isinstance(argnums, int) else tuple(argnums)
    return (jax.value_and_grad if with_value else jax.grad)(function, positions)


def as_tensor(array: np.ndarray) -> jax.Array:
    return jax.numpy.asarray(array)


def jaxpr_of(function: Any, args: tuple[Any, ...]) -> Any:
    """The closed jaxpr of `function`, which knows the names of its arguments."""
    try:
        return jax.make_jaxpr(function)(*args)
    except Exception as error:
        raise _explain(error) from error


def read_function(
    function: Any,
    args: tuple[Any, ...],
    *,
    native: bool,
    idioms: bool,
    static_argnums: int | Sequence[int],
    dynamic_shapes: Any,
    differentiable: bool = False,
) -> Program:
    """The program for a function or a closed jaxpr. `native`: it will be written as JAX again."""
    if isinstance(function, jax.extend.core.ClosedJaxpr):
        function, args = _as_function(function, args)
    if not callable(function):
        raise UsageError(f"a {type(function).__name__} is neither a function nor a closed jaxpr")
    static = static_positions(static_argnums, len(args))
    names = argument_names(function, len(args))
    built_in = built_in_arguments(args, names, static)
    taken = [position for position in range(len(args)) if position not in built_in]
    examples = [arg if at in static else with_values(arg) for at, arg in enumerate(args)]
    specs = with_free_sizes(examples, names, static, dynamic_shapes)
    closed, result_specs = _trace(function, specs, static)

    types = Types(native=native)
    for aval in closed.in_avals:
        types.of(aval)
    reading = Reading(native, idioms, types, call_counts=count_calls(closed.jaxpr))
    reading.differentiable = differentiable
    reading.whole_program = closed.eqns[0] if len(closed.eqns) == 1 else None
    description = describe(function, names, transformation)
    main = Graph(description.name, docstring=description.docstring)
    containers = Pytrees(main, native=native)
    leaf_types = (types.of(aval) for aval in closed.in_avals)
    arguments, leaves = [], {}
    for position in taken:
        tree = None if position in static else examples[position]
        found = leaves[position] = containers.take_apart(names[position], tree, leaf_types)
        nested = found != main.parameters[-1:]
        shapes = [leaf.shape for leaf in leaves_of(main.parameters[-1])]
        settings = has_settings(jax.tree.structure(tree))
        if settings:
            message = f"the output has the static fields of `{names[position]}` built in"
            note("fixed", "static-fields", message)
        from_numpy = any(isinstance(x, np.ndarray | np.generic) for x in jax.tree.leaves(tree))
        facts = position in static, args[position], native and from_numpy, settings
        arguments.append(Argument(shapes, nested, *facts))
    inputs = [leaf for position in taken for leaf in leaves[position]]
    results = Frame(reading, main).inline(closed, inputs)
    gradients = pair_gradients(description, results, leaves)
    paths = [path for path, _ in jax.tree.leaves_with_path(result_specs)]
    hint_results(results, [*map(names_on, paths)], inputs)
    main.results = [containers.put_together(jax.tree.structure(result_specs), iter(results))]
    original = with_arguments(function, built_in) if built_in else function
    kept = tuple(examples[position] for position in taken)
    program = Program(
        main, arguments, original, kept, containers.definitions, containers.templates, gradients
    )
    program.resized = [
        tuple(args[at] if at in static else at_sizes(specs[at], types, sizes) for at in taken)
        for sizes in trial_sizes(program.symbols)
    ]
    return program


def _as_function(closed: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """A closed jaxpr as a function of its flat arguments, with one result or a flat tuple."""

    def function(*leaves: Any) -> Any:
        results = jax.extend.core.jaxpr_as_fun(closed)(*leaves)
        return results[0] if len(results) == 1 else tuple(results)

    details = closed.jaxpr.debug_info
    function.__name__ = identifier(str(details.func_src_info).partition(" at ")[0], "function")
    paths = details.arg_names or ()
    names: list[str] = []
    for path in paths if len(paths) == len(closed.in_avals) else [""] * len(closed.in_avals):
        names.append(fresh_name(identifier(path, "x"), names))
    entries = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    function.__signature__ = inspect.Signature(entries)  # type: ignore[attr-defined]
    leaves = jax.tree.leaves(args) or [
        jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)
        for aval in closed.in_avals
    ]
    given = [(np.shape(leaf), str(jax.typeof(leaf).dtype)) for leaf in leaves]
    expected = [(aval.shape, str(aval.dtype)) for aval in closed.in_avals]
    if given != expected:
        raise UsageError(f"the jaxpr takes {expected}, but the examples are {given}")
    return function, tuple(leaves)


def _trace(function: Any, args: list[Any], static: set[int]) -> tuple[Any, Any]:
    """The closed jaxpr, and the result with specs as its leaves."""
    fixed = {position: args[position] for position in static}
    traced = [arg for position, arg in enumerate(args) if position not in static]
    try:
        closed, shapes = jax.make_jaxpr(with_arguments(function, fixed), return_shape=True)(*traced)
    except Exception as error:
        raise _explain(error) from error
    return closed, shapes


def _explain(error: Exception) -> Exception:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not is_plumbing(f.filename)]
    frames = [frame for frame in frames if "-packages" not in frame.filename] or frames
    origin = None
    if frames:
        last = frames[-1]
        origin = Origin(
            last.filename, last.lineno or 1, last.colno, last.end_lineno, last.end_colno
        )
    summary = str(error).strip().partition("\n")[0]
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return UnsupportedError(
            f"this line needs the values in an array, which a trace does not have: {summary}",
            help="use `jnp.where`, `lax.cond` or `lax.while_loop`, or list the argument that"
            " decides it in `static_argnums`",
            origin=origin,
        )
    if isinstance(error, jax.errors.InconclusiveDimensionOperation):
        return UnsupportedError(
            f"this line depends on how large a free size is: {summary}",
            help='give it a least value in `dynamic_shapes`, as in "n + 4", or keep it fixed',
            origin=origin,
        )
    if "_DimExpr" in summary or "Symbolic dimension" in summary:
        return UnsupportedError(
            "this line needs a free size as a Python number",
            help="write `x.shape[0]` for `len(x)`, `lax.scan` for a loop and `jnp.sqrt` for a root,"
            " or keep it fixed",
            origin=origin,
        )
    return SourceError(
        f"tracing the function raised {type(error).__name__}: {summary}",
        help="it must run under `jax.jit`; list what is no array in `static_argnums`",
        origin=origin,
    )
