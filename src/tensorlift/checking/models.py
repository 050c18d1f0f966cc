"""Checks one model against another. It changes the weights of both."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorlift import progress, trees
from tensorlift.checking import accounting
from tensorlift.checking.comparing import Outcome, as_finite, is_real, unit, widen, worst
from tensorlift.checking.failures import is_refusal, origin_of, silence, source_failure, summarize
from tensorlift.checking.fingerprints import threshold_for
from tensorlift.checking.gradients import check_gradients
from tensorlift.checking.layers import LayerComparison
from tensorlift.checking.pair import Arrays, ModelPair, is_whole
from tensorlift.checking.perturbing import LEAST_RESPONSE, perturb, response
from tensorlift.checking.report import Check, Report, Verdict
from tensorlift.checking.samples import LARGE, Samples, Shapes
from tensorlift.checking.training import check_training
from tensorlift.errors import some
from tensorlift.frameworks.precision import full_precision
from tensorlift.frameworks.running import Draw

DOUBLE_AGREEMENT = 1e-11
"""The share of the output's scale to which both sides must agree in float64."""
_LEARNING = "gradients and training"


def check_models(
    pair: ModelPair, example: Arrays, report: Report, *, float64: bool = False
) -> list[tuple[Arrays, Any]]:
    """Adds every verdict to `report`. Returns inputs with the source's outputs as it was given."""
    with silence(), full_precision():
        checker = _Checker(pair, example, report)
        checker.run(float64)
    report.first_difference = pair.first_difference
    return checker.given_runs


