"""What the decompiler needs of a source: the module `frameworks/<source>/tracing`.

JAX has a reader of its own. PyTorch and TensorFlow are each a `Tracer`, which `read_traced` drives.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tensorlift import trees
from tensorlift.checking.failures import origin_of, silence, source_failure
from tensorlift.errors import Error, UnsupportedError, UsageError
from tensorlift.frameworks.running import Traits
from tensorlift.graphs import arguments
from tensorlift.graphs.algebra.arrays import Array
from tensorlift.graphs.assembling import Assembler
from tensorlift.graphs.containers import Containers, is_named_tuple, leaves_of
from tensorlift.graphs.describing import Step, describe, hint_results
from tensorlift.graphs.graph import Graph, Value, inputs_of, nested_graphs
from tensorlift.graphs.naming import name_unpacked_results
from tensorlift.graphs.programs import Argument, Program
from tensorlift.graphs.sources import Sources
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import Origin, TensorType
from tensorlift.pivot.notes import collecting, note, translating
from tensorlift.pivot.sizes import Symbol, size_of, substitute

_DECOMPOSITIONS = {"svd", "eigh", "qr"}
_WITH_DOMAIN = {*_DECOMPOSITIONS, "while_loop", "cholesky", "solve", "triangular_solve", "lu"}

Flat = Callable[[Sequence[Any]], Any]
"""The user's function, taking a list of the leaves of its arguments."""


@dataclass(frozen=True)
class Change:
    """A write to something that outlives the call."""

    name: str
    origin: Origin | None
    before: Value | None = None
    """What it held, if it is no argument."""


@dataclass
class Trace:
    results: Any
    """The function's result, with an `Array` for each tensor."""
    run: Flat
    """Runs the function on tensors, and leaves what it closes over as it was."""
    changes: list[Change] = field(default_factory=list)
    differentiable: bool = True
    """Whether gradients flow from the results of `run` to its tensors, as in the graph."""


class FunctionReader(Protocol):
    def read_function(self, function: Any, args: tuple[Any, ...], **options: Any) -> Program:
        """The program for `function` on these examples."""

    def differentiate(
        self, function: Any, argnums: int | Sequence[int], with_value: bool
    ) -> Callable[..., Any]:
        """The gradient by the arguments at `argnums`, after the value if that is asked for."""

    def as_tensor(self, value: Any) -> Any:
        """A NumPy array as one of the framework's."""


class Tracer(Protocol):
    def is_tensor(self, value: Any) -> bool:
        """Whether `value` is a tensor or a variable of this framework."""

    def as_tensor(self, value: Any) -> Any:
        """A tensor that holds a copy of a NumPy array, of a tensor or of a variable."""

    def type_of(self, tensor: Any) -> TensorType:
        """Refuses a tensor of a kind that cannot be read."""

    def transformation(self, function: Any) -> Step | None:
        """The framework's own transformation of which `function` is the wrapper."""

    def trace(
        self, call: Flat, examples: Sequence[Any], inputs: Sequence[Array], assembler: Assembler
    ) -> Trace:
        """Reads one call. `examples` are the leaves as given, and `inputs` their values."""


def read_traced(
    tracer: Tracer,
    function: Any,
    args: tuple[Any, ...],
    *,
    vocabulary: Collection[Definition],
    static_argnums: int | Sequence[int],
    dynamic_shapes: Any,
) -> Program:
    """The program for a function. A Python float stays free, unless its value is needed."""
    if not callable(function):
        raise UsageError(f"a {type(function).__name__} is not a function")
    names = arguments.argument_names(function, len(args))
    declared = arguments.static_positions(static_argnums, len(args))
    static = {*declared}
    floats: set[int] = set()
    for position, leaves in enumerate(map(trees.leaves, args)):
        if leaves and not any(_is_array(tracer, leaf) for leaf in leaves):
            # An integer as a tensor would mean something else, as in `[x] * count`.
            (floats if {*map(type, leaves)} == {float} else static).add(position)
    attempts = [static, static | floats] if floats - static else [static]
    for attempt in attempts:
        try:
            with collecting() as notes:
                reader = _Reader(tracer, function, args, names, attempt)
                program = reader.read(vocabulary, dynamic_shapes)
            break
        except Error:
            if attempt is attempts[-1]:
                raise
    for entry in notes:
        with translating(entry.origin):
            note(entry.kind, entry.topic, entry.message)
    for position in sorted(attempt - declared - {*reader.built_in}):
        message = f"the output takes only the example's value for `{names[position]}`"
        note("fixed", "static-argument", message)
    return program


