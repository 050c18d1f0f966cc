"""What a reader hands to the graph pipeline, and the checks that open the printed function."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from tensorlift.errors import UsageError
from tensorlift.graphs.graph import Graph, Value
from tensorlift.graphs.inlining import result_leaves
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, builtin, compare, starred, to_node, variable
from tensorlift.pivot.sizes import Dimension, Shape, Size, Symbol, substitute, symbols_in
from tensorlift.pivot.statements import as_target, assign, fresh_name

_LONGEST_PATTERN = 12
# The formatter gives each entry of a long list a line, so long lists are made of short ones.
_PART_WIDTH = 80


@dataclass(frozen=True)
class Argument:
    """What the printed function assumes of one of its arguments."""

    shapes: list[Shape] = field(default_factory=list)
    """Of its arrays, in the order of `ops.leaves`."""
    nested: bool = False
    static: bool = False
    value: Any = None
    """Of a static argument."""
    foreign: bool = False
    """Whether the example holds another library's arrays, whose operators mean something else."""
    has_settings: bool = False
    """Whether it holds more than arrays, as a dataclass with a static field does."""


@dataclass
class Program:
    """A function that has been read."""

    main: Graph
    arguments: list[Argument]
    """One for each parameter of `main`."""
    original: Callable[..., Any]
    args: tuple[Any, ...]
    """Examples for `original`, which takes the same arguments as `main`."""
    definitions: list[ast.stmt] = field(default_factory=list)
    """Top-level statements that the function needs, such as its named tuples."""
    templates: dict[str, Value] = field(default_factory=dict)
    """The arguments' containers that `ops.rebuild_like` can copy, by `repr` with 0 as leaves."""
    gradients: dict[Value, Value] = field(default_factory=dict)
    """For each result that is known to be a gradient, the argument that it belongs to."""
    resized: list[tuple[Any, ...]] = field(default_factory=list)
    """Arguments like `args`, with other values for the free sizes."""
    traits: Any = None
    """The verifier's `Traits` of `original`, where its runner cannot learn them."""
    primals: list[Value | None] = field(init=False)
    """`gradients` for each leaf of the result in turn. Unlike that, it outlasts rewriting."""

    def __post_init__(self) -> None:
        results = result_leaves(self.main.results)
        counts = Counter(results)  # One value may be the gradient for several arguments.
        self.primals = [self.gradients.get(x) if counts[x] == 1 else None for x in results]

    @property
    def shapes(self) -> list[Shape]:
        return [shape for argument in self.arguments for shape in argument.shapes]

    @property
    def symbols(self) -> list[Symbol]:
        sizes = (size for shape in self.shapes for size in shape)
        return [*dict.fromkeys(symbol for size in sizes for symbol in symbols_in(size))]


def describe_limits(program: Program) -> str:
    """The lines of the docstring that say what is fixed."""
    pairs = zip(program.main.parameters, program.arguments)
    names = " and ".join(f"`{value.name}`" for value, argument in pairs if argument.has_settings)
    settings = names and f"The static fields of {names} are built in, and are not checked."
    return "\n    ".join(filter(None, [_describe_sizes(program), settings]))


def _describe_sizes(program: Program) -> str | None:
    if not program.shapes:
        return None
    if not program.symbols:
        return "Shapes and dtypes are fixed to those of the example. Shapes are checked on entry."
    names = " and ".join(f"`{symbol.name}`" for symbol in program.symbols)
    return (
        f"Any {names} of at least 1 works. Dtypes are fixed; so are other sizes, which are checked."
    )


def entry_checks(program: Program, names: list[Code]) -> list[ast.stmt]:
    """Statements that bind the free sizes, and refuse or convert arguments that do not fit.

    A trace cannot tell a size that was used as a number, so every size that is not free is checked.
    """
    checks = [
        _refuse_if(
            compare(name, ast.IsNot if argument.value is None else ast.NotEq, argument.value),
            f"decompiled only for {ast.unparse(to_node(name))}={argument.value!r}",
        )
        for name, argument in zip(names, program.arguments)
        if argument.static
    ]
    arrays = [name for name, argument in zip(names, program.arguments) if argument.shapes]
    if arrays:
        checks += _check_shapes(program, arrays, {ast.unparse(to_node(name)) for name in names})
    for name, argument in zip(names, program.arguments):
        if argument.foreign:
            checks.append(assign(name, ops.own_arrays(name, nested=argument.nested)))
    return checks


