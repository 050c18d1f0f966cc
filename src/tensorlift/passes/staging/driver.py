"""Runs the sizes pass, and tidies the variables that it adds."""

from __future__ import annotations

import ast
import enum
from collections.abc import Mapping
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.passes.builders.compact import compact_constructor, needed_to_construct
from tensorlift.passes.builders.simplifying import lacking
from tensorlift.passes.builders.stages import is_builder, is_stage
from tensorlift.passes.references import References
from tensorlift.passes.staging.comparing import compare_shapes
from tensorlift.passes.staging.flow import analyse
from tensorlift.passes.staging.restructuring import Restructure, request_reordering
from tensorlift.passes.staging.spelling import OutOfOrder, Speller, Unspellable
from tensorlift.passes.staging.symbols import Unknown, settled
from tensorlift.pivot import ops
from tensorlift.pivot.code import to_node
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.info import clone, info, placed
from tensorlift.pivot.models import InputShape, NewChain, NewModel, Program, Staged
from tensorlift.pivot.nodes import NewLayer, Op
from tensorlift.pivot.notes import note, translating
from tensorlift.pivot.scopes import Function, Scopes
from tensorlift.pivot.sizes import symbols_in
from tensorlift.pivot.statements import blocks


class Caution(enum.IntEnum):
    """Which layers are left to take their sizes from their first input."""

    NEEDED = enum.auto()
    DOUBTFUL = enum.auto()
    ALL = enum.auto()


def needs_sizes(program: Program) -> bool:
    """Whether layers are made from the sizes of tensors in ways that no target has by itself."""
    return any(
        (is_builder(node) and getattr(node, "name", "") == "__init__")
        or (isinstance(node, NewLayer) and attributes_of(node).get("key_size", 0) is None)
        for node in ast.walk(program.tree)
    )


def make_sizes_explicit(program: Program, caution: Caution, *, of_inputs: bool = True) -> None:
    """Fills in the attributes that layers leave to their first input, wherever code can tell them.

    The entry's siblings, such as a deeper variant, are taken to get the same input. Without
    `of_inputs`, a layer is told only what it could not learn from its first input.
    """
    moved: set[ast.stmt] = set()
    roots = _other_builders(References(program))
    calls = [ast.Expr(root) for root in roots]
    program.tree.body[-1:-1] = calls
    while True:
        # An update at the end of a block needs a place whose bindings the index knows.
        ends = [
            (block, ast.Pass())
            for node in ast.walk(program.tree)
            if isinstance(node, ast.For | ast.While | ast.If | ast.FunctionDef)
            for block in blocks(node)
        ]
        for block, end in ends:
            block.append(end)
        references = References(program)
        try:
            generated = _write_sizes(references, roots, moved, caution, of_inputs)
            break
        except Restructure as request:
            request.change(references)
        finally:
            for block in [block for node in ast.walk(program.tree) for block in blocks(node)]:
                block[:] = [node for node in block if all(node is not end for _, end in ends)]
    program.tree.body[:] = [node for node in program.tree.body if node not in calls]
    for function, names in generated.items():
        _share_variables(function, names)


def _write_sizes(
    references: References,
    roots: list[ast.Call],
    moved: set[ast.stmt],
    caution: Caution,
    of_inputs: bool,
) -> Mapping[Function, Mapping[str, str]]:
    layers = analyse(references, roots)
    if not of_inputs:
        heads = {k: needs["key_size"] for k, needs in layers.needs.items() if "key_size" in needs}
        layers.needs = {layer: {"key_size": size} for layer, size in heads.items()}
    chosen = {Caution.DOUBTFUL: layers.doubtful, Caution.ALL: layers.needs}.get(caution, ())
    late = dict.fromkeys(
        (node for node in references.nodes if isinstance(node, NewLayer) and node in chosen),
        Unspellable("the order of the calls cannot be followed"),
    )
    while True:  # A failed attempt may have asked for variables that no other layer needs.
        speller = Speller(layers.numbers, layers.ambiguous)
        settings = []
        try:
            for layer in references.nodes:
                if isinstance(layer, NewLayer) and (of_inputs or layer in layers.needs):
                    sizes = _spell_needs(layer, layers.needs, speller, late=layer in late)
                    settings += [(layer, name, value) for name, value in sizes.items()]
            break
        except Unspellable as error:
            if isinstance(error, OutOfOrder):
                request_reordering(error.place, layers.partners, moved, references)
            assert isinstance(layer, NewLayer)
            late[layer] = error
    for layer, reason in late.items():
        where = f" ({info(reason.node).origin})" if reason.node else ""
        with translating(info(layer).origin):
            note(
                "changed",
                "lazy",
                f"this layer takes its size from its first input: {reason}{where}",
            )
    compact = {compact_constructor(node, references) for node in layers.numbers.reads} - {None}
    needed = {node for one in compact if one for node in needed_to_construct(one, references)}
    compared = dict(compare_shapes(needed, speller))
    reads: list[tuple[ast.AST, ast.expr | None]] = [*compared.items()]
    reads += [
        (node, _read(node, size, speller, is_needed=node in needed))
        for node, size in layers.numbers.reads.items()
        if references.parents[node] not in compared
        if node in needed or not compact_constructor(node, references)
    ]
    for layer, name, value in settings:
        layer.set(name, value)
    speller.finish()
    for node, replacement in reads:
        if replacement is not None:
            references.replace(node, placed(replacement, node))
    return speller.generated


