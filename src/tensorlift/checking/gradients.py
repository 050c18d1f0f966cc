"""Checks the gradients for inputs and weights.

A ReLU whose input is within rounding of zero, or a near tie in a maximum, changes a gradient by
far more than rounding. So tensors are compared by their Euclidean norm, and a fault has to show
on several draws of the inputs.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.checking.comparing import NOISE_RUNS, SEED, is_real, noise_like, unit
from tensorlift.checking.failures import is_refusal, summarize
from tensorlift.checking.pair import Arrays, ModelPair, reorder
from tensorlift.checking.report import Check, Difference, Verdict
from tensorlift.checking.samples import Samples
from tensorlift.drafts import WeightLink
from tensorlift.frameworks import buffers
from tensorlift.frameworks.running import Gradients

NAME = "gradients"
ROUNDING_UNITS = 1024
_ATTEMPTS = 3
_BLOCK = 2**20
"""A difference is taken in parts of so many values, to spare memory."""
_DIGEST_ROWS, _DIGEST_COLUMNS = 32, 4099
# Wider than one unit, so that the noise includes the kinks that the other framework may cross.
_JITTER_UNITS = 32
_NOISE_FACTOR = 4
_MOSTLY_NOISE = 0.1


@dataclass
class _Item:
    """One gradient on both sides."""

    name: str
    link: WeightLink | None
    error: float
    norm: float
    step: float
    moved: Callable[[Gradients], float]
    """How far another run of the source is from the first."""
    noise: float | None = None
    topic: str | None = None
    """A way in which it differs that a rule may declare."""

    @property
    def tolerance(self) -> float:
        return min(ROUNDING_UNITS * self.step, 0.05) * self.norm + _NOISE_FACTOR * (self.noise or 0)

    @property
    def wrong(self) -> bool:
        return not self.error <= self.tolerance + 1e-30

    @property
    def difference(self) -> Difference:
        return Difference(self.error, self.norm, self.tolerance, self.noise)


class _NotComparable(Exception):
    def __init__(self, verdict: Verdict, reason: str):
        self.check = Check(NAME, verdict, reason)


def check_gradients(pair: ModelPair, samples: Samples, order: Sequence[str]) -> Check:
    """`order` holds the paths of the source's layers as they are called."""
    wrong: list[_Item] = []
    try:
        for attempt in range(_ATTEMPTS):
            items = _measure(pair, samples, padded=True)
            names = {item.name for item in wrong}
            wrong = [item for item in items if item.wrong and (not attempt or item.name in names)]
            if not wrong:
                return _agreement(pair, [item for item in items if not item.wrong], set())
        if pair.declares("tie-gradient"):  # Padding repeats values, and so makes ties.
            items = _measure(pair, samples, padded=False)
            if not any(item.wrong for item in items):
                return _agreement(pair, items, {"tie-gradient"})
    except _NotComparable as stop:
        return stop.check

    def depth(item: _Item) -> int:
        if item.link is None:
            return -1
        path = pair.source.place(pair.source.info[item.link.sources[0]].layer).path
        return order.index(path) if path in order else -1

    last = max(wrong, key=depth)  # The backward pass meets it first.
    if last.link:
        pair.blame(last.link)
    share = last.difference.relative
    how = f"off by {share:.1e} of its norm" if math.isfinite(last.error) else "not finite"
    reason = f"that of {last.name} is {how}; {len(wrong)} differ in all"
    return Check(NAME, Verdict.FAILED, reason, last.difference)


_WORDS = {
    "recurrent-bias": "one recurrent bias stands for two, as the chain rule predicts",
    "padding-gradient": "the padding row is held still on one side only",
    "tie-gradient": "they are shared differently at a tie",
}


