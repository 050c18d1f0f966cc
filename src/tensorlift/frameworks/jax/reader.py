"""Walks a jaxpr and builds its graph, by the rules of the package `reading`."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.extend.core
import numpy as np

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.jax import internals
from tensorlift.frameworks.jax.avals import Types, is_key
from tensorlift.frameworks.jax.locating import Locator
from tensorlift.frameworks.jax.reading.table import GRAPH_RULES, RULES, Equation
from tensorlift.graphs.building import as_code, as_values
from tensorlift.graphs.graph import (
    CALL,
    DATA,
    NOWHERE,
    REFUSED,
    Graph,
    Provenance,
    Value,
    flatten,
    parameter,
    place,
)
from tensorlift.graphs.sources import users_line
from tensorlift.graphs.values import filled, literal
from tensorlift.pivot import ops
from tensorlift.pivot.code import NeedsValue
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.notes import translating

IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}
"""What users have registered for their own primitives."""


@dataclass
class Reading:
    """What is shared while one program is read."""

    native: bool
    """Whether the target is JAX, which keeps transformations, typed keys and library calls."""
    idioms: bool
    types: Types
    locator: Locator = field(default_factory=Locator)
    cache: dict[Any, Any] = field(default_factory=dict)
    """Keyed by the `id` of objects that the entry itself keeps alive."""
    call_counts: Counter[Any] = field(default_factory=Counter)
    whole_program: Any = None
    """The one equation of a function that is jitted as a whole."""
    rule_depth: int = 0
    differentiable: bool = False
    """Whether the target differentiates, and so needs a gradient for each derivative rule."""


@dataclass(frozen=True)
class Frame:
    """A place at which nodes are added: a graph, and the equation that is being read."""

    reading: Reading
    graph: Graph
    provenance: Provenance = NOWHERE
    equation: Any = None
    differentiated: bool = False
    axes: tuple[tuple[Any, int], ...] = ()
    """The names and sizes of the device maps around this place."""
    checks_variance: bool = False
    """Whether types there say over which of those axes a value varies."""

    @property
    def result_types(self) -> list[TensorType]:
        return [self.reading.types.of(variable.aval) for variable in self.equation.outvars]

    def inline(self, jaxpr: Any, operands: Sequence[Value], constants: Any = None) -> list[Value]:
        """Reads a jaxpr, open or closed, in place."""
        constants = getattr(jaxpr, "consts", ()) if constants is None else constants
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip(jaxpr.invars, operands, strict=True))
        for variable, constant in zip(jaxpr.constvars, constants, strict=True):
            values[variable] = self.constant(constant, variable.aval)

        def look_up(atom: Any) -> Value:
            if isinstance(atom, jax.extend.core.Literal):
                return self.constant(atom.val, atom.aval)
            return values[atom]

        for equation in jaxpr.eqns:
            differentiated = self.differentiated or "jvp" in internals.transformations(equation)
            provenance = self.reading.locator.locate(equation, self.provenance)
            where = self.reading, self.graph, provenance, equation, differentiated
            frame = Frame(*where, self.axes, self.checks_variance)
            results = frame.read([*map(look_up, equation.invars)])
            values.update(zip(equation.outvars, results, strict=True))
        return [*map(look_up, jaxpr.outvars)]

    def inside(self, graph: Graph, **changes: Any) -> Frame:
        return dataclasses.replace(self, graph=graph, **changes)

    def body(self, jaxpr: Any, name: str, captured: Sequence[Value] = (), **changes: Any) -> Graph:
        """A jaxpr as a graph. Its first operands are `captured`, and the others parameters."""
        graph = Graph(name, self.parameters(jaxpr)[len(captured) :])
        graph.results = self.inside(graph, **changes).inline(jaxpr, [*captured, *graph.parameters])
        return graph

    def parameters(self, jaxpr: Any) -> list[Value]:
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        names = jaxpr.debug_info.arg_names or ()
        names = names if len(names) == len(jaxpr.invars) else [""] * len(jaxpr.invars)
        return [
            parameter(self.reading.types.of(variable.aval), _hint(name))
            for variable, name in zip(jaxpr.invars, names)
        ]

    def trace(self, function: Callable[..., Any], avals: Sequence[Any] | None = None) -> Any:
        """The closed jaxpr of a function, by default on the operands of the current equation."""
        avals = [atom.aval for atom in self.equation.invars] if avals is None else avals
        with internals.tracing_beside(self.equation, self.axes, self.checks_variance):
            return jax.make_jaxpr(function)(*avals)

    def place(self, nest: Any) -> None:
        """Adds the new nodes of a nest of values to the graph."""
        place(self.graph, nest, self.provenance)

    def add(self, op: Definition, *operands: Any, **attributes: Any) -> list[Value]:
        """Adds one node whose outputs are the results of the current equation."""
        node, types = Value(op, operands, attributes), self.result_types
        if op is CALL and len(types) == 1:
            node.type = types[0]
        else:
            node.with_outputs(types)
        node.effect = bool(self.equation.effects) and internals.has_effect(self.equation)
        self.place(node)
        return node.results

    def constant(self, constant: Any, aval: Any) -> Value:
        if type(constant) is Value:
            return constant
        kind = self.reading.types.of(aval)
        if isinstance(constant, jax.core.Tracer):
            raise UnsupportedError(
                "the function closes over a value that an enclosing transformation is tracing",
                help="pass that value as an argument",
            )
        if is_key(aval):
            data = jax.random.key_data(constant)
            value = self.constant(data, jax.typeof(data))
            if self.reading.native:
                generator = {"generator": str(jax.random.key_impl(constant))}
                value = Value(ops.wrap_key, (value,), generator, kind)
        elif kind.dtype == "float0":
            value = filled(0, kind)
        elif not kind.shape:
            return literal(constant, kind.dtype, weak=kind.weak)
        else:
            value = self._array(constant, aval, kind)
        self.place(value)
        return value

    def _array(self, constant: Any, aval: Any, kind: TensorType) -> Value:
        key = "array", id(constant), kind.dtype
        if key not in self.reading.cache:
            array = np.ascontiguousarray(np.asarray(constant).astype(aval.dtype))
            raw = array.reshape(-1).view("uint8").reshape(array.size, array.itemsize)
            self.reading.cache[key] = constant, array, bool((raw == raw[:1]).all())
        _, array, uniform = self.reading.cache[key]
        if uniform:
            return filled(array.flat[0] if array.size else 0, kind)
        # Each graph loads its own, and only once.
        local = key, self.graph
        return self.reading.cache.setdefault(local, Value(DATA, (), {"array": array}, kind))

    def read(self, operands: list[Value]) -> list[Value]:
        """The results of the current equation."""
        with translating(users_line(self.provenance.stack)):
            try:
                return self._read(operands)
            except UnsupportedError as error:
                # Gradients are full of work that nothing needs, so the refusal may yet be dropped.
                node = Value(REFUSED, tuple(operands), {"error": error})
                node.effect = internals.has_effect(self.equation)
                avals = [variable.aval for variable in self.equation.outvars]
                try:
                    self.place(node.with_outputs(map(self.reading.types.of, avals)))
                except UnsupportedError:
                    raise error from None
                return node.results

    def _read(self, operands: list[Value]) -> list[Value]:
        equation = self.equation
        name = equation.primitive.name
        if name in IMPLEMENTATIONS:
            return self._read_registered(IMPLEMENTATIONS[name], operands)
        if name in GRAPH_RULES:
            found = GRAPH_RULES[name](self, *operands, **equation.params)
            if found is not NotImplemented:
                self.place(found)
                return [*found]
        if not self.reading.native and any(is_key(atom.aval) for atom in equation.invars):
            return self._read_on_key_data(operands)
        if name not in RULES:
            way_on = f'say what it computes: `tensorlift.register_primitive("{name}", function)`'
            if name.endswith("_callback"):
                way_on = "compute it with JAX functions, or print with `jax.debug.print`"
            raise UnsupportedError(f"the primitive `{name}` has no translation", help=way_on)
        params = {key: self.reading.types.plain(value) for key, value in equation.params.items()}
        details = Equation(name, self.result_types, self._inline_code, self._function_code)
        try:
            result = RULES[name](details, *map(as_code, operands), **params)
        except (TypeError, NeedsValue) as error:
            if not self.reading.types.symbols:
                raise
            raise UnsupportedError(
                f"`{name}` has no translation with a free size in this place",
                help="keep that axis fixed in `dynamic_shapes`",
            ) from error
        return self.adopt(as_values(result))

    def adopt(self, result: Any) -> list[Value]:
        """Places what a rule has made of the current equation, and gives it the known types."""
        types = self.result_types
        if type(result) is Value and len(types) != 1:
            result.with_outputs(types)
        results = result.results if type(result) is Value and not result.placed else result
        results = [results] if type(results) is Value else [*(results or ())]
        for value, kind in zip(results, types, strict=True):
            if not value.placed:
                value.type = kind
        if self.equation.effects and internals.has_effect(self.equation):
            for node in flatten([result]):
                node.effect = not node.placed
        self.place(result)
        return results

    def _inline_code(self, jaxpr: Any, *operands: Any) -> tuple[Any, ...]:
        values = as_values(operands)
        self.place(values)
        return tuple(map(as_code, self.inline(jaxpr, values)))

    def _function_code(self, jaxpr: Any, name: str, *captured: Any) -> Any:
        values = as_values(captured)
        self.place(values)
        return as_code(self.body(jaxpr, name, values))

    def _read_registered(self, function: Callable[..., Any], operands: list[Value]) -> list[Value]:
        equation = self.equation
        name = equation.primitive.name
        traced = self.trace(lambda *arrays: function(*arrays, **equation.params))
        got, wanted = (
            [(aval.shape, aval.dtype) for aval in avals]
            for avals in (traced.out_avals, [variable.aval for variable in equation.outvars])
        )
        if got != wanted or any(inner.primitive is equation.primitive for inner in traced.eqns):
            problem = f"returns {got}, not {wanted}" if got != wanted else "uses that primitive"
            raise UnsupportedError(
                f"the function that is registered for `{name}` {problem}",
                help="compute the same shapes and dtypes with other JAX functions",
            )
        return self.inline(traced, operands)

    def _read_on_key_data(self, operands: list[Value]) -> list[Value]:
        """An op that only moves keys about does the same to each word of their data."""
        equation = self.equation
        avals = [atom.aval for atom in equation.invars]
        words = [
            jax.ShapeDtypeStruct((*aval.shape, 2), "uint32") if is_key(aval) else aval
            for aval in avals
        ]

        def apply(*arrays: Any) -> Any:
            return equation.primitive.bind(*arrays, **equation.params)

        if not all(is_key(variable.aval) for variable in equation.outvars):
            raise UnsupportedError(
                f"`{equation.primitive.name}` of random keys can be decompiled only to JAX",
                help="apply it to `jax.random.key_data` of the keys",
            )
        in_axes = tuple(-1 if is_key(aval) else None for aval in avals)
        return self.inline(self.trace(jax.vmap(apply, in_axes, -1), words), operands)


def _hint(path: str) -> str | None:
    """A name from JAX's description of an argument, such as `params['dense']['w']`."""
    words = [
        word
        for word in "".join(c if c.isalnum() or c == "_" else " " for c in path).split()
        if not word.isdigit() and word not in ("args", "kwargs", "flat_args", "_")
    ]
    return words[-1] if words else None
