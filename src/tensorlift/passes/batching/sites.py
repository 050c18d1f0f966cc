"""One evaluation of an expression, and the ways to spell its leading axes.

Code that runs under one number of maps counts its axes from the front, as people do. Code that is
shared between several counts them from the end, which suits all.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tensorlift.passes.batching.values import Lead, Tensor, Value, refuse
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, conditional, starred, to_node, type_of, variable
from tensorlift.pivot.definitions import attributes_of, is_op
from tensorlift.pivot.evidence import examples, known, was
from tensorlift.pivot.info import TensorType, clone, info
from tensorlift.pivot.nodes import Op


@dataclass(frozen=True)
class Site:
    lead: Lead
    """The leading axes of the result."""
    values: tuple[Value, ...]
    variables: tuple[tuple[str, Tensor], ...]
    """The tensors in reach, whose shapes tell the sizes of the leading axes."""
    from_end: bool = False

    @property
    def depth(self) -> int:
        return len(self.lead)

    def rank(self, position: int = 0) -> int:
        """That of one example of an operand. A number has none."""
        value = self.values[position]
        if isinstance(value, Tensor) and value.rank is None and not value.absent:
            raise refuse("an operand whose number of axes the example does not tell")
        return (value.rank or 0) if isinstance(value, Tensor) else 0

    def own_lead(self, position: int) -> Lead:
        return getattr(self.values[position], "lead", ())

    def axis(self, axis: Any, rank: Callable[[], int] | None = None) -> Any:
        """An axis of one example, a tuple of them or `None` for all, as axes of the batch."""
        axis, count = known(axis), rank or self.rank
        if axis is None:
            every = tuple(range(count()))
            return self.axis(every[0] if len(every) == 1 else every, count)
        if isinstance(axis, tuple | list):
            return tuple(self.axis(entry, count) for entry in axis)
        if isinstance(axis, int):
            return axis if axis < 0 else axis - count() if self.from_end else axis + self.depth
        if isinstance(getattr(to_node(axis), "op", None), ast.USub) and not examples(axis):
            return axis
        if not was(axis, int):
            raise refuse("a choice of axes that is not a constant")
        return conditional(axis < 0, axis, axis - count() if self.from_end else axis + self.depth)

    def sizes(self, operand: Any = None, *, may_infer: bool = False) -> tuple[Any, ...]:
        """The sizes of the leading axes, from a variable or else from an `operand` that has them.

        With `may_infer`, one of them may be -1.
        """
        wanted = getattr(to_node(operand), "id", None)
        variables = sorted(self.variables, key=lambda entry: entry[0] != wanted)
        own = None if operand is None else ops.shape_of(clone(to_node(operand)))
        if self.from_end:
            for name, value in variables:
                if value.lead == self.lead and value.rank is not None:
                    shape = _shape(name)
                    return (starred(shape[: -value.rank] if value.rank else shape),)
            if own is not None:
                return (starred(own[: -self.rank()] if self.rank() else own),)
        found: list[Any] = []
        for at, level in enumerate(self.lead):
            told = (_shape(n)[x.lead.index(level)] for n, x in variables if level in x.lead)
            size = next(told, -1 if may_infer else None if own is None else own[at])
            if size is None or self.from_end:
                raise refuse("a tensor whose leading sizes no variable here tells")
            may_infer &= not isinstance(size, int)
            found.append(size)
        return tuple(found)

    def aligned(self, x: Code, position: int, rank: int) -> Code:
        """An operand with the axes of size one that make it broadcast against `rank` axes."""
        own = self.own_lead(position)
        if not own:
            return x
        levels = [level for level in self.lead if level >= own[0]]
        total = len(levels) + rank
        new = [at for at, level in enumerate(levels) if level not in own]
        new += range(len(levels), total - self.rank(position))
        if own == self.lead and self.rank(position) == 0 and _reduces(to_node(x), rank):
            return _keeping_axes(to_node(x))
        if self.rank(position) == 0 or self.from_end:
            return expanded(x, tuple(at - total for at in new))
        return expanded(x, tuple(new))

    def widened(self, x: Code, position: int) -> Code:
        """An operand that is repeated along the leading axes which it lacks."""
        own, node = self.own_lead(position), to_node(x)
        if own == self.lead:
            return x
        if isinstance(node, Op) and is_op(node, ops.full) and not own:
            given = attributes_of(node)
            shape = (*self.sizes(), *listed(given["shape"]))
            return ops.full(node.operands[0], shape=shape, dtype=given["dtype"])
        rest = ops.shape_of(clone(node))
        if own:
            rank = self.rank(position)
            rest = rest[-rank if self.from_end else len(own) :] if rank else Code(to_node(()))
            x = self.aligned(x, position, rank)
        return ops.broadcast_to(x, shape=(*self.sizes(), *listed(rest)))

    def of(self, *values: Value) -> Site:
        """The same place, for other operands."""
        return replace(self, values=values)

    def with_lead(self, lead: Lead) -> Site:
        return replace(self, lead=lead)


def _reduces(node: ast.expr, count: int) -> bool:
    given = attributes_of(node) if isinstance(node, Op) else {}
    axes = given.get("axis") if isinstance(given.get("axis"), tuple) else (given.get("axis"),)
    return given.get("keepdims") is False and len(axes) == count  # type: ignore[arg-type]


def _keeping_axes(reduction: Any) -> Code:
    made: Code = reduction.definition(
        *reduction.operands, **attributes_of(reduction) | {"keepdims": True}
    )
    details, seen = info(to_node(made)), type_of(reduction.operands[0])
    details.is_tensor, details.origin = True, info(reduction).origin
    details.type = seen and TensorType((None,) * seen.rank, (type_of(reduction) or seen).dtype)
    return made


def _shape(name: str) -> Code:
    tensor = variable(name)
    info(to_node(tensor)).is_tensor = True
    return ops.shape_of(tensor)


def listed(sizes: Any) -> tuple[Any, ...]:
    """The entries of a shape, to stand in a longer one."""
    node = to_node(sizes)
    if isinstance(node, ast.Tuple | ast.List):
        return tuple(node.elts)
    return (sizes,) if isinstance(sizes, int) or was(sizes, int) else (starred(sizes),)


def expanded(x: Code, axes: tuple[int, ...]) -> Code:
    """`x` with new axes, which all count from the front or all from the end."""
    if not axes:
        return x
    whole = slice(None)
    if len(axes) == 1:
        result = ops.expand_dims(x, axis=axes[0])
    elif axes[0] < 0:
        result = ops.index(x, (..., *(None if at in axes else whole for at in range(axes[0], 0))))
    else:
        result = ops.index(x, tuple(None if at in axes else whole for at in range(axes[-1] + 1)))
    details, seen = info(to_node(result)), type_of(x)
    details.is_tensor = True
    details.type = seen and TensorType((None,) * (seen.rank + len(axes)), seen.dtype)
    return result
