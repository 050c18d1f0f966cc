"""`If`, `Scan` and `Loop`, from Python functions that are run once each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorlift import trees
from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building.assembling import Body
from tensorlift.frameworks.onnx.building.graphs import Sizes, constant, current_builder
from tensorlift.frameworks.onnx.building.nodes import node, nodes
from tensorlift.frameworks.onnx.building.operands import (
    as_tensor,
    may_be_zero,
    promoted,
    shape_tensor,
)
from tensorlift.frameworks.onnx.building.tensors import Tensor
from tensorlift.pivot.sizes import Dimension, Size

Step = Callable[..., Sequence[Any]]


def if_else(predicate: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """The result of one of two functions, which return the same nesting of tensors.

    A leaf that is the same in both passes by. Numbers that differ become tensors.
    """
    builder, predicate = current_builder(), as_tensor(predicate, "bool")
    if predicate.known is not None:
        return then() if predicate.known.item() else otherwise()
    with builder.subgraph() as first_frame:
        first = then()
    with builder.subgraph() as second_frame:
        second = otherwise()
    named = [dict(trees.named_leaves(result)) for result in (first, second)]
    if named[0].keys() != named[1].keys():
        raise _unlike_branches("results that are nested differently")
    differing = [key for key in named[0] if not _is_same(named[0][key], named[1][key])]
    if not differing:
        return first
    bodies, results = {}, []
    for name, frame, own, other in zip(
        ("then", "else"), (first_frame, second_frame), named, named[::-1]
    ):
        with builder.reopened(frame):
            tensors = [
                as_tensor(own[key], _branch_dtype(own[key], other[key])) for key in differing
            ]
            bodies[f"{name}_branch"] = Body(name, frame, builder.own_values(tensors))
        results.append(tensors)
    types = [(_branch_shape(one, two), one.dtype) for one, two in zip(*results)]
    chosen = dict(zip(differing, nodes("If", predicate, types=types, **bodies)))
    return trees.with_leaves(first, {**named[0], **chosen}.values())


def scan(
    step: Step, carry: Sequence[Tensor], xs: Sequence[Tensor], *, length: Dimension, reverse: bool
) -> list[Tensor]:
    """Runs `step(*carry, *rows) -> (*carry, *ys)`. Returns the last carry and stacked `ys`."""
    if not may_be_zero(length):
        return _scan(step, carry, xs, length, reverse)
    results: list[Tensor] = []

    def some_rounds() -> list[Tensor]:
        results.extend(_scan(step, carry, xs, length, reverse))
        return results

    def no_round() -> list[Tensor]:
        stacked = results[len(carry) :]
        return [*carry, *(_empty((length, *_outer_sizes(y.shape[1:])), y.dtype) for y in stacked)]

    # onnxruntime cannot scan nothing.
    return [*if_else(as_tensor(length) > 0, some_rounds, no_round)]


def _scan(
    step: Step, carry: Sequence[Tensor], xs: Sequence[Tensor], length: Dimension, reverse: bool
) -> list[Tensor]:
    given, xs = len(xs), xs or [node("Range", *promoted(0, length, 1), shape=(length,))]
    builder = current_builder()
    with builder.subgraph() as frame:
        states = [builder.input(None, x.shape, x.dtype) for x in carry]
        rows = [builder.input(None, x.shape[1:], x.dtype) for x in xs]
        results = _carried(step(*states, *rows[:given]), carry)
        graph = Body(_name_of(step), frame, builder.own_values(results))
    stacked = [((length, *_outer_sizes(y.shape)), y.dtype) for y in results[len(carry) :]]
    if length == 0 or not results:
        return [*carry, *(_empty(*kind) for kind in stacked)]
    return nodes(
        "Scan",
        *carry,
        *xs,
        types=[*((x.shape, x.dtype) for x in carry), *stacked],
        body=graph,
        num_scan_inputs=len(xs),
        scan_input_directions=[1] * len(xs) if reverse else None,
        scan_output_directions=[1] * len(stacked) if reverse and stacked else None,
    )


def loop(
    step: Step, carry: Sequence[Tensor], *, count: Any = None, condition: Any = None
) -> list[Tensor]:
    """Replaces `carry` by `step(round, *carry)`, up to `count` times, while `condition(*carry)`.

    `round` is an `int64` scalar that starts at zero.
    """
    if not carry:
        return []
    builder = current_builder()

    def holds(values: Sequence[Tensor]) -> Tensor:
        flag = as_tensor(condition(*values), "bool")
        return node("Squeeze", flag, shape=()) if flag.shape else flag

    starts = None if condition is None else holds(carry)
    with builder.subgraph() as frame:
        position, going = builder.input(None, (), "int64"), builder.input(None, (), "bool")
        builder.assign([("round", position), ("going", going)])
        states = [builder.input(None, x.shape, x.dtype) for x in carry]
        results = _carried(step(position, *states), carry)
        going = going if condition is None else holds(results)
        graph = Body(_name_of(step), frame, builder.own_values([going, *results]))
    most = None if count is None else as_tensor(count, "int64")
    types = [(x.shape, x.dtype) for x in carry]
    return nodes("Loop", most, starts, *carry, types=types, body=graph)


def _name_of(function: Step) -> str:
    name: str = getattr(function, "__name__", "")
    return name if name.isidentifier() else "body"


def _carried(results: Sequence[Any], carry: Sequence[Tensor]) -> list[Tensor]:
    kept = [as_tensor(new, old.dtype) for new, old in zip(results, carry)]
    for new, old in zip(kept, carry):
        sizes = [pair for pair in zip(new.shape, old.shape) if Size not in map(type, pair)]
        if new.ndim != old.ndim or any(after != before for after, before in sizes):
            raise UnsupportedError(
                f"a tensor of shape {old.shape} has the shape {new.shape} after a round of a loop",
                help="give it its final size before the loop, and fill it in",
            )
    return [*kept, *map(as_tensor, results[len(carry) :])]


def _outer_sizes(shape: Sequence[Dimension]) -> list[Dimension | None]:
    return [size if current_builder().is_visible(size) else None for size in shape]


def _empty(shape: Sizes, dtype: str) -> Tensor:
    sizes = [size or 0 for size in shape]
    return node("Expand", constant(0, dtype), shape_tensor(sizes), shape=sizes)


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return getattr(first, "value", None) is getattr(second, "value", None)
    return first is second or (isinstance(first, int | float | str | Size) and first == second)


def _branch_dtype(own: Any, other: Any) -> str:
    dtypes = {x.dtype for x in (own, other) if isinstance(x, Tensor)}
    if len(dtypes) > 1:
        raise _unlike_branches(f"the dtypes {' and '.join(sorted(dtypes))}")
    numbers = (0 if isinstance(x, Size) else x for x in (own, other))
    return dtypes.pop() if dtypes else promoted(*numbers)[0].dtype


def _branch_shape(first: Tensor, second: Tensor) -> Sizes:
    if first.ndim != second.ndim:
        raise _unlike_branches(f"the shapes {first.shape} and {second.shape}")
    pairs = zip(_outer_sizes(first.shape), _outer_sizes(second.shape))
    return [one if one == two else None for one, two in pairs]


def _unlike_branches(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"the two sides of this branch give {what}, and ONNX's `If` needs them alike",
        help="let both sides give tensors of one rank and dtype",
    )
