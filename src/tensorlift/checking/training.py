"""Checks one step in training mode: outputs, running statistics and random layers.

Random draws are pinned to constants on both sides and listed, so that all three can be compared
exactly. Draws that cannot be pinned are compared by the spread that they cause.
"""

from __future__ import annotations

import contextlib
import difflib
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.checking.comparing import (
    NOISE_RUNS,
    Outcome,
    as_finite,
    compare,
    is_real,
    widen,
    worst,
)
from tensorlift.checking.failures import is_refusal, summarize
from tensorlift.checking.fingerprints import threshold_for
from tensorlift.checking.layers import LayerComparison
from tensorlift.checking.pair import Arrays, ModelPair, Side, unwrapped
from tensorlift.checking.perturbing import STATE_ROLES
from tensorlift.checking.report import Check, FirstDifference, Place, Verdict
from tensorlift.checking.samples import Samples
from tensorlift.checking.tracing import running_place
from tensorlift.drafts import WeightLink
from tensorlift.errors import some
from tensorlift.frameworks.running import Draw

OUTPUTS, STATISTICS, RANDOM = "training outputs", "running statistics", "random layers"
_REPEATS = 3
_SPREAD_RUNS = 24
_MOST_SPREAD_RATIO = 2.0


class _Draws(list[Draw]):
    """Also notes where each draw is made."""

    def __init__(self, side: Side):
        self.side = side
        self.places: list[Place | None] = []

    def append(self, draw: Draw) -> None:
        super().append(draw)
        self.places.append(running_place(self.side))


@dataclass
class _Step:
    draws: _Draws
    output: Any = None
    before: dict[str, np.ndarray] = field(default_factory=dict)
    after: dict[str, np.ndarray] = field(default_factory=dict)
    sizes: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """By layer, the number of values in the input of each of its calls."""

    @property
    def changed(self) -> set[str]:
        before = self.before
        return {name for name, x in self.after.items() if not np.array_equal(x, before[name])}


def check_training(pair: ModelPair, samples: Samples, example_output: Any) -> list[Check]:
    reason = "its outputs are not finite"
    # Batch statistics of one or two rows are degenerate.
    rows = samples.with_batch(max(samples.batch or 0, 4))
    has_statistics = any(info.role == "variance" for info in pair.source.info.values())
    for inputs in (samples.fresh(rows if has_statistics else None), samples.example):
        try:
            ours = _step(pair.source, functools.partial(pair.source.call, inputs), mark=True)
        except Exception as error:
            reason = f"it raises {summarize(error)}"
            continue
        if as_finite(ours.output, example_output):
            break
    else:
        return [Check(OUTPUTS, Verdict.NOT_CHECKED, f"the source cannot train here: {reason}")]
    try:
        return _Training(pair, inputs, ours).checks()
    except Exception as error:
        if isinstance(error, NotImplementedError) or is_refusal(error):
            return [Check(OUTPUTS, Verdict.NOT_CHECKED, f"the target raises {summarize(error)}")]
        return [Check(OUTPUTS, Verdict.FAILED, f"a training step raises {summarize(error)}")]


def _step(side: Side, call: Callable[..., Any], *, mark: bool | None) -> _Step:
    """One call in training mode that leaves no trace. With `mark` as `None`, it is not pinned."""
    step = _Step(_Draws(side))

    def observe(layer: Any, inputs: Arrays, outputs: Arrays) -> None:
        step.sizes[id(layer)] += [array.size for array in inputs[:1]]

    state = [name for name, info in side.info.items() if info.role in STATE_ROLES]
    with side.restoring(state) as step.before, contextlib.ExitStack() as stack:
        if mark is not None:
            stack.enter_context(side.probes.pinned(step.draws, mark=mark))
        if any(side.info[name].role == "variance" for name in state):
            stack.enter_context(side.probes.observing(side.model, observe))
        step.output = call(training=True)
        side.forget_weights()
        step.after = {
            name: np.array(side.read(name)) for name in state if side.info[name].role != "counter"
        }
    return step


