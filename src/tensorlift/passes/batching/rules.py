"""Each op for a batch. A rule has its definition's signature, after the `Site`."""

from __future__ import annotations

import functools
import re
import string
from typing import Any

from tensorlift.passes.batching.sites import Site, expanded, listed
from tensorlift.passes.batching.values import Group, Many, Tensor, item_of, lead_of, refuse
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, from_node, module, to_node, type_of
from tensorlift.pivot.definitions import Axes, Definition
from tensorlift.pivot.evidence import is_tensor, known
from tensorlift.pivot.statements import fresh_name
from tensorlift.printing.lowering import Rule, Rules

batches = Rules("a batch")
_WHOLE = slice(None)


def rule_for(definition: Definition) -> Rule:
    if definition in batches.table:
        return batches.table[definition]
    if definition.axes is Axes.ELEMENTWISE:
        return functools.partial(elementwise, definition)
    if definition.axes is Axes.NAMED:
        return functools.partial(_along, definition, ("axis",))
    raise refuse(f"`{definition.name}`")


def elementwise(definition: Definition, site: Site, *operands: Code, **attributes: Any) -> Any:
    tensors = [at for at, value in enumerate(site.values) if isinstance(value, Tensor)]
    if len(tensors) > 1:
        rank = max(map(site.rank, tensors))
        operands = tuple(site.aligned(x, at, rank) for at, x in enumerate(operands))
    return definition(*operands, **attributes)


def _unchanged(definition: Definition, site: Site, *operands: Code, **attributes: Any) -> Any:
    if lead_of(site.values[1:]):
        raise refuse(f"`{definition.name}` with weights for each example")
    return definition(*operands, **attributes)


for _definition in (ops.triangle, ops.indicator, ops.pad_axes, ops.is_array, ops.draw_class):
    batches(_definition)(functools.partial(_unchanged, _definition))


# Axes by number


def _along(
    definition: Definition, names: tuple[str, ...], site: Site, x: Code, *others: Code, **given: Any
) -> Any:
    first = site.values[0]
    if isinstance(first, Group | Many):
        site = site.of(item_of(first))
    if given.get("axis", 0) is None and site.rank() == 0:
        x, given["axis"] = expanded(x, (-1,)), -1
        given |= {"keepdims": False} if "keepdims" in given else {}
    elif given.get("axis", 0) is None and definition in (ops.argmax, ops.argmin):
        x, given["axis"] = _along(ops.flatten, ("start", "end"), site, x, start=0, end=-1), -1
    moved = {name: site.axis(given[name]) for name in names}
    return _unchanged(definition, site, x, *others, **given | moved)


for _definition, _names in {
    ops.flatten: "start end", ops.swap_axes: "first second", ops.move_axis: "source destination",
    ops.main_diagonal: "first second", ops.axis_slices: "axis", ops.top_k: "axis",
    ops.unflatten: "axis", ops.normalize_features: "axis",
}.items():  # fmt: skip
    batches(_definition)(functools.partial(_along, _definition, tuple(_names.split())))


@batches(ops.squeeze)
def _squeeze(site: Site, x: Code, *, axis: Any) -> Any:
    if axis is None:
        if (seen := type_of(x)) is None:
            raise refuse("`squeeze` without an axis")
        own = seen.shape[seen.rank - site.rank() :]
        if not (axis := tuple(at - len(own) for at, size in enumerate(own) if size == 1)):
            return x
        axis = axis[0] if len(axis) == 1 else axis
    return ops.squeeze(x, axis=site.axis(axis))


@batches(ops.expand_dims)
def _expand_dims(site: Site, x: Code, *, axis: Any) -> Any:
    count = len(axis) if isinstance(axis, tuple | list) else 1
    return ops.expand_dims(x, axis=site.axis(axis, lambda: site.rank() + count))


@batches(ops.stack)
def _stack(site: Site, parts: Code, *, axis: Any) -> Any:
    first = site.values[0]
    assert isinstance(first, Group | Many)
    one = site.of(item_of(first))
    return ops.stack(parts, axis=one.axis(axis, lambda: one.rank() + 1))


@batches(ops.transpose)
def _transpose(site: Site, x: Code, *, perm: Any) -> Any:
    if not site.from_end:
        return ops.transpose(x, perm=(*range(site.depth), *site.axis(perm)))
    order = [*range(len(perm))]
    for at, axis in enumerate(perm):
        if (now := order.index(axis)) != at:
            x = ops.swap_axes(x, first=at - len(perm), second=now - len(perm))
            order[at], order[now] = order[now], order[at]
    return x


