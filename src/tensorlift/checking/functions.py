"""Checks one function against another."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.checking import decompositions
from tensorlift.checking.comparing import (
    NOISE_RUNS,
    SEED,
    Outcome,
    as_finite,
    compare,
    is_finite,
    is_inexact,
    is_real,
    jitter,
    noise_like,
    unit,
    widen,
    worst,
)
from tensorlift.checking.failures import silence, source_failure, summarize
from tensorlift.checking.report import Check, Verdict
from tensorlift.frameworks.installed import function_runner
from tensorlift.frameworks.precision import full_precision
from tensorlift.frameworks.running import Traits
from tensorlift.graphs.narrowing import NARROWED

Values = Sequence[np.ndarray]
_COARSE = ("float16", "bfloat16")
_MOST_SIZES = 3
_DISTURBED_RUNS = 8
_DIFFERENTIATING = ("torch", "tensorflow")
_STABILIZED = "stable where the source overflows or cancels"


@dataclass
class FunctionPair:
    """Two functions that should agree, and example arguments in the source's types."""

    source: str
    original: Callable[..., Any]
    target: str
    translation: Callable[..., Any]
    args: Sequence[Any]
    static: Sequence[int] = ()
    by_hand: bool = False
    """A hand port may differ anywhere, and need not keep the width of its integers."""
    stabilized: bool = False
    """The translation was asked to be finite and exact where the original is not."""
    resized: Sequence[Sequence[Any]] = ()
    """Arguments of other shapes, at which the translation is meant to hold too."""
    traits: Traits | None = None
    """Of the original, if they are known better than its runner can tell."""
    declared: Collection[str] = ()
    """The topics of the differences that the translation has declared."""


def check_functions(pair: FunctionPair, *, float64: bool = False) -> list[Check]:
    """Runs both functions on the example and on other values."""
    with silence(), full_precision():
        checker = _Checker(pair)
        checks = [checker.example()]
        if checks[0].verdict is not Verdict.FAILED:
            later = [checker.other_values(), checker.other_sizes(), checker.gradients()]
            checks += filter(None, [*later, checker.double_precision() if float64 else None])
        return checks


class _Side:
    def __init__(self, framework: str, function: Callable[..., Any], pair: FunctionPair):
        self.runner = function_runner(framework)
        self.function = function
        self.fixed = {index: pair.args[index] for index in pair.static}
        self.count = len(pair.args)
        self.template = [arg for index, arg in enumerate(pair.args) if index not in self.fixed]
        if framework != pair.source:
            self.template = function_runner(pair.source).plain(self.template)
        self.prepared = self.runner.prepare(self.bound, ())

    def bound(self, *args: Any) -> Any:
        rest = iter(args)
        positions = range(self.count)
        return self.function(*(self.fixed[i] if i in self.fixed else next(rest) for i in positions))

    def run(self, values: Values) -> Any:
        return self.prepared(*self.runner.with_values(self.template, values))

    def gradients(
        self, values: Values, cotangents: Sequence[np.ndarray | None], stand_in: Any = None
    ) -> Values:
        args = self.runner.with_values(self.template, values)
        found = self.runner.gradients(stand_in or self.bound, args, cotangents)
        return [np.zeros_like(x) if g is None else g for x, g in zip(values, found)]