class _Training:
    def __init__(self, pair: ModelPair, inputs: Arrays, ours: _Step):
        self.pair, self.inputs, self.mark = pair, inputs, True
        self.ours, self.theirs = ours, self.target_step(True)
        if pair.declares("dropout-mask"):
            self.unmark()

    def source_step(self, mark: bool | None, inputs: Arrays | None = None) -> _Step:
        call = functools.partial(self.pair.source.call, inputs or self.inputs)
        return _step(self.pair.source, call, mark=mark)

    def target_step(self, mark: bool | None) -> _Step:
        call = functools.partial(self.pair.call_target, self.inputs)
        return _step(self.pair.target, call, mark=mark)

    def unmark(self) -> None:
        self.mark, self.ours, self.theirs = False, self.source_step(False), self.target_step(False)
        vars(self).pop("reruns", None)

    @functools.cached_property
    def reruns(self) -> list[_Step]:
        steps = []
        for _ in range(NOISE_RUNS):
            with self.pair.jittered(self.inputs) as disturbed:
                steps.append(self.source_step(self.mark, disturbed))
        return steps

    def checks(self) -> list[Check]:
        random = self.compare_draws()
        outputs = unwrapped(self.ours.output, self.theirs.output)
        differs = compare(*outputs).problem
        doubtful = differs or (random and random.verdict is Verdict.FAILED)
        if (differs and random is None) or (doubtful and not self.is_repeatable()):
            reason = "its random draws cannot be made the same on both sides"
            names = [OUTPUTS, *[STATISTICS] * bool(self.ours.changed)]
            return [*(Check(n, Verdict.NOT_CHECKED, reason) for n in names), self.compare_spread()]
        random = random or Check(RANDOM, Verdict.PASSED, "drawn in another way, to the same effect")
        output = self.compare_outputs()
        if (
            output.verdict is Verdict.FAILED
            and self.mark
            and (self.ours.draws or self.theirs.draws)
        ):
            self.unmark()
            output = self.compare_outputs()
            if Verdict.FAILED not in (output.verdict, random.verdict):
                random = Check(RANDOM, Verdict.FAILED, "a dropout acts in another place")
        statistics = [self.compare_statistics()] if self.ours.changed | self.theirs.changed else []
        if random.verdict is Verdict.FAILED:
            self.blame_draws()
        if output.verdict is Verdict.FAILED and self.pair.first_difference is None:
            threshold = threshold_for(output.difference)
            comparison = LayerComparison(self.pair, self.inputs, threshold, training=True)
            self.pair.first_difference = comparison.first_difference()
        return [output, *statistics, random]

    def blame_draws(self) -> None:
        ours, theirs = self.ours.draws, self.theirs.draws
        keys = [[(x.kind, round(x.rate or 0, 6), x.count) for x in side] for side in (ours, theirs)]
        changes = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_opcodes()
        for kind, start, stop, other_start, other_stop in changes:
            if kind != "equal" and self.pair.first_difference is None:
                self.pair.first_difference = FirstDifference(
                    ours.places[start] if start < stop else None,
                    theirs.places[other_start] if other_start < other_stop else None,
                )

    def is_repeatable(self) -> bool:
        """Whether all draws are pinned. A small mask that is not may repeat once by chance."""
        sides = [(self.ours, self.source_step), (self.theirs, self.target_step)] * _REPEATS
        return not any(compare(one.output, step(self.mark).output).problem for one, step in sides)

    def compare_outputs(self) -> Check:
        outputs = unwrapped(self.ours.output, self.theirs.output)
        outcome = compare(*outputs, lambda: [trees.leaves(step.output) for step in self.reruns])
        return outcome.as_check(OUTPUTS, "random draws pinned" if self.ours.draws else "")

    def compare_draws(self) -> Check | None:
        """`None` where the two draw in different ways, which may still come to the same."""
        ours, theirs = _totals(self.ours.draws), _totals(self.theirs.draws)
        if not ours and not theirs:
            return Check(RANDOM, Verdict.PASSED, "none on either side")
        if ours and theirs and {kind for kind, _ in ours} != {kind for kind, _ in theirs}:
            return None
        if ours.keys() != theirs.keys():
            reason = f"the source has {_in_words(ours)}; the target has {_in_words(theirs)}"
            return Check(RANDOM, Verdict.FAILED, reason)
        for key, count in ours.items():
            if None not in (count, theirs[key]) and count != theirs[key]:
                sizes = f"{_in_words([key])} draws {count} values, and {theirs[key]} in the target"
                if key[0] == "dropout" and self.pair.declares("dropout-mask"):
                    return Check(RANDOM, Verdict.DECLARED, f"the same rates, but {sizes}")
                return Check(RANDOM, Verdict.FAILED, f"another kind or number of layers: {sizes}")
        return Check(RANDOM, Verdict.PASSED, f"{_in_words(ours)} on both sides")

    def compare_spread(self) -> Check:
        def spread(step: Callable[[None], _Step]) -> float:
            runs = [trees.leaves(step(None).output) for _ in range(_SPREAD_RUNS)]
            stacks = [widen(np.stack(leaves)) for leaves in zip(*runs) if is_real(leaves[0])]
            return math.sqrt(sum(float(np.nansum((x - x[0]).var(axis=0))) for x in stacks))

        ours, theirs = spread(self.source_step), spread(self.target_step)
        reason = f"outputs spread by {ours:.2g} in the source and {theirs:.2g} in the target"
        if max(ours, theirs) > _MOST_SPREAD_RATIO * min(ours, theirs):
            return Check(RANDOM, Verdict.FAILED, reason)
        return Check(RANDOM, Verdict.NOT_CHECKED, f"rate and kind are hidden; {reason}")

    def compare_statistics(self) -> Check:
        ours, theirs, pair = self.ours.changed, self.theirs.changed, self.pair
        links = [
            link
            for link in pair.links
            if not (ours.isdisjoint(link.sources) and theirs.isdisjoint(link.targets))
        ]
        linked = {name for link in links for name in (*link.sources, *link.targets)}
        if lone := sorted((ours | theirs) - linked):
            return Check(STATISTICS, Verdict.NOT_CHECKED, f"cannot pair {some(lone)}")
        declared, outcomes = False, []
        for link in links:
            got = {
                name: self.theirs.after[name] for name in link.targets if name in self.theirs.after
            }
            plain = self.converted(link, self.ours.after)
            outcome = self.compare_state(link, plain, plain, got)
            if outcome.problem or (outcome.difference and outcome.difference.noise):
                bounds = [self.converted(link, self.rebiased(link, pick)) for pick in (min, max)]
                predicted = {
                    name: np.clip(value, *np.sort([bound[name] for bound in bounds], axis=0))
                    for name, value in got.items()
                }
                second = self.compare_state(link, plain, predicted, got)
                if outcome.problem and not second.problem:
                    if not pair.declares("running-variance"):
                        pair.blame(link)
                        reason = (
                            "a running variance divides by n on one side and n - 1 on the other"
                        )
                        return Check(STATISTICS, Verdict.FAILED, reason, outcome.difference)
                    declared = True
                outcome = second
            if outcome.problem:
                pair.blame(link)
                return outcome.as_check(STATISTICS, "compare the momentum")
            outcomes.append(outcome)
        if declared:
            check = worst(outcomes).as_check(STATISTICS, "after n against n - 1 in the variance")
            return Check(STATISTICS, Verdict.DECLARED, check.reason, check.difference)
        return worst(outcomes).as_check(STATISTICS, f"{len(links)} layers, after one step")

    def compare_state(
        self, link: WeightLink, plain: dict[str, Any], wanted: dict[str, Any], got: dict[str, Any]
    ) -> Outcome:
        def reruns() -> list[Arrays]:
            states = [self.converted(link, step.after) for step in self.reruns]
            return [[x[name] - plain[name] + wanted[name] for name in sorted(got)] for x in states]

        return compare(wanted, got, reruns, label="state")

    def converted(self, link: WeightLink, state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        source, after = self.pair.source, self.theirs.after
        values = [state[name] if name in state else source.read(name) for name in link.sources]
        return {
            name: np.asarray(value).astype(after[name].dtype)
            for name, value in zip(link.targets, link.convert(values))
            if name in after
        }

    def rebiased(self, link: WeightLink, pick: Callable[..., int]) -> dict[str, np.ndarray]:
        """The source's state had it divided its variance as the target does."""
        state = dict(self.ours.after)
        theirs = [self.pair.target.info[name] for name in link.targets]
        unbiased = any(info.unbiased for info in theirs if info.role == "variance")
        for name in link.sources:
            info = self.pair.source.info[name]
            calls = self.ours.sizes.get(id(info.layer))
            if (
                info.role != "variance"
                or info.unbiased == unbiased
                or name not in self.ours.changed
            ):
                continue
            if calls and info.retention is not None and (n := pick(calls) // state[name].size) > 1:
                kept = widen(self.ours.before[name]) * info.retention ** len(calls)
                state[name] = kept + (state[name] - kept) * (n / (n - 1) if unbiased else 1 - 1 / n)
        return state


def _totals(draws: Sequence[Draw]) -> dict[tuple[str, float | None], int | None]:
    """By kind and rate, how many numbers are drawn. One layer may do the work of several."""
    totals: dict[tuple[str, float | None], int | None] = {}
    for draw in draws:
        key = (draw.kind, None if draw.rate is None else round(draw.rate, 6))
        before = totals.get(key, 0)
        totals[key] = None if before is None or draw.count is None else before + draw.count
    return totals


def _in_words(keys: Any) -> str:
    words = [f"dropout {rate:g}" if rate else f"{kind} noise" for kind, rate in keys]
    return some(words, 6) or "none"
