"""Assignment to a part of a tensor, which PyTorch does in place."""

from __future__ import annotations

import ast
from typing import Any

from tensorlift.frameworks.torch.writing.names import spatial_helpers, writes
from tensorlift.passes.references import References
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, module, to_node, variable
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import placed
from tensorlift.pivot.nodes import Op
from tensorlift.pivot.statements import assign, read_names


@writes(ops.with_part)
def _with_part(x: Code, entries: Code, values: Code) -> Any:
    return spatial_helpers.with_part(x, module("numpy", alias="np").s_[entries], values)


@writes(ops.put_along)
def _put_along(x: Code, indices: Code, values: Code, *, axis: Any, add: Any) -> Any:
    if add and not is_tensor(values):
        values = x.new_full(indices.shape, values)
    return (x.scatter_add if add else x.scatter)(axis, indices.long(), values)


def assign_in_place(references: References) -> None:
    """Writes `x = with_part(x, ...)` as `x[...] = `, on a copy unless `x` has just been made."""
    edits = []
    for node in references.nodes:
        match node:
            case ast.Assign([ast.Name(name)], Op(operands=[whole, entries, values]) as made) if (
                is_op(made, ops.with_part) and name not in read_names(values) | read_names(entries)
            ):
                block = references.block_of(node)
                before = block[: block.index(node)][-1:]
                fresh = getattr(whole, "id", None) == name and any(_makes(s, name) for s in before)
                steps = [] if fresh else [assign(name, Code(whole).clone())]
                store = assign(ast.Subscript(to_node(variable(name)), entries, ast.Load()), values)
                edits.append((block, node, [placed(step, node) for step in (*steps, store)]))
    for block, node, steps in edits:
        block[block.index(node) : block.index(node) + 1] = steps


def _makes(statement: ast.stmt, name: str) -> bool:
    """Whether `name` is now a tensor that nothing else has seen, not even a backward pass."""
    match statement:
        case ast.Assign([ast.Name(target)], value) if target == name:
            return is_op(value, ops.full, ops.fill_like, ops.with_part)
    return False
