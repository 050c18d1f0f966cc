"""Checks a port that was made by hand, of which nothing is known but the two live objects."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.checking import holding
from tensorlift.checking.accounting import unpaired
from tensorlift.checking.comparing import compare
from tensorlift.checking.failures import is_users, silence, source_failure, summarize
from tensorlift.checking.fingerprints import Catalog
from tensorlift.checking.layers import tensors_of
from tensorlift.checking.models import check_models
from tensorlift.checking.pair import Arrays, ModelPair, Order, Side
from tensorlift.checking.pairing import Guess, Pairing
from tensorlift.checking.repacking import repacked_links
from tensorlift.checking.report import STORED_WEIGHTS, Check, Report, Verdict
from tensorlift.checking.tracing import LayerCall, trace
from tensorlift.errors import Error, UsageError
from tensorlift.frameworks import installed
from tensorlift.pivot.notes import Note

# No native layer can do otherwise, so a port need not declare these.
_UNAVOIDABLE = ("running-variance", "recurrent-bias")
_MOST_LAYOUTS = 8
# Only picks the likeliest reading of a port. The checks that follow have their own limits.
_NEAR = 1e-4
# A norm behind a flatten has to be reordered before the dense layer behind it can be.
_FLATTEN_ROUNDS = 2


def check_port(
    source: Side,
    target: Side,
    example: Arrays,
    report: Report,
    *,
    layout: str | None = None,
    declared: Collection[str] = (),
    copy_weights: bool = False,
    float64: bool = False,
) -> None:
    """Adds every verdict to `report`, and leaves both models as they were."""
    notes = [Note("declared", topic, topic) for topic in (*_UNAVOIDABLE, *declared)]
    pair = ModelPair(source, target, [], notes=notes, by_hand=True)
    with silence(), contextlib.ExitStack() as stack:
        # A lazy model gets its weights in the first call, and has nothing to preserve before it.
        lazy = [side for side in (source, target) if not side.runner.is_built(side.model)]
        for side in (side for side in (source, target) if side not in lazy):
            stack.enter_context(side.probes.preserved(side.model))
        try:
            expected = source.call(example)
        except Exception as error:
            raise source_failure(error, "the first model fails on the example input") from error
        port = _Port(pair, example, expected)
        if problem := port.find_layouts(layout, is_lazy=target in lazy):
            report.checks.append(Check("outputs", Verdict.FAILED, problem))
            return
        for side in lazy:
            stack.enter_context(side.probes.preserved(side.model))
        borrowed = port.pair_weights()
        if any(pair.input_orders) and layout is None:
            message = (
                f"the port takes its axes in the order of {installed.TITLES[target.framework]}"
            )
            report.notes.append(Note("changed", "layout", message))
        stored = [_stored_weights(copy_weights)] if borrowed else []
        # The verdict on the stored weights comes last, so that it does not stop the other checks.
        check_models(pair, example, report, float64=float64)
        if borrowed and any(unpaired(pair)) and report["weights"].verdict is not Verdict.FAILED:
            # Some weights could not be copied, so no difference says anything about the code.
            reason = "load the original's weights into the port, and check it again"
            report.checks = [Check("outputs", Verdict.NOT_CHECKED, reason), report["weights"]]
            report.first_difference = None
        report.checks[:0] = stored


def own_files(framework: str, model: Any) -> list[str]:
    """The user's files that define the model's classes, the outermost first."""
    classes = map(type, installed.model_runner(framework).layers(model).values())
    methods = (value for kind in dict.fromkeys(classes) for value in vars(kind).values())
    files = (method.__code__.co_filename for method in methods if inspect.isfunction(method))
    return [file for file in dict.fromkeys(files) if is_users(file)]


def _stored_weights(allowed: bool) -> Check:
    reason = "the port holds other values, so the checks below ran with the original's copied in"
    if allowed:
        return Check(STORED_WEIGHTS, Verdict.NOT_CHECKED, reason)
    advice = "load them into the port, or pass `copy_weights=True` if only its code matters"
    return Check(STORED_WEIGHTS, Verdict.FAILED, f"{reason}; {advice}")


@dataclass
class _Trial:
    """One call of the port, under one reading of its layout and weights."""

    input_orders: list[Order]
    output_orders: list[Order]
    calls: list[LayerCall]
    agrees: bool
    matches: int
    """How many of the source's layers have their output in it."""
    guess: Guess


