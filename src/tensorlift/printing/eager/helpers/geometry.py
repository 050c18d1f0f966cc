"""Where blocks, windows and indexed elements lie in an array."""

import itertools
from typing import Any


def fitted_block(shape: Any, starts: Any, sizes: Any, wrap: bool) -> Any:
    """The slices of a block at `starts`, moved as far as it takes to fit within `shape`."""
    slices = []
    for length, start, size in zip(shape, map(int, starts), sizes):
        start = min(max(start + length if wrap and start < 0 else start, 0), length - size)
        slices.append(slice(start, start + size))
    return tuple(slices)


def padded_layout(shape: Any, padding: Any, interior: Any) -> Any:
    """The padded shape, where the elements go in it, and what negative `padding` leaves of it."""
    padded, placed, kept = [], [], []
    for size, (before, after), gap in zip(shape, padding, interior or [0] * len(shape)):
        start, span = max(before, 0), max(size + (size - 1) * gap, 0)
        padded.append(start + span + max(after, 0))
        placed.append(slice(start, start + span, gap + 1))
        kept.append(slice(start - before, start + span + after))
    return padded, tuple(placed), tuple(kept)


def lined_up(index: Any, rank: int) -> Any:
    """Each axis's entry, with a subscript that lines it up with `x[index]` as NumPy forms it."""
    entries = list(index) if isinstance(index, tuple) else [index]
    entries += [slice(None)] * (rank - len(entries))
    arrays = [axis for axis, entry in enumerate(entries) if not isinstance(entry, slice)]
    depth = max([0] + [len(getattr(entries[axis], "shape", ())) for axis in arrays])
    # The axes of the arrays stay in their place, unless a slice comes between them.
    first = arrays[0] if arrays and arrays[-1] - arrays[0] < len(arrays) else 0
    subscripts = []
    for axis, entry in enumerate(entries):
        later = [isinstance(other, slice) for other in entries[axis + 1 :]].count(True)
        if isinstance(entry, slice):
            count = later + depth if axis < first else later
        else:
            count = rank - len(arrays) - first
        subscripts.append((..., *[None] * count))
    return list(zip(entries, subscripts))


def window_parts(x: Any, window: Any, strides: Any, dilation: Any = None) -> Any:
    """For each place in a window, the elements of `x` at that place in every window."""
    choices = []
    for length, size, stride, gap in zip(x.shape, window, strides, dilation or [1] * len(window)):
        room = max(length - (size - 1) * gap, 0)
        choices.append([slice(at * gap, at * gap + room, stride) for at in range(size)])
    return [x[place] for place in itertools.product(*choices)]


def fold(function: Any, sequences: Any, totals: Any) -> Any:
    """Reduces the sequences together, by `totals = function(*totals, *elements)`."""
    for elements in zip(*sequences):
        results = function(*totals, *elements)
        totals = results if isinstance(results, tuple) else (results,)
    return totals if len(totals) > 1 else totals[0]