def differentiated(
    function: Any, gradient: Callable[..., Any], argnums: int | Sequence[int], with_value: bool
) -> Callable[..., Any]:
    """The gradient of `function`. `gradient(flat, leaves)` gives a value and one for each leaf."""
    positions = [argnums] if isinstance(argnums, int) else [*argnums]

    @functools.wraps(function, updated=())
    def wrapper(*args: Any) -> Any:
        if not all(-len(args) <= position < len(args) for position in positions):
            raise UsageError(f"`argnums` is {argnums}, but there are {len(args)} arguments")
        chosen = tuple(args[position] for position in positions)

        def of_leaves(leaves: Sequence[Any]) -> Any:
            given = [*args]
            for position, tree in zip(positions, trees.with_leaves(chosen, leaves)):
                given[position] = tree
            return function(*given)

        value, found = gradient(of_leaves, trees.leaves(chosen))
        nested = trees.with_leaves(chosen, found)
        result = nested[0] if isinstance(argnums, int) else nested
        return (value, result) if with_value else result

    wrapper.step = Step("value_and_grad" if with_value else "grad", argnums)  # type: ignore[attr-defined]
    return wrapper


def require_differentiable(shape: Any, dtypes: Sequence[str]) -> None:
    """Refuses a gradient of what is no scalar (`shape` is `None` for no tensor), or by integers."""
    if shape is None or len(shape):
        found = "no single tensor" if shape is None else f"a tensor of shape {tuple(shape)}"
        raise UsageError(
            f"only a scalar has a gradient, but the function returns {found}",
            help="return the loss alone, summed or averaged",
        )
    if wrong := [dtype for dtype in dtypes if "float" not in dtype]:
        raise UsageError(
            f"there is no gradient with respect to an argument of the dtype {wrong[0]}",
            help="choose an argument of floats with `--argnums`",
        )


def note_custom_gradient() -> None:
    """Says that a hand-written gradient which the function never runs is not in the output."""
    message = "the output has the value of this function, but not its custom gradient"
    note("declared", "derivative-rule", f"{message}; decompile the gradient to get that")


def plain_result(result: Any, convert: Callable[[Any], Any]) -> Any:
    """A result in Python's own containers, with each leaf converted. A record becomes a dict."""
    if dataclasses.is_dataclass(result) and not isinstance(result, Mapping | type):
        result = {entry.name: getattr(result, entry.name) for entry in dataclasses.fields(result)}
    if isinstance(result, Mapping):
        return {key: plain_result(value, convert) for key, value in result.items()}
    if isinstance(result, list | tuple):
        items = [plain_result(entry, convert) for entry in result]
        if is_named_tuple(result):
            return type(result)(*items)
        return items if isinstance(result, list) else tuple(items)
    return None if result is None else convert(result)


def as_numpy(leaf: Any, floats: str = "float32") -> np.ndarray:
    """A Python number or a NumPy array, as an array. Anything else is refused."""
    if not isinstance(leaf, bool | int | float | np.ndarray | np.generic):
        raise UnsupportedError(
            f"a `{type(leaf).__name__}` stands where a tensor is expected",
            help="take and return tensors in dicts, lists and tuples; pass settings as an argument "
            "of their own",
        )
    small = type(leaf) is int and -(2**31) <= leaf < 2**31
    return np.asarray(leaf, floats if type(leaf) is float else "int32" if small else None)


def _is_array(tracer: Tracer, leaf: Any) -> bool:
    return tracer.is_tensor(leaf) or isinstance(leaf, np.ndarray | np.generic)