def _spell_needs(
    layer: NewLayer, needs: Mapping[NewLayer, dict[str, Any]], speller: Speller, *, late: bool
) -> dict[str, ast.expr]:
    if late:
        return {name: to_node(n) for name, n in needs.get(layer, {}).items() if name == "rank"}
    if lacking(layer) and layer not in needs:
        raise Unspellable("the model's call never reaches it in a way that can be followed")
    on_channels = layer.definition is not ops.batch_norm
    return {
        name: speller.spell(size, layer, channels=name == "in_channels" and on_channels)
        for name, size in needs.get(layer, {}).items()
    }


def _other_builders(references: References) -> list[ast.Call]:
    """A call of each function that builds a model and that only the user calls."""

    def builds(function: ast.FunctionDef) -> bool:
        ends = [end for value in references.returned(function) for end in references.sources(value)]
        models = (
            isinstance(end, NewModel | NewChain) or references.is_model(references.class_of(end))
            for end in ends
        )
        return bool(ends) and all(models) and not (is_builder(function) and is_stage(function))

    return [
        ast.Call(ast.Name(node.name, ast.Load()), [], [])
        for node in references.tree.body
        if isinstance(node, ast.FunctionDef) and not references.uses(node) and builds(node)
    ]


def _read(node: Any, size: Any, speller: Speller, *, is_needed: bool) -> ast.expr | None:
    """What stands for a tensor's size in constructing code. `None`: it can wait for the call."""
    references = speller.references
    in_constructor = any(isinstance(part, InputShape) for part in ast.walk(node))
    holder = next(
        outer
        for outer in references.ancestors(node)
        if isinstance(outer, Op | NewLayer | ast.Call | ast.stmt)
    )
    if not in_constructor and not is_needed and isinstance(holder, Op):
        return None

    def spelled(entry: Any) -> ast.expr:
        if isinstance(entry, tuple):
            return to_node(tuple(map(spelled, entry)))
        free = any(isinstance(symbol, Unknown) for symbol in symbols_in(settled(entry)))
        return (
            ast.Constant(None)
            if free and (in_constructor or entry is not size)
            else speller.spell(entry, node)
        )

    try:
        return spelled(size) if in_constructor else Staged(spelled(size), clone(node))
    except Unspellable as error:
        if not in_constructor and not is_needed:
            return None
        raise UnsupportedError(
            f"this size is no expression of the arguments: {error}",
            origin=info(node).origin,
            help="pass it to the constructor",
        ) from None


def _share_variables(function: Function, wanted: Mapping[str, str]) -> None:
    """Gives one name to the new variables that stand for one axis, unless they overlap."""
    if isinstance(function, ast.Lambda):
        return

    copies = {
        node.targets[0]: node.value
        for node in ast.walk(function)
        if isinstance(node, ast.Assign)
        and {getattr(side, "id", None) for side in (node.targets[0], node.value)} <= wanted.keys()
    }

    def reaching() -> dict[ast.AST, set[ast.AST]]:
        """For each use, the bindings that compute its value. A copy only passes one on."""
        scopes = Scopes(ast.Module([function], []))

        def computed(use: Any, seen: set[ast.AST]) -> set[ast.AST]:
            binders = {*scopes.binders(use)} - seen
            seen |= binders
            passed = (computed(copies[binder], seen) for binder in binders if binder in copies)
            return (binders - copies.keys()).union(*passed)

        return {
            node: computed(node, set()) for node in ast.walk(function) if isinstance(node, ast.Name)
        }

    def rename(nodes: list[ast.AST], name: str) -> None:
        for node in nodes:
            setattr(node, "id" if isinstance(node, ast.Name) else "arg", name)

    before = reaching()
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    groups = {
        name: [
            node
            for node in ast.walk(function)
            if name in (getattr(node, "id", 0), isinstance(node, ast.arg) and node.arg)
        ]
        for name in wanted
    }
    for name in sorted(wanted, key=lambda name: name in parameters):
        if name != wanted[name]:
            rename(groups[name], wanted[name])
            taken = sum(getattr(node, "arg", 0) == wanted[name] for node in ast.walk(function.args))
            if reaching() != before or taken > 1:
                rename(groups[name], name)
    for block in [block for node in ast.walk(function) for block in blocks(node)]:
        for position, statement in reversed([*enumerate(block)]):
            match statement:
                case ast.Assign([ast.Name(name)], ast.Name(source)) if (
                    name == source and name in wanted.values()
                ):
                    del block[position]
                case ast.Assign(
                    [ast.Name(name) as target], ast.BinOp(ast.Name(source), operator, value)
                ) if name == source and name in wanted.values():
                    block[position] = ast.AugAssign(target, operator, value)