# Shapes


@batches(ops.shape_of)
def example_shape(site: Site, x: Code) -> Any:
    if site.from_end:
        return ops.shape_of(x)[-site.rank() :] if site.rank() else ()
    return ops.shape_of(x)[site.depth :]


@batches(ops.count_elements)
def _count(site: Site, x: Code) -> Any:
    return module("math").prod(example_shape(site, x))


@batches(ops.reshape)
def _reshape(site: Site, x: Code, *, shape: Any) -> Any:
    return ops.reshape(x, shape=(*site.sizes(x), *listed(shape)))


@batches(ops.broadcast_to)
def _broadcast(site: Site, x: Code, *, shape: Any) -> Any:
    if not isinstance(shape, tuple | list):
        return ops.broadcast_to(_same_rank(site, x), shape=(*site.sizes(x), *listed(shape)))
    return ops.broadcast_to(site.aligned(x, 0, len(shape)), shape=(*site.sizes(x), *shape))


def _same_rank(site: Site, x: Code) -> Code:
    """The last of the site's values is the result."""
    return site.aligned(x, 0, site.rank(-1))


@batches(ops.tile)
def _tile(site: Site, x: Code, *, repeats: Any) -> Any:
    if site.from_end:
        raise refuse("`tile` for several depths of maps")
    return ops.tile(x, repeats=(*[1] * site.depth, *listed(repeats)))


@batches(ops.noise)
def _noise(site: Site, *, shape: Any, distribution: Any) -> Any:
    return ops.noise(shape=(*site.sizes(), *listed(shape)), distribution=distribution)


@batches(ops.by_pattern)
def _pattern(site: Site, x: Code, *, pattern: Any, **others: Any) -> Any:
    if not isinstance(pattern := known(pattern), str) or (site.from_end and "..." in pattern):
        raise refuse("this pattern")
    names = re.findall(r"\w+", pattern)
    new = ["..."] if site.from_end else []
    for _ in () if site.from_end else site.lead:
        new.append(fresh_name("batch", names + new))
    sides = (" ".join([*new, side.strip()]).strip() for side in pattern.split("->"))
    return ops.by_pattern(x, pattern=" -> ".join(sides), **others)


# Products


@batches(ops.matmul)
def _matmul(site: Site, x: Code, y: Code) -> Any:
    if not site.own_lead(1) and site.rank(1) <= 2:
        return ops.matmul(x, y)
    ranks = site.rank(0), site.rank(1)
    if not site.own_lead(0) and ranks[0] <= 2 and ranks[1] == 1:
        return ops.matmul(y, x if ranks[0] == 1 else ops.swap_axes(x, first=-2, second=-1))
    if min(ranks) >= 2:
        return elementwise(ops.matmul, site, x, y)
    if ranks == (1, 1):
        return ops.reduce_sum(elementwise(ops.multiply, site, x, y), axis=-1)
    others = "ijklmn"[: max(ranks) - 2]
    equation = f"{others}rc,c->{others}r" if ranks[1] == 1 else f"r,{others}rc->{others}c"
    return _einsum(site, x, y, equation=equation)


@batches(ops.outer)
def _outer(site: Site, x: Code, y: Code) -> Any:
    return _einsum(site, x, y, equation="i,j->ij")


@batches(ops.einsum)
def _einsum(site: Site, *operands: Code, equation: Any) -> Any:
    if not isinstance(equation := known(equation), str):
        raise refuse("an equation that is not a constant")
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow:
        letters = sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1)
        output = "..." * ("..." in inputs) + "".join(letters)
    free = [c for c in dict.fromkeys("bn" + string.ascii_letters) if c not in equation]
    spans = [site.rank(at) - len(t) + 3 for at, t in enumerate(terms) if "..." in t]
    if spans:
        span, free = "".join(free[len(free) - max(spans) :]), free[: len(free) - max(spans)]
        counts = iter(spans)
        terms = [
            t.replace("...", span[len(span) - next(counts) :]) if "..." in t else t for t in terms
        ]
        output = output.replace("...", span)

    def prefix(lead: tuple[int, ...]) -> str:
        return "..." * bool(lead) if site.from_end else "".join(free[level] for level in lead)

    if site.from_end:
        operands = tuple(site.aligned(x, at, site.rank(at)) for at, x in enumerate(operands))
    terms = [prefix(site.own_lead(at)) + term for at, term in enumerate(terms)]
    return ops.einsum(*operands, equation=f"{','.join(terms)}->{prefix(site.lead)}{output}")


