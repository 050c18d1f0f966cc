"""Finds which sizes of a model's inputs are free, and which of them go together, by trying others.

A target whose files declare their inputs needs this. Two sizes that are equal in the example count
as one only if the model refuses to have them changed apart.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.pivot.statements import fresh_name

Axis = tuple[int, int]
"""The position of an input, and that of one of its axes."""
NamedShape = tuple[int | str, ...]

BATCH = "batch"
_MOST_TRIALS = 24
_SPACE = {4: ("height", "width"), 5: ("depth", "height", "width")}


def named_shapes(
    run: Callable[[list[np.ndarray]], Any], example: Sequence[np.ndarray], output: Any
) -> list[NamedShape]:
    """The shape of each input, with a name for each size that `run` lets vary.

    `output` is what `run` gives for `example`.
    """
    left = [(at, axis) for at, array in enumerate(example) for axis in range(array.ndim)]
    given, results = example, trees.leaves(output)
    rows = [(at, 0) for at, array in enumerate(example) if array.shape[:1] == (1,)]
    if len(rows) > 1 and _accepts(run, example, results, rows, 2):  # One row goes with any batch.
        example = _resized(example, rows, 2)
        results = trees.leaves(run(example))
    groups: list[tuple[Axis, ...]] = []
    while left:
        first = left.pop(0)
        size = example[first[0]].shape[first[1]]
        alike = [other for other in left if example[other[0]].shape[other[1]] == size]
        for group in itertools.islice(_groups(first, alike), _MOST_TRIALS):
            if any(_accepts(run, example, results, group, new) for new in _other_sizes(size)):
                groups.append(group)
                left = [axis for axis in left if axis not in group]
                break
    names = _names(groups, example)
    return [
        tuple(names.get((at, axis), size) for axis, size in enumerate(array.shape))
        for at, array in enumerate(given)
    ]


def _groups(first: Axis, others: Sequence[Axis]) -> Iterator[tuple[Axis, ...]]:
    """The axes that may have to change with `first`: the fewest and likeliest come first."""
    peers = [axis for axis in others if axis[1] == first[1]]
    found = [
        (first, *chosen)
        for count in range(3)
        for chosen in itertools.combinations(peers[:4], count)
    ]
    found.append((first, *peers))
    rest = [axis for axis in others if axis not in peers and axis[0] != first[0]]
    for count in (1, 2):
        found += [(first, *peers, *chosen) for chosen in itertools.combinations(rest, count)]
    # A square mask, or an image that has to stay square.
    yield from dict.fromkeys([*found, (first, *others)])


def _other_sizes(size: int) -> list[int]:
    """A half is cheap, and suits a sequence at its longest. A multiple suits strides and patches.

    A size of 1 would prove nothing, as it broadcasts.
    """
    return [*([size // 2] if size > 3 else []), 2 * size]


def _resized(example: Sequence[np.ndarray], group: Sequence[Axis], size: int) -> list[np.ndarray]:
    """Neighbours are repeated, so that lengths stay sorted and padding stays at the end."""
    inputs = [*example]
    for at, axis in group:
        picks = np.arange(size) * inputs[at].shape[axis] // max(size, 1)
        inputs[at] = np.take(inputs[at], picks, axis)
    return inputs


def _accepts(
    run: Callable[[list[np.ndarray]], Any],
    example: Sequence[np.ndarray],
    results: Sequence[np.ndarray],
    group: Sequence[Axis],
    size: int,
) -> bool:
    try:
        found = trees.leaves(run(_resized(example, group, size)))
    except Exception:
        return False
    # `x.view(-1, 400)` takes a larger image too, by cutting it into more rows.
    rows = example[0].shape[:1]
    return group[0][1] < 2 or all(
        after.shape[:1] == rows for before, after in zip(results, found) if before.shape[:1] == rows
    )


def _names(groups: Sequence[tuple[Axis, ...]], example: Sequence[np.ndarray]) -> dict[Axis, str]:
    names: dict[Axis, str] = {}
    for group in groups:
        at, axis = group[0]
        own = [other[0][1] for other in groups if other[0][0] == at and other[0][1]]
        space = _SPACE.get(example[at].ndim, ())
        if axis == 0:
            name = BATCH
        elif len(own) == len(space):
            name = space[own.index(axis)]
        else:
            name = "sequence" if axis == own[0] and not space else f"axis_{axis}"
        names |= dict.fromkeys(group, fresh_name(name, {*names.values()}))
    return names