def _check_shapes(program: Program, arrays: list[Code], taken: Collection[str]) -> list[ast.stmt]:
    shapes, statements = program.shapes, list[ast.stmt]()
    nested = any(argument.nested for argument in program.arguments if argument.shapes)
    taken = {*taken, *(symbol.name for symbol in program.symbols)}
    if len(arrays) == 1 and not nested:
        actual, expected, each = ops.shape_of(arrays[0]), shapes[0], [ops.shape_of(arrays[0])]
    else:
        name, entry = fresh_name("shapes", taken), fresh_name("leaf" if nested else "array", taken)
        source: Any = arrays[0] if len(arrays) == 1 else tuple(arrays)
        source = to_node(ops.leaves(source) if nested else source)
        loop = ast.comprehension(as_target(entry), source, [], 0)
        statements.append(
            assign(name, ast.ListComp(to_node(ops.shape_of(variable(entry))), [loop]))
        )
        actual, expected = variable(name), _with_repeats(shapes)
        each = [variable(name)[position] for position in range(len(shapes))]
    tests = [to_node(actual != expected)]
    for symbol in program.symbols:
        statements.append(assign(symbol.name, _solve(symbol, shapes, each)))
        tests.append(to_node(variable(symbol.name) < 1))
    test = tests[0] if len(tests) == 1 else ast.BoolOp(ast.Or(), tests)
    statements.append(_refuse_if(test, "this code was decompiled for other shapes"))
    return statements


def _solve(symbol: Symbol, shapes: list[Shape], actual: list[Code]) -> Code:
    """`symbol`, from the first size that is a multiple of it plus a constant."""
    for shape, found in zip(shapes, actual):
        for axis, size in enumerate(shape):
            if not isinstance(size, Size) or {*symbols_in(size)} != {symbol}:
                continue
            if any(product not in ((), (symbol,)) for product, _ in size.terms):
                continue
            offset: Dimension = substitute(size, lambda _: 0)
            step = substitute(size, lambda _: 1) - offset
            value = found[axis] - offset if offset else found[axis]
            return value if step == 1 else value // step
    raise UsageError(
        f"the size `{symbol.name}` cannot be read off the arguments",
        help="in `dynamic_shapes`, let it stand alone for at least one axis",
    )


def _with_repeats(shapes: list[Shape]) -> Any:
    """The list `shapes` in a few short parts, where a pattern that repeats is multiplied."""
    parts: list[Any] = []
    position = width = 0
    while position < len(shapes):
        best, covered = 1, 1
        for period in range(1, _LONGEST_PATTERN + 1):
            if len(repr(shapes[position : position + period])) > _PART_WIDTH:
                break
            end = position + period
            while end < len(shapes) and shapes[end] == shapes[end - period]:
                end += 1
            length = (end - position) // period * period
            if length - period >= 4 and length > covered:
                best, covered = period, length
        width += len(repr(shapes[position : position + best]))
        if covered > 1:
            parts.append(Code(to_node(shapes[position : position + best])) * (covered // best))
        elif parts and isinstance(parts[-1], list) and len(repr(parts[-1])) < _PART_WIDTH - 12:
            parts[-1].append(shapes[position])
        else:
            parts.append([shapes[position]])
        position += covered
    if len(parts) == 1 or width + 6 * len(parts) < _PART_WIDTH:
        return sum(parts[1:], Code(to_node(parts[0])))
    return [*map(starred, parts)]


def _refuse_if(test: Any, message: str) -> ast.stmt:
    return ast.If(to_node(test), [ast.Raise(to_node(builtin("ValueError")(message)))], [])