def _agreement(pair: ModelPair, items: list[_Item], topics: set[str]) -> Check:
    topics |= {item.topic for item in items if item.topic and pair.declares(item.topic)}
    for item in items:
        if item.topic == "padding-gradient" and item.topic not in topics and item.link:
            pair.blame(item.link)
            reason = f"the padding row of {item.name} gets a gradient on one side only"
            return Check(NAME, Verdict.FAILED, reason)
    clear = [item for item in items if item.norm and item.error <= _MOSTLY_NOISE * item.norm]
    if not clear:
        return Check(NAME, Verdict.NOT_CHECKED, "the source's are zero, or mostly rounding noise")
    largest = max((item.difference for item in clear), key=lambda found: found.relative)
    inputs = sum(item.link is None for item in clear)
    what = " and ".join(["inputs"] * bool(inputs) + ["weights"] * (len(clear) > inputs))
    closeness = f"within {largest.relative:.1e} of their norm" if largest.absolute else "identical"
    reasons = [f"for {what}, {closeness}"]
    reasons += [_WORDS[topic] for topic in sorted(topics)]
    return Check(NAME, Verdict.DECLARED if topics else Verdict.PASSED, "; ".join(reasons), largest)


def _measure(pair: ModelPair, samples: Samples, *, padded: bool) -> list[_Item]:
    buffers.release(pair.source.weights)
    inputs, cotangents, ours = _source_gradients(pair, samples, padded)
    buffers.release(pair.source.weights)
    target = pair.target
    try:
        with target.steady():
            seeds = reorder(cotangents, pair.output_orders)
            theirs = target.probes.gradients(target.model, pair.target_inputs(inputs), seeds)
    except NotImplementedError as error:
        raise _NotComparable(Verdict.NOT_CHECKED, str(error)) from error
    except Exception as error:
        verdict = Verdict.NOT_CHECKED if is_refusal(error) else Verdict.FAILED
        raise _NotComparable(verdict, f"the target raises {summarize(error)}") from error
    items = _input_items(inputs, ours, reorder(theirs.inputs, pair.input_orders, back=True))
    items += [item for link in pair.links for item in _weight_items(pair, link, ours, theirs)]
    items = [item for item in items if math.isfinite(item.norm)]
    del ours, theirs  # Each set of gradients is as large as the model.
    for _ in range(NOISE_RUNS):
        if not any(item.wrong for item in items):
            break
        with pair.jittered(inputs, _JITTER_UNITS) as disturbed, pair.source.steady():
            again = pair.source.probes.gradients(pair.source.model, disturbed, cotangents)
        for item in items:
            if item.wrong:
                item.noise = max(item.noise or 0, item.moved(again))
        del again
    return [dataclasses.replace(item, moved=lambda _: 0.0) for item in items]


def _source_gradients(
    pair: ModelPair, samples: Samples, padded: bool
) -> tuple[Arrays, list[np.ndarray | None], Gradients]:
    source = pair.source
    with_ids = padded and samples.vocabulary
    first = samples.padded(samples.padding_ids[-1]) if with_ids else None
    for inputs in (first or samples.fresh(), samples.example):
        try:
            outputs = trees.leaves(source.call(inputs))
            cotangents = [
                noise_like(x.shape, pair.random) * np.isfinite(x) if is_real(x) else None
                for x in outputs
            ]
            with source.steady():
                return inputs, cotangents, source.probes.gradients(source.model, inputs, cotangents)
        except Exception as error:
            reason = f"the source raises {summarize(error)}"
    raise _NotComparable(Verdict.NOT_CHECKED, reason)


def _input_items(
    inputs: Arrays, ours: Gradients, theirs: Sequence[np.ndarray | None]
) -> list[_Item]:
    items = []
    for index, (array, wanted, got) in enumerate(zip(inputs, ours.inputs, theirs)):
        if is_real(array):

            def moved(again: Gradients, index: int = index, first: Any = wanted) -> float:
                return _distance(first, again.inputs[index])

            error, norm = _distance(wanted, got), _distance(wanted, None)
            items.append(_Item(f"input {index}", None, error, norm, unit(array.dtype), moved))
    return items


