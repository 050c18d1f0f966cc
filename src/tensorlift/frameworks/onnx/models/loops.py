"""Python's loops as `Scan` and `Loop`, where the number of rounds is known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tensorlift import trees
from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building import (
    Tensor,
    build,
    current_builder,
    loop,
    scan,
)
from tensorlift.frameworks.onnx.models.changes import (
    MISSING,
    Changes,
    Slot,
    Snapshot,
    are_alike,
)
from tensorlift.frameworks.onnx.models.scalars import (
    Rounds,
    Scalar,
    as_scalar,
    is_number,
    number_tensor,
    plain,
    wrapped,
)


@dataclass(frozen=True)
class Collected:
    """In a list: all that a loop has appended to it, along the first axis of one tensor."""

    stacked: Tensor


class FirstRoundDiffers(UnsupportedError):
    """A variable changes its kind in the first round, as from `None` to a state."""


class Carrier:
    """Turns what one round changes into the carried values and the outputs of a loop."""

    def __init__(
        self, variables: dict[str, Any], wanted: Collection[str], lists: Collection[str]
    ) -> None:
        """`lists` name those that are only ever appended to, and stacked or joined."""
        self.snapshot, self.wanted = Snapshot(variables), wanted
        self.lists = {id(variables[name]) for name in lists if type(variables.get(name)) is list}
        self.carried: list[Slot] = []
        self.appended: list[Slot] = []
        self.dropped: Changes = {}

    def counted(self, rounds: Rounds, body: Callable[[Any], None]) -> None:
        def run(position: Tensor) -> None:
            body(rounds.item(as_scalar(position, (wrapped(rounds.count),), natural=True)))

        def step(*values: Tensor) -> list[Tensor]:
            return self._round(values[:-1], lambda: run(values[-1]))

        start = self._learn(lambda: run(current_builder().input(None, (), "int64")))
        positions = build.arange(start=0, stop=rounds.count, step=1, dtype="int64")
        self._finish(scan(step, start, [positions], length=rounds.count, reverse=False))

    def conditional(self, test: Callable[[], Any], body: Callable[[], None]) -> None:
        def holds(*values: Tensor) -> Any:
            self.snapshot.redo(self._placed(values))
            flag = test()
            self.snapshot.undo(())
            return plain(flag)

        def step(_position: Tensor, *values: Tensor) -> list[Tensor]:
            return self._round(values, body)

        self.lists = set()
        self._finish(loop(step, self._learn(body), condition=holds))

    def _learn(self, run: Callable[[], None]) -> list[Tensor]:
        """Runs one round whose nodes are thrown away, and returns the first carried values."""
        with current_builder().subgraph() as frame:
            run()
        for node in frame.nodes:
            for position in range(len(node.inputs)):
                node.replace_input_with(position, None)
        start = []
        for slot, new in self.snapshot.undo(self.wanted).items():
            old = self.snapshot.before(slot)
            if old is MISSING and self.snapshot.is_variable(slot):
                self.dropped[slot] = MISSING
            elif old is MISSING and slot[0] in self.lists and isinstance(new, Tensor):
                self.appended.append(slot)
            else:
                self.carried.append(slot)
                start += _starting(old, new)
        if len({holder for holder, _ in self.appended}) < len(self.appended):
            raise _unsteady()
        return start

    def _placed(self, values: Sequence[Tensor]) -> Changes:
        rest = iter(values)

        def leaf(old: Any) -> Any:
            return Scalar(next(rest)) if is_number(old) else next(rest)

        return {slot: trees.map_leaves(leaf, self.snapshot.before(slot)) for slot in self.carried}

    def _round(self, values: Sequence[Tensor], run: Callable[[], None]) -> list[Tensor]:
        placed = self._placed(values)
        self.snapshot.redo(placed)
        run()
        changes = self.snapshot.undo(self.wanted)
        if changes.keys() != {*self.carried, *self.appended, *self.dropped}:
            raise _unsteady()
        results = [leaf for slot in self.carried for leaf in trees.leaves(changes[slot])]
        tensors = [x if isinstance(x, Tensor) else number_tensor(x) for x in results]
        if [(x.shape, x.dtype) for x in tensors] != [(x.shape, x.dtype) for x in values]:
            raise _unsteady()
        return [*tensors, *(changes[slot] for slot in self.appended)]

    def _finish(self, results: Sequence[Tensor]) -> None:
        stacked = results[len(results) - len(self.appended) :]
        collected = dict(zip(self.appended, map(Collected, stacked)))
        self.snapshot.redo(self._placed(results) | collected | self.dropped)


def _starting(old: Any, new: Any) -> list[Tensor]:
    """The leaves of `old` in the types that they have from the second round on."""
    if not are_alike(old, new):
        raise FirstRoundDiffers(_UNSTEADY, help=_STEADY)
    found = []
    for first, later in zip(trees.leaves(old), trees.leaves(new)):
        if isinstance(first, Tensor):
            found.append(first)
        elif is_number(first) and is_number(later):
            wide = isinstance(later, float) or getattr(later, "dtype", "") == "float64"
            found.append(number_tensor(first, "float64" if wide else None))
        else:
            raise FirstRoundDiffers(_UNSTEADY, help=_STEADY)
    return found


_UNSTEADY = "the rounds of this loop are counted at run time, and change more than tensors' values"
_STEADY = "let each round replace tensors by others of the same shape"


def _unsteady() -> UnsupportedError:
    return UnsupportedError(_UNSTEADY, help=_STEADY)


def stack_collected(parts: Sequence[Any], axis: int) -> Any:
    rows = [x.stacked if isinstance(x, Collected) else x[None] for x in parts]
    return build.move_axis(build.concatenate(rows, axis=0), source=0, destination=axis)


def concatenate_collected(parts: Sequence[Any], axis: int) -> Any:
    def joined(stacked: Tensor) -> Any:
        place = axis % (stacked.ndim - 1)
        moved = build.move_axis(stacked, source=0, destination=place)
        return build.flatten(moved, start=place, end=place + 1)

    pieces = [joined(x.stacked) if isinstance(x, Collected) else x for x in parts]
    return build.concatenate(pieces, axis=axis)