class _Port:
    """Finds the layout and the pairing of weights under which a port comes closest."""

    def __init__(self, pair: ModelPair, example: Arrays, expected: Any):
        self.pair, self.example, self.expected = pair, example, trees.leaves(expected)
        self.calls = trace(pair.source, lambda: pair.source.call(example))
        self.layouts: list[list[Order]] = []

    def find_layouts(self, layout: str | None, *, is_lazy: bool) -> str | None:
        """Learns the orders of axes in which the port runs. Returns why, if there is none."""
        pair, natives = self.pair, [self.native(array) for array in self.example]
        mixed = itertools.product(*(dict.fromkeys([order, None]) for order in natives))
        changed = [list(orders) for orders in itertools.islice(mixed, _MOST_LAYOUTS) if any(orders)]
        kept: list[list[Order]] = [[]]
        options = {"keep": kept, "native": changed or kept, None: kept + changed}[layout]
        kinds = {layer.kind for layer in pair.source.probes.common_layers(pair.source.model)}
        if is_lazy and layout is None and changed and "convolution" in kinds:
            raise UsageError(
                "the port is not built, and would fit itself to either order of axes",
                help='call it once, or pass `layout="keep"` or `layout="native"`',
            )
        problems = []
        for pair.input_orders in options:
            try:
                pair.call_target(self.example)
                self.layouts.append(list(pair.input_orders))
            except Error:
                raise
            except Exception as error:
                problems.append(f"the target raises {summarize(error)}")
        return None if self.layouts else problems[0]

    def pair_weights(self) -> bool:
        """Sets the pair's orders and links. Returns whether the port had to borrow the weights."""
        pair, source, target = self.pair, self.pair.source, self.pair.target
        trial = _best(self.attempt(orders, Guess()) for orders in self.layouts)
        pairing = Pairing(source, self.calls, target, trial.calls)
        crosses = source.framework != target.framework
        links = pairing.links(Guess(), trial.calls if crosses else ())
        loaded = pairing.shares_a_layer() or holding.was_loaded(source, target, links)
        if loaded:
            # A layer whose values differ gets no link: the port may have rescaled it.
            fitted = [holding.fitted(source, target, link) for link in links]
            pair.links = [link for link in fitted if link is not None]
            repacked = repacked_links(source, target, pair.links)
            pair.links += repacked
            covered = {name for link in repacked for name in link.targets}
            unequal = (link for link, fit in zip(links, fitted) if fit is None)
            pair.unequal = [link for link in unequal if covered.isdisjoint(link.targets)]
        else:
            choices = itertools.product(self.layouts, pairing.guesses())
            trial = _best(self.borrow(pairing, *choice) for choice in choices)
            trial = self.borrow(pairing, trial.input_orders, trial.guess)
        pair.input_orders, pair.output_orders = trial.input_orders, trial.output_orders
        return not loaded

    def borrow(self, pairing: Pairing, orders: list[Order], guess: Guess) -> _Trial:
        flat: list[LayerCall] = []
        # With the source's own layout, another order of flattening is taken for a mistake.
        for _ in range(1 + _FLATTEN_ROUNDS * any(orders)):
            self.pair.links = pairing.links(guess, flat)
            self.pair.carry_weights_over()
            trial = self.attempt(orders, guess)
            flat = trial.calls
            if trial.agrees:
                break
        return trial

    def attempt(self, orders: list[Order], guess: Guess) -> _Trial:
        pair, outputs = self.pair, []
        pair.input_orders, pair.output_orders = orders, []
        calls = trace(
            pair.target, lambda: outputs.extend(trees.leaves(pair.call_target(self.example)))
        )
        fits = [self.fit(*both, any(orders)) for both in zip(self.expected, outputs)]
        agrees = all(gap <= _NEAR for gap, _ in fits)
        known = Catalog(tensors_of(calls))
        matches = 0 if agrees else sum(known.holds(call.output, _NEAR) for call in self.calls)
        return _Trial(orders, [order for _, order in fits], calls, agrees, matches, guess)

    def fit(self, want: np.ndarray, have: np.ndarray, is_native: bool) -> tuple[float, Order]:
        """The order of axes in which one output is nearest to the source's, after its distance."""
        orders: list[Order] = [self.native(want), None] if is_native else [None]
        gaps = [_gap(want.transpose(order) if order else want, have) for order in orders]
        # Between two wrong results, the nearer one says nothing about the layout.
        ranks = [0 if gap <= _NEAR else 1 if gap < np.inf else 2 for gap in gaps]
        best = ranks.index(min(ranks))
        return gaps[best], orders[best] if gaps[best] < np.inf else None

    def native(self, array: np.ndarray) -> Order:
        """From the source's order of axes to that of the port's framework."""
        sides = self.pair.source, self.pair.target
        was_last, is_last = (side.framework in ("keras", "flax", "linen") for side in sides)
        if (rank := array.ndim) < 3 or was_last == is_last:
            return None
        return (0, *range(2, rank), 1) if is_last else (0, rank - 1, *range(1, rank - 1))


def _best(trials: Iterator[_Trial]) -> _Trial:
    """The first that agrees, or else the one that gets furthest."""
    failed = []
    for trial in trials:
        if trial.agrees:
            return trial
        failed.append(trial)
    return max(failed, key=lambda trial: trial.matches)


def _gap(want: np.ndarray, have: np.ndarray) -> float:
    if want.shape != have.shape:
        return np.inf
    outcome = compare(want, have)
    return outcome.difference.relative if outcome.difference else float(bool(outcome.problem))
