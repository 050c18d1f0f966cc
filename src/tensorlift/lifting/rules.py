"""Small things that the reading rules of every framework need."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from tensorlift.errors import UnsupportedError
from tensorlift.passes.chains import as_ops
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, is_static, same, to_node, variable
from tensorlift.pivot.evidence import entries, fixed, known, was
from tensorlift.pivot.info import info
from tensorlift.pivot.models import NewChain
from tensorlift.pivot.nodes import Apply
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.statements import blocks, fresh_name, read_names

if TYPE_CHECKING:
    from tensorlift.lifting.dialect import Dialect


def require(name: str, value: Any, *allowed: Any) -> None:
    """Refuses an argument that has none of the `allowed` values."""
    if not any(same(fixed(value), option) for option in allowed):
        raise UnsupportedError(
            f"`{name}={fixed(value)!r}` has no translation",
            help=f"use {' or '.join(f'`{option!r}`' for option in allowed)}",
        )


def mode(name: str, value: Any, choices: dict[Any, Any]) -> Any:
    """What `choices` makes of an argument that has to be one of its keys."""
    require(name, value, *choices)
    return choices[fixed(value)]


def series(*layers: Any) -> Code:
    """What one source layer becomes: these layers in turn."""
    items = [to_node(layer) for layer in layers]
    return Code(items[0] if len(items) == 1 else NewChain(items, "series"))


def applied(layer: Code, *args: Any, **keywords: Any) -> Apply:
    """A call of a layer."""
    call = to_node(layer(*args, **keywords))
    assert isinstance(call, ast.Call)
    return Apply(call.func, call.args, call.keywords)


def spread(sequence: Any) -> list[ast.expr]:
    """The items of a list, or a star before it where they are not written out."""
    node = to_node(sequence)
    return node.elts if isinstance(node, ast.List | ast.Tuple) else [ast.Starred(node, ast.Load())]


def packed(sizes: tuple[Any, ...]) -> Any:
    """The sizes that a function takes either one by one or as one sequence."""
    if len(sizes) == 1 and (isinstance(sizes[0], tuple | list) or was(sizes[0], tuple | list)):
        return tuple(sizes[0]) if isinstance(sizes[0], list) else sizes[0]
    return sizes


def as_list(items: Any) -> Any:
    """A new list of `items`."""
    node = to_node(items)
    if isinstance(node, ast.GeneratorExp):
        return ast.ListComp(node.elt, node.generators)
    return node if isinstance(node, ast.List | ast.ListComp) else [*spread(items)]


def each(items: Any, change: Callable[[Any], Any]) -> Any:
    """The sequence of `change(item)`, as a tuple where the items are written out."""
    items = known(items)
    if isinstance(items, tuple | list):
        return tuple(map(change, items))
    name = fresh_name("item", read_names(to_node(items)))
    loop = ast.comprehension(ast.Name(name, ast.Store()), to_node(items), [], 0)
    return Code(ast.ListComp(to_node(change(variable(name))), [loop]))


def rolled(x: Code, shift: Any, axis: Any) -> Code:
    """A roll along each axis in turn, as a change of layout may reorder a tuple of axes."""
    several = isinstance(axis, tuple | list) or was(axis, tuple | list)
    axes = fixed(axis) if several else (axis,)
    for cells, one in zip(entries(shift, len(axes)), axes, strict=True):
        x = ops.rotate(x, shift=cells, axis=one)
    return x


def shifted(x: Code, scale: Any, offset: Any) -> Code:
    """`x * scale + offset`, without the steps that do nothing."""
    x = x if same(scale, 1) else ops.multiply(x, scale)
    return x if same(offset, 0) else ops.add(x, offset)


def complement(share: Any) -> Any:
    """`1 - share`, without the rounding noise that would show in a printed number."""
    match to_node(share):
        case ast.BinOp(ast.Constant(1), ast.Sub(), rest):
            return Code(rest)
    return round(1 - share, 12) if is_static(share) else 1 - share


def declare_initializers() -> None:
    note(
        "declared",
        "initializers",
        "fresh weights start from the target's default distributions; loaded ones are not affected",
    )


def read_settings(dialect: Dialect, choices: dict[str, str], per_axis: Collection[str]) -> None:
    """Lets code read layers' attributes. `choices` lists the pivot's names for each."""

    def read(name: str, layer: Code) -> Any:
        listed = tuple(choices[name].split())
        return ops.layer_setting(layer, name=name, choices=listed, per_axis=name in per_axis)

    for name in choices:
        dialect.layer_attributes(name)(functools.partial(read, name))


def replayed(causes: list[Any], read: ast.expr, dialect: Dialect) -> ast.expr:
    """A variable as it is after an activation has worked on its tensor in place."""

    def again(layer: Any) -> ast.expr | None:
        rule = dialect.calls.get(type(layer))
        if rule is None:
            return None
        names = inspect.signature(rule).parameters
        settings = {name: getattr(layer, name) for name in names if hasattr(layer, name)}
        return as_ops(to_node(rule(**settings)), read)

    first, *others = map(again, causes)
    if first is None or not all(other and same(Code(first), Code(other)) for other in others):
        raise UnsupportedError(
            "this tensor has been changed in place through another name",
            help="drop `inplace=True`, or assign the result of the change to this variable",
        )
    note("changed", "in-place", "an activation changed this tensor in place, so it is applied here")
    return first


def drop_statements(tree: ast.stmt, unwanted: Callable[[ast.stmt], bool]) -> None:
    """Removes statements, and then the loops and branches that have nothing left to do."""

    def is_dropped(node: ast.stmt) -> bool:
        had_body = any(blocks(node))
        for block in [*blocks(node)]:
            block[:] = [inner for inner in block if not is_dropped(inner)]
        if isinstance(node, ast.For | ast.If | ast.With) and had_body and not any(blocks(node)):
            return True
        with translating(info(node).origin):
            return unwanted(node)

    is_dropped(tree)


def plain_base_calls(tree: ast.stmt) -> None:
    """Rewrites `super(Net, self)` and `Base.__init__(self)` with a bare `super()`."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("super"), [_, _]):
                node.args = []
            case ast.Call(ast.Attribute(_, "__init__") as method, [ast.Name("self"), *others]):
                method.value, node.args = to_node(variable("super")()), others
