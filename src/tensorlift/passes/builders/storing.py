"""Takes the layers out of a builder's statements, and gives each an attribute or a list."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.passes.builders.slicing import drop_unused_column
from tensorlift.passes.builders.timing import Timing, at_stage
from tensorlift.passes.chains import as_ops
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, conditional, is_static, to_node, variable
from tensorlift.pivot.definitions import Axes, attributes_of
from tensorlift.pivot.info import info, inherit, placed
from tensorlift.pivot.models import NewChain
from tensorlift.pivot.nodes import Apply, NewLayer
from tensorlift.pivot.scopes import all_parameters
from tensorlift.pivot.statements import (
    as_target,
    assign,
    bound_names,
    evaluate,
    fresh_name,
)
from tensorlift.pivot.text import snake_case

SELF = variable("self")
Repetition = ast.ListComp | ast.GeneratorExp


@dataclass
class LayerList:
    """The layers that one place in a loop makes. The call takes them with `next(attribute)`."""

    attribute: str
    item: str
    in_every_round: bool


class Store:
    """The attributes of the class that a builder becomes."""

    def __init__(self, builder: ast.FunctionDef, references: References, timing: Timing) -> None:
        self.references = references
        self.timing = timing
        self.lists: list[LayerList] = []
        """Those of the loops that are open."""
        self.variables: list[ast.stmt] = []
        """Stores the layers that have a variable, and may therefore be used anywhere."""
        self._locals = bound_names(builder)
        self._attributes = {parameter.arg for parameter in all_parameters(builder)}
        self.attributes: list[str] = []
        """Those that it has added, in their order."""
        self._held: dict[ast.AST, str] = {}

    def reserve(self, attributes: set[str]) -> None:
        self._attributes |= attributes

    def new_attribute(self, wanted: str, *, also_variable: bool = False) -> str:
        name = fresh_name(wanted, self._attributes | (self._locals if also_variable else set()))
        self._attributes.add(name)
        self.attributes.append(name)
        return name

    def hoist(self, statement: ast.stmt, in_loop: bool) -> Iterator[ast.stmt]:
        """Rewrites `statement` to use stored layers, and yields the code that stores them."""
        for node in _inner_first(statement):
            if not isinstance(node, Apply):
                continue
            callee = node.callee
            binders = self.references.binders(callee) if isinstance(callee, ast.Name) else []
            lasting = len(binders) == 1 and not self.references.controls(binders[0])
            if _is_fixed(callee) and (result := as_ops(callee, node.args[0])) is not None:
                self.references.replace(node, inherit(result, node))
            elif lasting and binders[0] in self._held:
                node.callee = to_node(getattr(SELF, self._held[binders[0]]))
            elif lasting:
                name = self._held[binders[0]] = self.new_attribute(_name_of(callee))
                node.callee = to_node(getattr(SELF, name))
                self.variables.append(assign(node.callee, callee))
            else:
                yield placed(self.store(node, in_loop), statement)

    def store(self, node: Apply, in_loop: bool) -> ast.stmt:
        stem = _name_of(node.callee)
        layer, repetition = self._as_made(node)
        if repetition is None and not in_loop:
            node.callee = to_node(getattr(SELF, self.new_attribute(stem)))
            return assign(node.callee, layer)
        name = self.new_attribute(f"{stem}s", also_variable=True)
        item = fresh_name(stem, self._locals | {entry.item for entry in self.lists})
        holder = getattr(SELF, name)
        if repetition is not None:
            loops = [at_stage(generator, "early") for generator in repetition.generators]
            layer = ast.ListComp(to_node(layer), loops)
        if in_loop:
            self.lists.append(LayerList(name, item, repetition is None))
            node.callee = to_node(variable("next")(variable(name)))
            return evaluate((holder.append if repetition is None else holder.extend)(layer))
        assert repetition is not None
        (generator,) = repetition.generators
        self._locals.add(item)
        node.callee = to_node(variable(item))
        generator.target = as_target((generator.target, item))
        generator.iter = to_node(variable("zip")(generator.iter, holder))
        drop_unused_column(generator, repetition.elt)
        return assign(holder, layer)

    def _as_made(self, node: Apply) -> tuple[Any, Repetition | None]:
        """The layer, or `None` where the expression around it would not have made it."""
        layer: Any = at_stage(node.callee, "early")
        repetition: Repetition | None = None
        child: ast.AST = node
        for outer in self.references.ancestors(node):
            if isinstance(outer, ast.stmt):
                break
            if isinstance(outer, ast.IfExp) and child is not outer.test:
                arms = (layer, None) if child is outer.body else (None, layer)
                layer = conditional(Code(at_stage(outer.test, "early")), *arms)
            if isinstance(outer, Repetition) and repetition is None and self._is_plain(outer):
                repetition = outer
            elif isinstance(outer, Repetition | ast.DictComp | ast.Lambda | ast.BoolOp):
                raise UnsupportedError(
                    "layers are made inside an expression that cannot be taken apart",
                    origin=info(node).origin,
                    help="write it with `if` and `for` statements",
                )
            child = outer
        return layer, repetition

    def _is_plain(self, repetition: Repetition) -> bool:
        generator, *others = repetition.generators
        return not (others or generator.ifs or self.timing.is_late(generator.iter))


def _inner_first(node: ast.AST) -> list[ast.AST]:
    return [*(inner for child in ast.iter_child_nodes(node) for inner in _inner_first(child)), node]


def _is_fixed(callee: ast.expr) -> bool:
    """Whether a layer reads better as a plain function: it holds nothing and takes no argument."""
    layers = [node for node in ast.walk(callee) if isinstance(node, NewLayer)]
    random = (ops.dropout, ops.channel_dropout, ops.step_dropout, ops.gaussian_noise)
    pooled = (ops.adaptive_average_pool, ops.adaptive_max_pool)
    return not info(callee).label and all(
        layer.definition not in random
        and (layer.definition.axes is not Axes.SPATIAL or layer.definition in pooled)
        and is_static([*attributes_of(layer).values()])
        for layer in layers
    )


def _name_of(callee: ast.expr) -> str:
    label = info(callee).label
    if label and label.isidentifier():
        return label
    if isinstance(callee, ast.Name):
        return callee.id
    if isinstance(callee, ast.Call):
        name = getattr(callee.func, "id", None) or getattr(callee.func, "attr", "block")
        return snake_case(name).strip("_").removeprefix("make_").removesuffix("_cls")
    layers = [node for node in ast.walk(callee) if isinstance(node, NewLayer)]
    main = next(
        (layer for layer in layers if layer.definition.weights), layers[0] if layers else None
    )
    if main is None or (isinstance(callee, NewChain) and callee.kind != "series"):
        return "stack"
    names = {
        ops.recurrent: attributes_of(main).get("cell"),
        ops.recurrent_cell: "cell",
        ops.call_function: "function",
        ops.head_attention: "attention",
    }
    return names.get(main.definition) or main.definition.name