class _Reader:
    def __init__(
        self, tracer: Tracer, function: Any, args: Any, names: list[str], static: Collection[int]
    ) -> None:
        self.tracer, self.function, self.args = tracer, function, args
        self.names, self.static = names, static
        self.built_in = arguments.built_in_arguments(args, names, static)
        self.taken = [position for position in range(len(args)) if position not in self.built_in]
        self.given = [None if at in static else arg for at, arg in enumerate(args)]
        _refuse_records(self.given)
        self.examples = trees.leaves(self.given)
        arrays = [tracer.as_tensor(leaf) for leaf in self.examples if _is_array(tracer, leaf)]
        floats = "float64" if "float64" in [tracer.type_of(x).dtype for x in arrays] else "float32"
        rest = iter(arrays)
        self.tensors = [
            next(rest) if _is_array(tracer, leaf) else tracer.as_tensor(as_numpy(leaf, floats))
            for leaf in self.examples
        ]

    def read(self, vocabulary: Collection[Definition], dynamic_shapes: Any) -> Program:
        description = describe(self.function, self.names, self.transformation)
        main = Graph(description.name, docstring=description.docstring)
        containers, assembler = Containers(main), Assembler(main, vocabulary)
        types = self.types(dynamic_shapes)
        remaining, facts, inputs = iter(types), [], []
        for position in self.taken:
            found = containers.take_apart(self.names[position], self.given[position], remaining)
            shapes = [leaf.shape for leaf in leaves_of(main.parameters[-1])]
            nested = found != main.parameters[-1:]
            facts.append(Argument(shapes, nested, position in self.static, self.args[position]))
            inputs += found
        try:
            with silence():
                trace = self.tracer.trace(
                    self.call, self.examples, [*map(Array, inputs)], assembler
                )
        except Error as error:
            if error.origin is None and (origin := origin_of(error)):
                raise type(error)(error.cause, help=error.help, origin=origin) from error
            raise
        except Exception as error:
            raise source_failure(error, "the function fails on the example arguments") from error
        results = trees.map_leaves(lambda array: array.value, trace.results)
        values = trees.leaves(results)
        _account_for(trace.changes, main, values)
        if description.transformation in ("value_and_grad", "grad_and_value"):
            value = trees.leaves(results[description.transformation == "grad_and_value"])[0]
            value.hint = value.hint or "value"
        hint_results(values, [*_keys(results)], inputs)
        main.results = [containers.rebuild(results)]

        def original(*args: Any) -> Any:
            pairs = zip(self.taken, args, strict=True)
            return trace.run(trees.leaves([arg for at, arg in pairs if at not in self.static]))

        name_unpacked_results(main, Sources())
        program = Program(main, facts, original, self.taking(self.tensors), containers.definitions)
        program.gradients, program.traits = assembler.gradients, _traits(main, trace)
        program.resized = [
            self.taking([self.tracer.as_tensor(_zeros(kind, sizes)) for kind in types])
            for sizes in arguments.trial_sizes(program.symbols)
        ]
        return program

    def transformation(self, function: Any) -> Step | None:
        own = getattr(function, "step", None)
        return own if isinstance(own, Step) else self.tracer.transformation(function)

    def whole(self, leaves: Sequence[Any]) -> list[Any]:
        nested = enumerate(trees.with_leaves(self.given, leaves))
        return [self.args[position] if position in self.static else arg for position, arg in nested]

    def call(self, leaves: Sequence[Any]) -> Any:
        return self.function(*self.whole(leaves))

    def taking(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments of the printed function around `leaves`."""
        whole = self.whole(leaves)
        return tuple(whole[position] for position in self.taken)

    def types(self, dynamic_shapes: Any) -> list[TensorType]:
        types = [
            dataclasses.replace(self.tracer.type_of(tensor), weak=type(example) in (int, float))
            for example, tensor in zip(self.examples, self.tensors)
        ]
        if dynamic_shapes is None:
            return types
        requests = arguments.requests_by_position(dynamic_shapes, self.names)
        symbols: dict[str, tuple[Symbol, int]] = {}
        try:
            each = [one for pair in zip(requests, self.given) for one in _per_leaf(*pair)]
            return [_freed(kind, request, symbols) for kind, request in zip(types, each)]
        except (ValueError, TypeError, LookupError) as error:
            raise UsageError(f"`dynamic_shapes` does not fit the arguments: {error}") from error


def _traits(main: Graph, trace: Trace) -> Traits:
    nodes = [node for graph in nested_graphs(main) for node in graph.nodes]
    names = {node.op.name for node in nodes}
    return Traits(
        decompositions=frozenset(names & _DECOMPOSITIONS),
        has_domain=not names.isdisjoint(_WITH_DOMAIN),
        differentiable=trace.differentiable and not any(x.provenance.backward for x in nodes),
        dtypes=frozenset(node.dtype for node in nodes if node.type),
    )


def _refuse_records(tree: Any) -> None:
    if dataclasses.is_dataclass(tree):
        raise UnsupportedError(
            f"an argument holds a `{type(tree).__name__}`, which the output cannot take apart",
            help="pass its tensors in a dict or a named tuple",
        )
    if isinstance(tree, Mapping | list | tuple):
        for child in tree.values() if isinstance(tree, Mapping) else tree:
            _refuse_records(child)


def _per_leaf(request: Any, tree: Any) -> list[Any]:
    """A request for each leaf. One that is given for a container holds for all that is in it."""
    if arguments.is_shape_request(request):
        return [request] * len(trees.leaves(tree))
    if isinstance(tree, Mapping) and isinstance(request, Mapping) and {*request} <= {*tree}:
        return [one for key in sorted(tree) for one in _per_leaf(request.get(key), tree[key])]
    if isinstance(tree, list | tuple) and isinstance(request, list | tuple):
        return [one for pair in zip(request, tree, strict=True) for one in _per_leaf(*pair)]
    raise ValueError(f"{request!r} is not nested like its argument")


def _freed(kind: TensorType, request: Any, symbols: dict[str, tuple[Symbol, int]]) -> TensorType:
    shape: list[Any] = [*kind.shape]
    if isinstance(request, str):
        entries = [entry.strip() for entry in request.strip("() ").split(",") if entry.strip()]
        if "..." in entries:
            at = entries.index("...")
            entries[at : at + 1] = ["_"] * (len(shape) - len(entries) + 1)
        if len(entries) != len(shape):
            raise ValueError(f"{request!r} does not fit a tensor of shape {kind.shape}")
        request = dict(enumerate(entries))
    for axis, size in (request or {}).items():
        name = getattr(size, "__name__", size)
        if name is None or str(name) in ("_", str(kind.shape[axis])):
            continue
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"a free size is a plain name, and {size!r} is none")
        symbol, example = symbols.setdefault(name, (Symbol(name), shape[axis]))
        if example != shape[axis]:
            raise ValueError(f"`{name}` is {example} in one example and {shape[axis]} in another")
        shape[axis] = size_of(symbol)
    return dataclasses.replace(kind, shape=tuple(shape))


def _zeros(kind: Any, sizes: Mapping[Symbol, int]) -> np.ndarray:
    """The verifier takes only its shape."""
    shape: Any = [substitute(size, sizes.get) for size in kind.shape]
    return np.zeros(shape, kind.dtype)


def _keys(tree: Any, path: tuple[str, ...] = ()) -> Iterator[list[str]]:
    """For each leaf, the names on the way to it."""
    if isinstance(tree, Mapping | list | tuple):
        named = getattr(tree, "_fields", [None] * len(tree))
        pairs = sorted(tree.items()) if isinstance(tree, Mapping) else zip(named, tree)
        for key, child in pairs:
            yield from _keys(child, (*path, key) if isinstance(key, str) else path)
    elif tree is not None:
        yield [*path]


def _account_for(changes: list[Change], main: Graph, results: list[Value]) -> None:
    """The output is pure. That is faithful as long as no result depends on state that changes."""
    needed = {*results}
    for node in reversed(main.nodes if changes else []):
        if node in needed or not needed.isdisjoint(node.results):
            needed.update(inputs_of(node.operands))
            for body in (x for x in node.operands if type(x) is Graph):
                for graph in nested_graphs(body):
                    needed.update(inputs_of([graph.results, *(x.operands for x in graph.nodes)]))
    for change in changes:
        if change.before in needed or not results:
            raise UnsupportedError(
                f"this line changes {change.name} in place, and the printed code keeps no state",
                help="pass the tensor as an argument, and return its new value",
                origin=change.origin,
            )
        with translating(change.origin):
            note("declared", "side-effect", f"the output does not change {change.name} in place")