def _weight_items(
    pair: ModelPair, link: WeightLink, ours: Gradients, theirs: Gradients
) -> list[_Item]:
    source, target = pair.source, pair.target
    trained = [name for name in link.sources if name in ours.weights]
    if not trained or not link.targets:
        return []

    def filled(found: Gradients, name: str, shape: tuple[int, ...]) -> np.ndarray:
        value = found.weights.get(name)
        return np.zeros(shape, np.float32) if value is None else value

    digests = {name: _digest(ours.weights[name]) for name in trained}

    def moved(again: Gradients) -> float:
        return math.hypot(*(_distance(x, _digest(again.weights[n])) for n, x in digests.items()))

    before = [filled(ours, name, source.shape(name)) for name in link.sources]
    wanted = list(link.convert(before))
    got = [filled(theirs, name, target.shape(name)) for name in link.targets]
    step = max(unit(value.dtype) for value in before)
    topics = _without_padding_rows(pair, link, wanted, got)
    items = [
        _Item(f"`{name}`", link, _distance(a, b), _distance(a, None), step, moved, topic=topic)
        for name, a, b, topic in zip(link.targets, wanted, got, topics)
        if name in theirs.weights
    ]
    if not items or any(item.error > 0.01 * item.norm for item in items):
        # The link may add or scale weights. Gradients then map backwards, by the chain rule.
        norm = math.hypot(*(_distance(value, None) for value in before))
        error = max(_slope_error(pair, link, trained, before, got) for _ in range(3))
        if error <= 0.01 * norm:
            resized = sum(map(source.size, link.sources)) != sum(map(target.size, link.targets))
            if resized or any(item.error > 0.01 * norm for item in items):
                topic = "recurrent-bias" if resized else None
                return [_Item(f"`{link.targets[0]}`", link, error, norm, step, moved, topic=topic)]
    return items


def _slope_error(
    pair: ModelPair, link: WeightLink, trained: Sequence[str], ours: Arrays, theirs: Arrays
) -> float:
    """How much the two slopes differ along one random change of the source's weights."""
    direction = [
        noise_like(value.shape, pair.random) * (name in trained)
        for name, value in zip(link.sources, ours)
    ]

    def slope(gradients: Arrays, steps: Arrays) -> float:
        return sum(float(np.sum(g * s, dtype=np.float64)) for g, s in zip(gradients, steps))

    return abs(slope(ours, direction) - slope(theirs, link.convert(direction)))


def _without_padding_rows(
    pair: ModelPair, link: WeightLink, wanted: list[np.ndarray], got: list[np.ndarray]
) -> list[str | None]:
    """Takes out each padding row that is still on one side only, and says for which targets."""
    sides = (pair.source, link.sources), (pair.target, link.targets)
    ours, theirs = ({side.info[name].padding_row for name in names} for side, names in sides)
    rows = [row for row in ours | theirs if row is not None]
    topics: list[str | None] = [None] * len(got)
    for index, name in enumerate(link.targets):
        for row in rows if pair.target.info[name].role == "embedding" else ():
            # Tied to an output layer, the row gets a gradient from there on both sides.
            apart = ours != theirs and not np.allclose(wanted[index][row], got[index][row], 1e-3)
            if apart or wanted[index][row].any() != got[index][row].any():
                wanted[index], got[index] = np.array(wanted[index]), np.array(got[index])
                wanted[index][row] = got[index][row] = 0
                topics[index] = "padding-gradient"
    return topics


def _digest(gradient: np.ndarray | None) -> np.ndarray | None:
    """Stands in for a large gradient where only the noise in it matters.

    Sums of its values under random signs keep distances to within a few percent.
    """
    if gradient is None or gradient.size <= _BLOCK:
        return gradient
    flat, rows = gradient.ravel(), gradient.size // _DIGEST_COLUMNS
    signs = np.random.default_rng(SEED).choice(np.array([-1, 1], "f4"), (_DIGEST_ROWS, rows))
    with np.errstate(all="ignore"):
        sums = signs @ flat[: rows * _DIGEST_COLUMNS].reshape(rows, -1) / math.sqrt(_DIGEST_ROWS)
    return np.concatenate([sums.ravel(), flat[rows * _DIGEST_COLUMNS :]])


def _distance(first: np.ndarray | None, second: np.ndarray | None) -> float:
    if first is not None and second is not None and first.size > _BLOCK and len(first) > 1:
        halves = (slice(len(first) // 2), slice(len(first) // 2, None))
        return math.hypot(*(_distance(first[half], second[half]) for half in halves))
    if first is None or second is None:
        gap = second if first is None else first
    else:
        gap = first - second
    if gap is None:
        return 0.0
    flat = np.asarray(gap, np.float32 if gap.dtype.itemsize < 4 else None).ravel(order="K")
    # Squares of a small gradient underflow in single precision.
    norm = float(np.linalg.norm(flat))
    return norm if 1e-12 < norm < 1e18 else float(np.linalg.norm(flat.astype(np.float64)))
