"""Follows what a piece of Python changes, so that a branch or a loop can hand it on as values."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from tensorlift import trees
from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building import Tensor, if_else
from tensorlift.frameworks.onnx.models.modules import Layer, Module
from tensorlift.frameworks.onnx.models.scalars import (
    Scalar,
    as_scalar,
    is_natural_number,
    is_number,
    number_tensor,
)

Slot = tuple[int, Any]
"""The `id` of a list or a dict, and a key in it."""
Changes = dict[Slot, Any]
MISSING: Any = object()
_RESULT: Slot = (0, "result")


class Snapshot:
    """The contents of a function's variables, and of each list, dict and object under them."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables = variables
        self._saved: dict[int, tuple[Any, dict[Any, Any]]] = {}
        pending: list[Any] = [variables]
        while pending:
            part = pending.pop()
            own = type(part).__module__ == variables["__name__"] and hasattr(part, "__dict__")
            if own or (isinstance(part, Module) and not isinstance(part, Layer)):
                pending += [] if callable(part) and not isinstance(part, Module) else [vars(part)]
            elif isinstance(part, tuple):
                pending += part
            elif isinstance(part, list | dict) and id(part) not in self._saved:
                self._saved[id(part)] = part, (contents := _contents(part))
                pending += (x for key, x in contents.items() if not str(key).startswith("__"))

    def before(self, slot: Slot) -> Any:
        return self._saved[slot[0]][1].get(slot[1], MISSING)

    def is_variable(self, slot: Slot) -> bool:
        return slot[0] == id(self.variables)

    def undo(self, wanted: Collection[str]) -> Changes:
        """Puts everything back, and returns what had changed, less the variables not `wanted`."""
        changes: Changes = {}
        for key, (holder, before) in self._saved.items():
            now = _contents(holder)
            own = {
                (key, name): now.get(name, MISSING)
                for name in before | now
                if now.get(name, MISSING) is not before.get(name, MISSING)
            }
            if own:
                _fill(holder, before)
            changes |= own
        return {s: x for s, x in changes.items() if not self.is_variable(s) or s[1] in wanted}

    def redo(self, changes: Changes) -> None:
        for key in {key for key, _ in changes}:
            holder, before = self._saved[key]
            after = before | {name: x for (own, name), x in changes.items() if own == key}
            _fill(holder, {name: x for name, x in after.items() if x is not MISSING})


def branch(
    flag: Scalar,
    arms: tuple[Callable[[], Any], Callable[[], Any]],
    variables: dict[str, Any],
    wanted: Collection[str] = (),
) -> Any:
    """Runs both arms as those of an `If`, and returns their result. Their changes take effect."""
    snapshot = Snapshot(variables)
    outcomes: list[Changes] = []
    pairs: dict[Slot, tuple[Any, Any]] = {}
    outputs: tuple[dict[Any, Any], dict[Any, Any]] = {}, {}

    def run(side: int) -> dict[Any, Any]:
        result = arms[side]()
        outcomes.append({_RESULT: result, **snapshot.undo(wanted)})
        # What the first arm has to give is known only once the second has run.
        for slot in outcomes[0] | outcomes[1] if side else ():
            first, second = (x[slot] if slot in x else snapshot.before(slot) for x in outcomes)
            if are_alike(first, second):
                pairs[slot] = first, second
                for at, leaves in enumerate(zip(trees.leaves(first), trees.leaves(second))):
                    if not _is_same(*leaves):
                        outputs[0][slot, at], outputs[1][slot, at] = _as_tensors(*leaves)
            elif snapshot.is_variable(slot):
                pairs[slot] = MISSING, MISSING
            else:
                raise UnsupportedError(
                    "the two sides of this branch give results of different kinds",
                    help="let both give tensors of one rank and dtype, in the same nesting",
                )
        return outputs[side]

    chosen = if_else(flag.value, lambda: run(0), lambda: run(1))

    def merged(slot: Slot, at: int, first: Any, second: Any) -> Any:
        if (slot, at) not in chosen or Tensor in (type(first), type(second)):
            return chosen.get((slot, at), first)
        natural = is_natural_number(first) and is_natural_number(second)
        return as_scalar(chosen[slot, at], (flag, first, second), natural)

    changes = {}
    for slot, (first, second) in pairs.items():
        sides = enumerate(zip(trees.leaves(first), trees.leaves(second)))
        leaves = [merged(slot, at, *pair) for at, pair in sides]
        changes[slot] = first if first is second else trees.with_leaves(first, leaves)
    result = changes.pop(_RESULT)
    snapshot.redo(changes)
    return result


def are_alike(first: Any, second: Any) -> bool:
    """Whether one value of a graph could stand for both."""
    one, other = (dict(trees.named_leaves(side)) for side in (first, second))
    return one.keys() == other.keys() and all(_fits(one[key], other[key]) for key in one)


def _fits(first: Any, second: Any) -> bool:
    tensors = [x for x in (first, second) if isinstance(x, Tensor)]
    if len(tensors) == 2:
        return bool((first.ndim, first.dtype) == (second.ndim, second.dtype))
    numbers = sum(map(is_number, (first, second)))
    return (
        _is_same(first, second) or numbers == 2 or bool(numbers and tensors and not tensors[0].ndim)
    )


def _is_same(first: Any, second: Any) -> bool:
    plain = type(first) is type(second) and isinstance(first, int | float | str)
    return first is second or (plain and first == second)


def _as_tensors(first: Any, second: Any) -> list[Any]:
    """`if_else` converts a size, whose nodes belong in its arm. Python's floats are wide."""
    if Tensor in (type(first), type(second)):
        return [x.value if isinstance(x, Scalar) else x for x in (first, second)]
    wide = any(
        isinstance(x, float) or getattr(x, "dtype", "") == "float64" for x in (first, second)
    )
    return [
        x.value if isinstance(x, Scalar) else number_tensor(x, "float64" if wide else None)
        for x in (first, second)
    ]


def _contents(holder: list[Any] | dict[Any, Any]) -> dict[Any, Any]:
    return dict(enumerate(holder) if isinstance(holder, list) else holder)


def _fill(holder: list[Any] | dict[Any, Any], contents: dict[Any, Any]) -> None:
    holder.clear()
    if isinstance(holder, list):
        holder += contents.values()
    else:
        holder.update(contents)
