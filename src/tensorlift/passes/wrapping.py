"""For targets with explicit sizes and no masks: finds the layers that need a container.

A layer goes inside one to be made late, to run on each step, to get a mask, or to be registered.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.passes.builders.simplifying import lacking
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, is_static, to_node, variable
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import clone, info, inherit, placed
from tensorlift.pivot.models import NewChain, NewVariable
from tensorlift.pivot.nodes import NewLayer
from tensorlift.pivot.scopes import Function
from tensorlift.pivot.statements import parameters

CONTAINERS = (ast.List, ast.Tuple, ast.ListComp, ast.Dict, ast.DictComp, ast.BinOp)
_X, _VALUE, _KEY = map(variable, ("x", "value", "key"))
_SIZES = {
    "in_features": _X.shape[-1],
    "shape": _X.shape[-1],
    "value_features": _VALUE.shape[-1],
    "key_features": _KEY.shape[-1],
}


def defer_layers(
    references: References,
    lazy: Callable[[ast.Lambda], Any],
    *,
    channels_last: bool,
    natively: Collection[Definition] = (),
) -> bool:
    """Lets each layer that still lacks a size wait for its first input. Tells if there is one.

    `lazy` wraps a function from that input to the layer, unless the layer can wait `natively`.
    """
    sizes = _SIZES | {"in_channels": _X.shape[-1 if channels_last else 1]}
    late = [node for node in references.nodes if isinstance(node, NewLayer) and lacking(node)]
    for layer in late:
        names = [entry.arg for entry in layer.attributes]
        if layer.definition is ops.position_prelu or (
            "axes" in names and from_node(layer.get("axes")) != 1
        ):
            raise UnsupportedError(
                "the shape of this layer's input is no expression of the arguments",
                origin=info(layer).origin,
                help="build the layers in the order in which they run, with explicit sizes",
            )
        partial = "affine" in names and isinstance(from_node(layer.get("affine")), str)
        if layer.definition not in natively or "tuning" in names or partial:
            references.replace(layer, _deferred(layer, lazy, sizes))
    return bool(late)


def _deferred(
    layer: NewLayer, lazy: Callable[[ast.Lambda], Any], sizes: dict[str, Code]
) -> ast.expr:
    # Defaults hold the values of now, which a loop around the layer would go on to change.
    captured = {}
    for entry in layer.attributes:
        name, value = str(entry.arg), from_node(entry.value)
        if value is None and name in sizes:
            entry.value = clone(to_node(sizes[name]))
        elif name == "tuning":
            for row in getattr(entry.value, "elts", ()):
                if not is_static(from_node(row.elts[2])):
                    own = "_".join(part.value for part in row.elts[1::-1])
                    captured[own], row.elts[2] = row.elts[2], to_node(variable(own))
        elif not is_static(value):
            captured[name], entry.value = entry.value, inherit(to_node(variable(name)), entry.value)
    inputs = ["x", "value", "key"] if layer.definition is ops.head_attention else ["x"]
    arguments = parameters(inputs)
    arguments.kwonlyargs = [*map(ast.arg, captured)]
    arguments.kw_defaults = [*captured.values()]
    made = placed(to_node(lazy(ast.Lambda(arguments, layer))), layer)
    info(made).site, info(layer).site = info(layer).site, None
    return made


def wrap_steps(references: References, each_step: Code) -> None:
    """Puts what stands between `merge_steps` and `split_steps` into the container `each_step`."""
    for chain in references.nodes:
        if isinstance(chain, NewChain) and any(map(_opens, _flat(chain.items))):
            items, starts = _flat(chain.items), []
            if sum(map(_opens, items)) != sum(map(_closes, items)):
                continue
            chain.items = []
            for item in items:
                if _opens(item):
                    starts.append(len(chain.items))
                elif _closes(item):
                    inner = slice(starts.pop(), None)
                    made = each_step(*chain.items[inner])
                    chain.items[inner] = [placed(to_node(made), item)]
                else:
                    chain.items.append(item)


def _flat(items: list[ast.expr]) -> list[ast.expr]:
    return [
        part
        for item in items
        for part in (
            _flat(item.items) if isinstance(item, NewChain) and item.kind == "series" else [item]
        )
    ]


def _opens(item: ast.expr) -> bool:
    return isinstance(item, NewLayer) and item.definition is ops.merge_steps


def _closes(item: ast.expr) -> bool:
    return isinstance(item, NewLayer) and item.definition is ops.split_steps


def masked_chains(references: References) -> dict[ast.AST, bool]:
    """Each container in which a mask starts, and whether that is the mask of its own input."""

    def starts(item: ast.AST) -> set[ast.AST]:
        found: set[ast.AST] = set()
        for thing in references.sources(item):
            if isinstance(thing, NewChain) and thing.kind == "series":
                found = found.union(*map(starts, thing.items))
            elif _starts_mask(thing):
                found.add(thing)
        return found

    pending = {*filter(_starts_mask, references.nodes)}
    chains: dict[ast.AST, bool] = {}
    for node in references.nodes if pending else ():
        if isinstance(node, NewChain) and node.kind == "container":
            held = {start for item in references.items(node) for start in starts(item)}
            if held:
                items = (end for item in references.items(node) for end in references.sources(item))
                first = next(x for x in items if getattr(x, "definition", 0) is not ops.model_input)
                takes_ids = first in held and getattr(first, "definition", None) is ops.embedding
                chains[node] = takes_ids
            pending -= held
    for start in pending:
        raise UnsupportedError(
            "the mask of this layer can be handed on only in a plain `Sequential`",
            origin=info(start).origin,
            help="build the chain with `keras.Sequential`, and keep the model's style",
        )
    return chains


def _starts_mask(node: ast.AST) -> bool:
    masks = isinstance(node, NewLayer) and node.definition in (ops.embedding, ops.mask_steps)
    return masks and isinstance(node, NewLayer) and from_node(node.get("masks")) is True


def holds_layers(value: ast.AST, references: References) -> bool:
    """Whether a list or dict holds layers or variables, at any depth."""
    ends = (end for item in references.items(value) for end in references.sources(item))
    return any(
        (
            references.is_callable(end)
            and not isinstance(end, Function)
            and _is_module(end, references)
        )
        or isinstance(end, NewVariable)
        or holds_layers(end, references)
        for end in ends
    )


def _is_module(thing: ast.AST, references: References) -> bool:
    definition = references.class_of(thing)
    return definition is None or references.is_model(definition)