@batches(ops.attend)
def _attend(site: Site, query: Code, key: Code, value: Code, mask: Code, **attributes: Any) -> Any:
    parts = (site.widened(x, at) for at, x in enumerate((query, key, value)))
    return ops.attend(*parts, site.aligned(mask, 3, site.rank()), **attributes)


# Parts


def _entries(position: Code) -> tuple[Any, ...]:
    written = from_node(to_node(position))
    return written if isinstance(written, tuple) else (written,)


def _is_array(entry: Any) -> bool:
    return isinstance(entry, list) or (isinstance(entry, Code) and is_tensor(entry))


def _behind_batch(site: Site, entries: tuple[Any, ...]) -> Any:
    """The index that does to each example what `entries` does to one."""
    picking = [at for at, e in enumerate(entries) if not isinstance(e, slice | type(...) | None)]
    if any(map(_is_array, entries)) and picking[-1] - picking[0] >= len(picking):
        raise refuse("an index with arrays that do not stand side by side")
    if entries and entries[0] is ...:
        return entries
    if not site.from_end:
        return (*[_WHOLE] * site.depth, *entries)
    rest = [_WHOLE] * (site.rank() - sum(e is not None and e is not ... for e in entries))
    gap = next((at for at, entry in enumerate(entries) if entry is ...), len(entries))
    return (..., *entries[:gap], *rest, *entries[gap + 1 :])


@batches(ops.index)
def _index(site: Site, x: Code, position: Code) -> Any:
    entries, given = _entries(position), site.values[1]
    if not lead_of([given]):
        return ops.index(x, _behind_batch(site, entries))
    picking = [at for at, e in enumerate(entries) if not (isinstance(e, slice) and e == _WHOLE)]
    if len(picking) != 1 or not _is_array(entries[picking[0]]):
        raise refuse("an index that differs by example, beside other entries")
    indices = given.items[picking[0]] if isinstance(given, Group) else given
    one = site.of(site.values[0], indices)
    return _pick(one, x, entries[picking[0]], axis=picking[0])


@batches(ops.pick)
def _pick(site: Site, x: Code, indices: Code, *, axis: Any) -> Any:
    if not site.own_lead(1):
        return ops.pick(x, indices, axis=site.axis(axis))
    if not isinstance(axis := known(axis), int) or getattr(type_of(indices), "dtype", "") == "bool":
        raise refuse("this choice of elements")
    axis %= site.rank()
    if not site.own_lead(0) and axis == 0:
        return ops.index(x, indices)
    if site.rank(1) > 1:
        raise refuse("an index with several axes that differs by example")
    count = site.rank()
    new = tuple(at - count for at in range(count) if at != axis or not site.rank(1))
    wide = site.of(site.values[0], Tensor(site.own_lead(1), count))
    picked = _pick_along(wide, x, expanded(indices, new), axis=axis - count)
    return picked if site.rank(1) else ops.squeeze(picked, axis=axis - count)


@batches(ops.pick_along)
def _pick_along(site: Site, x: Code, indices: Code, *, axis: Any) -> Any:
    return ops.pick_along(site.widened(x, 0), site.widened(indices, 1), axis=site.axis(axis))


@batches(ops.with_part)
def _with_part(site: Site, x: Code, position: Code, values: Code) -> Any:
    entries = _entries(position)
    if lead_of([site.values[1]]):
        raise refuse("an update at a position that differs by example")
    if site.own_lead(2):
        rank = indexed_rank(site.rank(), entries)
        if rank is None:
            raise refuse("an update at an array of positions")
        values = site.aligned(values, 2, rank)
    return ops.with_part(site.widened(x, 0), _behind_batch(site, entries), values)


def indexed_rank(rank: int, entries: tuple[Any, ...]) -> int | None:
    """The number of axes of `x[entries]`."""
    arrays = [getattr(type_of(e), "rank", None) for e in entries if _is_array(e)]
    if None in arrays:
        return None
    taken = sum(not isinstance(entry, slice | type(...) | None) for entry in entries)
    return rank - taken + sum(entry is None for entry in entries) + max(arrays, default=0)  # type: ignore[type-var,operator]
