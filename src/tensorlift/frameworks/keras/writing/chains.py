"""What a Keras model needs because its chains are no lists, and its layers are built lazily."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.keras.writing.names import attention_helpers, helpers
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import to_node
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.info import clone, info, inherit
from tensorlift.pivot.models import NewChain
from tensorlift.pivot.nodes import NewLayer


def fill_empty_chains(references: References) -> None:
    """An empty `Sequential` passes its input on in PyTorch, and raises in Keras."""
    for node in references.nodes:
        if isinstance(node, NewChain) and node.kind == "container":
            entries = references.entries(node, ordered=False) or []
            identity = to_node(ops.identity.layer())
            if not entries:
                references.replace(node, inherit(identity, node))
            elif all(
                entry.controls and isinstance(entry.controls[0][0], ast.If) for entry in entries
            ):
                node.items.append(identity)


def idle_builders(references: References) -> dict[Any, ast.expr]:
    """By site, a call that builds a layer that the example never calls, less that layer."""
    return {
        info(node).site: clone(to_node(_builder(node)))
        for node in references.nodes
        if isinstance(node, NewLayer)
        and node.definition.weights
        and info(node).site in references.program.idle_sites
    }


def _builder(layer: NewLayer) -> Any:
    known = attributes_of(layer)
    if layer.definition is ops.transformer_block:
        return attention_helpers.called_once(known["width"], decoder=known["decoder"])
    sizes = (known[name] for name in ("in_features", "in_channels", "shape") if name in known)
    last = next(sizes, None)
    free = 2 if "cell" in known else 1 + (known.get("rank") or 0)
    return helpers.built((*(None,) * free, *(last if isinstance(last, tuple | list) else [last])))


def build_idle_layers(tree: ast.Module, builders: dict[Any, ast.expr]) -> None:
    """Builds those layers where they are made, so that their weights have a place."""

    class Build(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.expr:
            self.generic_visit(node)
            if not isinstance(builder := builders.get(info(node).site), ast.Call):
                return node
            builder = clone(builder)
            builder.args.insert(0, node)
            return inherit(builder, node)

    Build().visit(tree)