class _Checker:
    def __init__(self, pair: FunctionPair):
        self.pair = pair
        self.source = _Side(pair.source, pair.original, pair)
        self.target = _Side(pair.target, pair.translation, pair)
        self.random = np.random.default_rng(SEED)
        self.values = self._leaves(pair.args)
        try:
            self.expected = self.source.run(self.values)
        except Exception as error:
            raise source_failure(error, "the function fails on the example arguments") from error
        self.traits = pair.traits or self.source.runner.traits(
            self.source.bound, self.source.template, ()
        )
        disturbed = self.traits.disturbed
        self.disturbed = None if disturbed is None else self.source.runner.prepare(disturbed, ())
        coarse = [unit(name) for name in _COARSE if name in self.traits.dtypes]
        self.precision = max(coarse, default=0.0)
        self.remarks: set[str] = set()

    def example(self) -> Check:
        return self._check("outputs", [self._compare(self.values, self.expected)], "")

    def other_values(self) -> Check | None:
        """Exposes a result that is baked into the code, and reaches other branches."""
        if not self.values:
            return None
        variants = {"scaled": [_scaled(value) for value in self.values]}
        if not self.traits.has_domain or self.pair.by_hand:
            variants["negated"] = [-x if is_inexact(x) else x for x in self.values]
        if self.pair.by_hand:
            variants["random"] = [self._resampled(x, x.shape) for x in self.values]
        return self._check_variants("outputs, other values", variants)

    def other_sizes(self) -> Check | None:
        """A size that was left free must work. A hand port may refuse one, but not get it wrong."""
        pair = self.pair
        if not (pair.resized or pair.by_hand) or self.traits.communicates:
            return None
        promised = [[leaf.shape for leaf in self._leaves(args)] for args in pair.resized]
        name, variants = "outputs, other sizes", {}
        for shapes in promised or _other_shapes([value.shape for value in self.values]):
            resized = [
                value if shape == value.shape else self._resampled(value, shape)
                for value, shape in zip(self.values, shapes)
            ]
            with contextlib.suppress(Exception):
                self.source.run(resized)
                if not promised:
                    self.target.run(resized)
                changed = [new.shape for new, old in zip(resized, self.values) if new is not old]
                if changed:
                    variants[" with ".join(map(str, dict.fromkeys(changed)))] = resized
            if len(variants) == _MOST_SIZES:
                break
        if not variants:
            reason = "the source accepts none of those that were tried"
            return Check(name, Verdict.NOT_CHECKED, reason) if promised else None
        return self._check_variants(name, variants)

    def gradients(self) -> Check | None:
        """A translation into the same primitives has the same gradients, custom rules aside."""
        pair, traits = self.pair, self.traits
        custom = traits.custom_derivatives and pair.target == pair.source
        crosses = traits.differentiable and pair.target in _DIFFERENTIATING
        wanted = pair.by_hand or ((custom or crosses) and not pair.stabilized)
        outputs = trees.leaves(self.expected)
        if not wanted or traits.communicates or traits.decompositions:
            return None
        if not any(map(is_real, self.values)) or not any(map(is_real, outputs)):
            return None
        cotangents = [
            noise_like(leaf.shape, self.random).astype(leaf.dtype) if is_real(leaf) else None
            for leaf in outputs
        ]
        # Each value moves by itself, away from the ties and kinks at which gradients are a choice.
        careful = traits.has_domain and not pair.by_hand
        values = [self._nudged(value, careful) for value in self.values]
        check = self._gradients_at(values, cotangents)
        if check.verdict is not Verdict.FAILED or not crosses or pair.by_hand:
            return check
        tame = [_tamed(self._nudged(value, careful=False), pair.declared) for value in self.values]
        excusable = careful or "stray-gradient" in pair.declared or not all(map(is_finite, values))
        if excusable and self._gradients_at(tame, cotangents).verdict is Verdict.PASSED:
            reason = "they differ only at ties, kinks, non-finite values or indices out of range"
            return Check("gradients", Verdict.DECLARED, reason, check.difference)
        if "derivative-rule" in pair.declared and check.difference is not None:
            reason = "a derivative rule is not carried over"
            return Check("gradients", Verdict.DECLARED, reason, check.difference)
        return check

    def _gradients_at(self, values: Values, cotangents: Sequence[np.ndarray | None]) -> Check:
        traits = self.traits
        try:
            expected = self.source.gradients(values, cotangents)
        except Exception as error:
            return Check("gradients", Verdict.NOT_CHECKED, f"source: {summarize(error)}")
        try:
            actual = self.target.gradients(values, cotangents)
        except NotImplementedError as error:
            return Check("gradients", Verdict.NOT_CHECKED, summarize(error))
        except Exception as error:
            return Check("gradients", Verdict.FAILED, f"the target raises {summarize(error)}")
        if not all(map(is_finite, expected)):
            return Check("gradients", Verdict.NOT_CHECKED, "the source's are not finite here")

        def reruns() -> list[Values]:
            runs = [self.source.gradients(self._jittered(values), cotangents) for _ in range(2)]
            if traits.disturbed is not None:
                with contextlib.suppress(Exception):
                    other = functools.partial(traits.disturbed, np.uint32(SEED))
                    runs.append(self.source.gradients(values, cotangents, other))
            return runs

        label = "the gradient of argument leaf "
        outcome = compare(expected, actual, reruns, label=label, precision=self.precision)
        if outcome.problem and "symmetric-gradient" in self.pair.declared:
            wanted, got = _symmetric(expected), _symmetric(actual)
            if not compare(wanted, got, lambda: [*map(_symmetric, reruns())]).problem:
                reason = "those of square matrices agree in their symmetric parts"
                return Check("gradients", Verdict.DECLARED, reason, outcome.difference)
        return outcome.as_check("gradients")

    def double_precision(self) -> Check:
        name = "outputs, float64"
        values = [widen(value) if is_inexact(value) else value for value in self.values]
        try:
            with self.source.runner.double_precision(), self.target.runner.double_precision():
                expected, actual = self.source.run(values), self.target.run(values)
                reruns = self._reruns(values)
        except Exception as error:
            return Check(name, Verdict.NOT_CHECKED, f"one side raises {summarize(error)}")
        outcome = compare(expected, actual, lambda: reruns)
        results = [*trees.leaves(expected), *trees.leaves(actual)]
        narrow = any(is_inexact(leaf) and unit(leaf.dtype) > 1e-10 for leaf in results)
        # Decompiled code states the dtypes and the constants of the precision it was traced in.
        if narrow or (outcome.problem and not self.pair.by_hand):
            return Check(name, Verdict.NOT_CHECKED, "one side keeps single precision inside")
        return outcome.as_check(name)

    def _leaves(self, args: Sequence[Any]) -> Values:
        arrays = [arg for index, arg in enumerate(args) if index not in self.pair.static]
        return trees.leaves(self.source.runner.plain(arrays))

    def _check_variants(self, name: str, variants: Mapping[str, Values]) -> Check:
        outcomes = {}
        for label, values in variants.items():
            try:
                expected = self.source.run(values)
            except Exception:
                continue
            if self.traits.communicates or as_finite(expected, self.expected):
                outcomes[label] = self._compare(values, expected)
        if not outcomes:
            return Check(name, Verdict.NOT_CHECKED, "those that were tried are outside its domain")
        failed = [label for label, outcome in outcomes.items() if outcome.problem]
        return self._check(name, list(outcomes.values()), f"tried: {', '.join(failed or outcomes)}")

    def _check(self, name: str, outcomes: Sequence[Outcome], what: str) -> Check:
        remarks, self.remarks = sorted(self.remarks), set()
        check = worst(outcomes).as_check(name, "; ".join(filter(None, [what, *remarks])))
        if check.verdict is Verdict.PASSED and _STABILIZED in remarks:
            return Check(name, Verdict.DECLARED, check.reason, check.difference)
        return check

    def _compare(self, values: Values, expected: Any) -> Outcome:
        try:
            actual = self.target.run(values)
        except Exception as error:
            return Outcome(f"the target raises {summarize(error)}")

        def against(reference: Any) -> Outcome:
            return compare(
                reference,
                actual,
                lambda: self._noise_runs(values, reference),
                same_integers=not (self.pair.by_hand or NARROWED in self.pair.declared),
                precision=self.precision,
            )

        outcome = against(expected)
        wanted, got = trees.leaves(expected), trees.leaves(actual)
        if outcome.differing and self.traits.decompositions:
            kinds = self.traits.decompositions
            left = decompositions.unexplained(kinds, wanted, got, outcome.differing)
            self.remarks.add("factors are compared by what they rebuild")
            kept = [got[i] if i in outcome.differing - left else x for i, x in enumerate(wanted)]
            outcome = against(trees.with_leaves(expected, kept))
        if outcome.differing and self.pair.stabilized:
            exact = self._exact(values) or wanted
            repaired = [_repaired(*leaves) for leaves in zip(wanted, exact, got)]
            self.remarks.add(_STABILIZED)
            outcome = against(trees.with_leaves(expected, repaired))
        return outcome

    def _noise_runs(self, values: Values, expected: Any) -> list[Values]:
        if self.traits.communicates:  # The other processes would not join an extra run.
            return []
        wanted = trees.leaves(expected)
        runs = self._reruns(values) + self._disturbed_runs(values)
        if self.traits.decompositions or self.pair.stabilized:
            # A flipped sign, or the instability that was to be removed, is no rounding noise.
            runs = [[_if_near(*pair) for pair in zip(run, wanted)] for run in runs]
        if exact := self._exact(values):
            # Beyond rounding, the other precision is another function: random bits differ.
            runs.append([_if_near(*pair) for pair in zip(exact, wanted)])
        return runs

    def _reruns(self, values: Values) -> list[Values]:
        runs: list[Values] = []
        for _ in range(NOISE_RUNS):
            with contextlib.suppress(Exception):
                runs.append(trees.leaves(self.source.run(self._jittered(values))))
        return runs

    def _disturbed_runs(self, values: Values) -> list[Values]:
        runs: list[Values] = []
        args = self.source.runner.with_values(self.source.template, values)
        with contextlib.suppress(Exception):
            for seed in self.random.integers(2**32, size=_DISTURBED_RUNS, dtype="uint32"):
                runs += [trees.leaves(self.disturbed(seed, *args))] if self.disturbed else []
        return runs

    def _exact(self, values: Values) -> Values | None:
        """The source's result in double precision, which shows its own approximations."""
        try:
            with self.source.runner.double_precision():
                wide = [widen(value) if is_inexact(value) else value for value in values]
                return trees.leaves(self.source.run(wide))
        except Exception:
            return None

    def _jittered(self, values: Values) -> Values:
        return [jitter(value, self.random) for value in values]

    def _nudged(self, value: np.ndarray, careful: bool) -> np.ndarray:
        if not is_real(value):
            return value
        if careful:
            return _scaled(value)
        step = 0.01 * self.random.uniform(0.5, 1, value.shape)
        return np.asarray(value * (1 - step) + step * (value == 0)).astype(value.dtype)

    def _resampled(self, value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if value.size == 0:
            return np.zeros(shape, value.dtype)
        if not is_inexact(value):
            return np.resize(value, shape)
        picked = self.random.choice(value.ravel(), shape)
        if not picked.any():
            picked = noise_like(shape, self.random)
        return np.asarray(picked * self.random.uniform(0.5, 1, shape)).astype(value.dtype)


def _other_shapes(shapes: Sequence[tuple[int, ...]]) -> list[tuple[tuple[int, ...], ...]]:
    """The shapes with one size changed: wherever it occurs, on one axis, or in one array."""
    places = [(i, axis, size) for i, shape in enumerate(shapes) for axis, size in enumerate(shape)]
    groups = [
        {(i, axis) for i, axis, size in places if key(i, axis, size) == key(*place)}
        for key in (lambda i, axis, size: size, lambda i, axis, size: (axis, size), lambda *x: x)
        for place in places[:12]
    ]
    variants = [
        tuple(
            tuple(size + growth * ((i, axis) in group) for axis, size in enumerate(shape))
            for i, shape in enumerate(shapes)
        )
        for growth in (1, 4)
        for group in groups
    ]
    return list(dict.fromkeys(variants))


def _scaled(value: np.ndarray) -> np.ndarray:
    """Other values that keep order, symmetry and the range of indices."""
    if is_inexact(value):
        return np.asarray(widen(value) * 0.8125).astype(value.dtype)
    if value.dtype == np.uint32 and value.shape[-1:] in ((2,), (4,)):  # A random key.
        return value ^ np.uint32(1)
    flat = value.ravel()
    return value if np.array_equal(flat, np.sort(flat)) else np.roll(value, 1, axis=0)


def _tamed(value: np.ndarray, declared: Collection[str]) -> np.ndarray:
    """`value` without what a gradient is not defined at."""
    if is_real(value):
        return np.where(np.isfinite(widen(value)), value, 0.5).astype(value.dtype)
    stray = "stray-gradient" in declared and value.dtype.kind in "iu"
    return np.zeros_like(value) if stray else value


def _symmetric(values: Values) -> Values:
    """The values, with each square matrix of floats as its symmetric part."""
    squares = (x.ndim > 1 and x.shape[-1] == x.shape[-2] and is_real(x) for x in values)
    return [(x + x.swapaxes(-1, -2)) / 2 if square else x for x, square in zip(values, squares)]


def _if_near(other: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if other.shape != wanted.shape or not is_inexact(wanted):
        return wanted
    finite = np.isfinite(widen(wanted))
    scale = np.abs(widen(wanted)[finite]).max(initial=0)
    moves = np.abs(widen(other) - widen(wanted))[finite]
    near = moves.max(initial=0) <= max(1e-3, 8 * unit(wanted.dtype)) * scale
    return np.where(finite, widen(other), widen(wanted)) if near else wanted


def _repaired(wanted: np.ndarray, exact: np.ndarray, got: np.ndarray) -> np.ndarray:
    """What a stabilized function should give: the exact value, or any where there is none."""
    if not is_inexact(wanted) or exact.shape != wanted.shape:
        return wanted
    return np.where(np.isfinite(widen(exact)), widen(exact), widen(got)).astype(wanted.dtype)