class _Checker:
    def __init__(self, pair: ModelPair, example: Arrays, report: Report):
        self.pair, self.report = pair, report
        self.samples = Samples(pair, example)
        self.refusals: list[str] = []
        """Why the target would not run the inputs of the check at hand."""
        source = pair.source
        draws: list[Draw] = []
        try:
            with source.probes.pinned(draws, mark=True):
                first_output = source.runner.call(source.model, example)
            source.pinned = pair.target.pinned = bool(draws)
            self.example_output = source.call(example)
        except Exception as error:
            raise source_failure(error, "the model fails on the example input") from error
        # Watching for draws turns PyTorch's fast paths off, so a plain call has the last word.
        self.drifts = not _alike(first_output, self.example_output) and not _alike(
            self.example_output, source.call(example)
        )
        """Whether the source has a state in inference, or draws that cannot be pinned."""
        self.given_runs = [
            (example, self.example_output),
            *self.source_runs([self.samples.fresh()]),
        ]

    def run(self, float64: bool) -> None:
        pair, samples, add = self.pair, self.samples, self.report.checks.append
        self.report.weights = accounting.weight_rows(pair)
        progress.step("checking outputs")
        runs = self.given_runs
        add(self.outputs("outputs", runs))
        if self.drifts and self.report.ok:
            add(self.repeated_calls())
        if self.report.ok and pair.links:
            progress.step("checking outputs with perturbed weights")
            runs = perturb(pair, samples, self.example_output)
            add(self.outputs("outputs, perturbed weights", runs))
        if self.report.ok:
            self.follow_layers(runs[0][0] if runs else samples.example, threshold_for(None))
            if problem := accounting.epsilon_problem(pair):
                add(Check("outputs, small values", Verdict.FAILED, problem))
            progress.step("checking other sizes and padding")
            others = [self.batch(), self.sizes(), self.padding(), self.large_values()]
            self.report.checks += filter(None, others)
        if self.report.ok:
            self.report.checks += self.learning()
            self.report.checks += filter(
                None, [self.compiled(), self.regularizers(), self.branches()]
            )
            if float64:
                progress.step("checking in double precision")
                add(self.double_precision())
        else:
            add(Check(_LEARNING, Verdict.NOT_CHECKED, "the outputs already differ"))
        if pair.source.weights or pair.target.weights:
            self.report.checks += [accounting.check_ties(pair), accounting.check_weights(pair)]

    def source_runs(self, candidates: Iterable[Arrays | None]) -> list[tuple[Arrays, Any]]:
        """Those of the inputs that the source accepts, each with its output."""
        runs = []
        for inputs in filter(None, candidates):
            with contextlib.suppress(Exception):
                output = self.pair.source.call(inputs)
                runs += [(inputs, output)] * as_finite(output, self.example_output)
        return runs

    def outcome(
        self, runs: Sequence[tuple[Arrays, Any]], may_raise: bool = False
    ) -> Outcome | None:
        """The worst of the target's results. `None` if it ran none of them."""
        outcomes, self.refusals = [], []
        for inputs, expected in runs:
            try:
                actual = self.pair.call_target(inputs)
            except Exception as error:
                reason = f"the target raises {summarize(error)}"
                if inputs is self.samples.example or not (may_raise or is_refusal(error)):
                    return Outcome(reason)
                self.refusals.append(reason)
                continue
            outcome = self.pair.compare(inputs, expected, actual)
            if outcome.problem:
                self.follow_layers(inputs, threshold_for(outcome.difference), blame=True)
                return outcome
            outcomes.append(outcome)
        return worst(outcomes) if outcomes else None

    def verdict(self, name: str, outcome: Outcome | None, what: str) -> Check:
        if outcome is None:
            reason = self.refusals[0] if self.refusals else "the source accepts none that was tried"
            return Check(name, Verdict.NOT_CHECKED, reason)
        return outcome.as_check(name, what)

    def outputs(self, name: str, runs: Sequence[tuple[Arrays, Any]]) -> Check:
        check = self.verdict(name, self.outcome(runs), "")
        if check.verdict is Verdict.PASSED and len(runs) > 1 and self.samples.example:
            moved = response(runs[0][1], runs[1][1])
            if not any(np.isfinite(leaf).any() for leaf in trees.leaves(runs[0][1])):
                return Check(name, Verdict.NOT_CHECKED, "the source's hold no finite value")
            if moved < LEAST_RESPONSE:
                reason = (
                    f"{check.reason}, but that proves little: other inputs move the outputs by "
                    f"only {moved:.0e} of their scale"
                )
                return Check(name, Verdict.NOT_CHECKED, reason, check.difference)
        return check

    def follow_layers(self, inputs: Arrays, threshold: float, blame: bool = False) -> None:
        if self.pair.first_difference is None:
            comparison = LayerComparison(self.pair, inputs, threshold)
            self.report.layers = comparison.rows()
            if blame:
                self.pair.first_difference = comparison.first_difference()

    def learning(self) -> list[Check]:
        for side in (self.pair.source, self.pair.target):
            if reason := getattr(side.runner, "NO_TRAINING", None):
                return [Check(_LEARNING, Verdict.NOT_CHECKED, reason)]
        if self.drifts:
            return [Check(_LEARNING, Verdict.NOT_CHECKED, "no two calls of the source agree")]
        pair, order = self.pair, [row.place.path for row in self.report.layers]
        progress.step("checking gradients")
        gradients = check_gradients(pair, self.samples, order)
        progress.step("checking a training step")
        return [gradients, *check_training(pair, self.samples, self.example_output)]

    def repeated_calls(self) -> Check:
        """A source that drifts seems so noisy that any target would otherwise escape."""
        name = "outputs, repeated calls"
        first, *later = (self.pair.call_target(self.samples.example) for _ in range(4))
        if all(_alike(first, output) for output in later):
            reason = "the source's change from call to call, and the target's do not"
            return Check(name, Verdict.FAILED, reason)
        return Check(name, Verdict.NOT_CHECKED, "they change from call to call on both sides")

    def batch(self) -> Check | None:
        samples, name = self.samples, "outputs, other batch sizes"
        if samples.batch is None:
            return None
        sizes = dict.fromkeys([samples.batch + 1, 1 if samples.batch > 1 else 3])
        runs = self.source_runs(samples.fresh(samples.with_batch(size)) for size in sizes)
        outcome = self.outcome(runs)
        if self.refusals:
            outcome = Outcome(self.refusals[0])
        tried = [str(next(len(x) for x in inputs if x.ndim)) for inputs, _ in runs]
        check = self.verdict(name, outcome, f"batches of {' and '.join(tried)}")
        if check.verdict is Verdict.PASSED and self.pair.declares("squeeze"):
            reason = f"{check.reason}; a batch of 1 keeps the axis that the source squeezes away"
            return Check(name, Verdict.DECLARED, reason, check.difference)
        return check

    def sizes(self) -> Check | None:
        """The target may refuse a size that the source leaves free, but not get it wrong."""
        runs = []
        for options in self.samples.other_sizes():
            attempts = (self.source_runs([self.samples.fresh(shapes)]) for shapes in options)
            runs += next(filter(None, attempts), [])
        if not runs:
            return None
        outcome = self.outcome(runs, may_raise=True)
        tried = ", ".join(_in_words([x.shape for x in inputs]) for inputs, _ in runs)
        refused = f"; the target refuses {len(self.refusals)} of these" if self.refusals else ""
        return self.verdict("outputs, other sizes", outcome, f"tried {tried}{refused}")

    def padding(self) -> Check | None:
        candidates = [self.samples.padded(filler) for filler in self.samples.fillers()]
        if not any(candidates):
            return None
        outcome = self.outcome(self.source_runs(candidates))
        return self.verdict("outputs, padded inputs", outcome, "rows of several lengths")

    def large_values(self) -> Check | None:
        """Shows a clamp or a ReLU6 that only one side has."""
        name, pair, source = "outputs, large values", self.pair, self.pair.source
        if inputs := self.samples.enlarged():
            outcome = self.outcome(self.source_runs([inputs]), may_raise=True)
            return self.verdict(name, outcome, f"inputs at least {LARGE} times as large")
        tables = {n for n, info in source.info.items() if info.role == "embedding"}
        links = [link for link in pair.links if not tables.isdisjoint(link.sources)]
        if not links:
            return None
        names = [name for link in links for name in link.sources if name in tables]
        with source.restoring(names) as before:
            for table, value in before.items():
                source.write(table, value * LARGE)
            pair.carry_weights_over(links)
            outcome = self.outcome(self.source_runs([self.samples.fresh()]), may_raise=True)
        pair.carry_weights_over(links)
        return self.verdict(name, outcome, f"embeddings {LARGE} times as large")

    def branches(self) -> Check | None:
        name, pair = "branches", self.pair
        sides = [pair.source, pair.target] if pair.by_hand else [pair.source]

        def missed() -> list[str]:
            return [str(origin) for side in sides for origin in side.coverage.missed()]

        if not any(side.coverage.reached() for side in sides):
            return None
        progress.step("checking branches")
        refusals = []
        for inputs in self.samples.extremes():
            if not (before := missed()):
                break
            lines = set(pair.source.coverage.lines)
            runs = self.source_runs([inputs])
            if not runs:
                pair.source.coverage.lines = lines
            elif pair.by_hand or missed() != before:
                outcome = self.outcome(runs)
                refusals += self.refusals
                if outcome and outcome.problem:
                    return outcome.as_check(name, "on inputs that take another branch")
        if refusals or missed():
            reason = refusals[0] if refusals else f"no input reached {some(missed())}"
            return Check(name, Verdict.NOT_CHECKED, reason)
        return Check(name, Verdict.PASSED, "each `if` that ran went both ways, and outputs agree")

    def compiled(self) -> Check | None:
        """Tells whether a JAX target runs under `jit`, where its outputs then came from."""
        name, target = "compiled", self.pair.target
        if (compiled := getattr(target.runner, "call_compiled", None)) is None:
            return None
        try:
            compiled(target.model, self.pair.target_inputs(self.samples.example))
        except Exception as error:
            cause = summarize(error).split(". ")[0]
            place = f" at {origin}" if (origin := origin_of(error)) else ""
            return Check(name, Verdict.NOT_CHECKED, f"it runs only without `jit`{place}: {cause}")
        return Check(name, Verdict.PASSED, "inference runs under `jit`")

    def regularizers(self) -> Check | None:
        name, pair = "regularizers", self.pair
        sides = pair.source, pair.target
        if not any(side.probes.penalty(side.model) for side in sides):
            return None
        if pair.declares("regularizers"):
            return Check(name, Verdict.DECLARED, "the training loop has to add the penalty")
        if pair.source.framework != pair.target.framework:
            return Check(name, Verdict.NOT_CHECKED, "only one side adds a penalty to its loss")
        pair.source.call(self.samples.example)
        pair.call_target(self.samples.example)
        ours, theirs = (side.probes.penalty(side.model) for side in sides)
        verdict = Verdict.PASSED if math.isclose(ours, theirs, rel_tol=1e-4) else Verdict.FAILED
        return Check(name, verdict, f"the penalty is {ours:.6g}, and {theirs:.6g} in the target")

    def double_precision(self) -> Check:
        name, pair = "outputs, float64", self.pair
        # Values that single precision cannot hold, so that a cast on the way in shows too.
        inputs = [
            widen(x) * (1 + 1e-9) if is_real(x) and not is_whole(x) else x
            for x in self.samples.fresh()
        ]
        inputs = [widen(x) if is_real(x) else x for x in inputs]
        try:
            with contextlib.ExitStack() as stack:
                for side in (pair.source, pair.target):
                    stack.enter_context(side.probes.double_precision(side.model))
                pair.carry_weights_over()  # Again, since a sum of two biases was rounded.
                expected, actual = pair.source.call(inputs), pair.call_target(inputs)
                outcome = pair.compare(inputs, expected, actual)
        except Exception as error:
            return Check(name, Verdict.NOT_CHECKED, f"one side raises {summarize(error)}")
        results = [x for x in (*trees.leaves(expected), *trees.leaves(actual)) if is_real(x)]
        if any(x.dtype.name != "float64" for x in results) or outcome.difference is None:
            return Check(name, Verdict.NOT_CHECKED, "one side casts to a narrower type")
        share = outcome.difference.relative
        if share <= DOUBLE_AGREEMENT:
            return Outcome(None, outcome.difference).as_check(name)
        if outcome.problem and share <= 4 * unit("float32"):
            reason = f"they agree to {share:.1e} of the scale: some step stays in single precision"
            return Check(name, Verdict.NOT_CHECKED, reason, outcome.difference)
        return outcome.as_check(name)


def _in_words(shapes: Shapes) -> str:
    return " with ".join("x".join(map(str, shape)) for shape in shapes if shape)


def _alike(first: Any, second: Any) -> bool:
    return response(first, second) < LEAST_RESPONSE
