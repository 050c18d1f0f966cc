"""What the writers ask about attention layers, to choose between a native one and a helper."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.passes.references import References
from tensorlift.pivot.code import Code, from_node, is_static, to_node
from tensorlift.pivot.definitions import attributes_of
from tensorlift.pivot.evidence import was
from tensorlift.pivot.info import clone, info, inherit
from tensorlift.pivot.nodes import Apply, NewLayer


def takes_only_output(call: Apply, references: References) -> bool:
    """Whether a call of a `split_attention` has no mask, and its weights go unused."""
    if any(entry.arg != "need_weights" for entry in call.keywords):
        return False
    match references.parents[call]:
        case ast.Subscript(_, ast.Constant(0)):
            return True
        case ast.Assign([ast.Tuple([ast.Name(), ast.Name() as weights])]):
            return not references.uses(weights)
    return False


def drop_weights(call: Apply, references: References) -> None:
    """Makes a call that `takes_only_output` stand for that output."""
    info(call).observed, info(call).is_tensor = [], True
    match holder := references.parents[call]:
        case ast.Assign([ast.Tuple([output, _])]):
            holder.targets = [output]
        case _:
            references.replace(holder, inherit(call, holder))


def settle_stack(stack: NewLayer, references: References) -> NewLayer:
    """The block of a `transformer_stack`, by whose settings `skips_padding` is narrowed."""
    given = stack.get("block")
    block, *others = references.sources(given)
    if others or not isinstance(block, NewLayer) or not references.means_the_same(block, stack):
        raise UnsupportedError(
            "it cannot be told which layer is stacked here",
            origin=info(stack).origin,
            help="construct the layer right before the stack",
        )
    settings = attributes_of(block)
    skips = leaves_padding_out(from_node(stack.get("skips_padding")), **settings)
    stack.set("skips_padding", clone(to_node(skips)))
    return block


def leaves_padding_out(
    wanted: Any, *, heads: Any, activation: Any, batch_first: Any, norm_first: Any, bias: Any,
    **_others: Any,
) -> Any:  # fmt: skip
    """The condition under which PyTorch's encoder leaves padded steps out in inference."""
    named = isinstance(activation, str) or was(activation, str)  # It takes only relu and gelu.
    unnormed = (
        not norm_first if is_static(norm_first) else ast.UnaryOp(ast.Not(), to_node(norm_first))
    )
    parts = [wanted, named, batch_first, unnormed, bias, heads % 2 == 0]
    if any(part is False for part in parts):
        return False
    rest = [to_node(part) for part in parts if part is not True]
    return Code(ast.BoolOp(ast.And(), rest)) if len(rest) > 1 else Code(rest[0]) if rest else True
