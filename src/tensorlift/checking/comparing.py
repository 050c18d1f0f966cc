"""Tells rounding from faults.

A difference of a few units in the last place is rounding. A larger one is judged against how far
the source itself moves when its numbers are disturbed in their last place.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.checking.report import Check, Difference, Verdict

ROUNDING_UNITS = 64
"""Units in the last place of an output's largest value that pass without a noise measurement."""
NOISE_FACTOR = 16
"""How many times the source's measured noise a difference may be."""
NOISE_RUNS = 3
MOST_ROUNDING = 0.01
"""The share of an output's scale beyond which noise can excuse a difference but not pass it."""
SEED = 918_273_645
"""Unlike any that made the user's example, which new inputs would otherwise repeat."""

Reruns = Callable[[], Sequence[Sequence[np.ndarray]]]


@dataclass(frozen=True)
class Outcome:
    """The result of one comparison."""

    problem: str | None = None
    difference: Difference | None = None
    differing: frozenset[int] = frozenset()
    """The positions of the leaves whose values differ."""
    swamped: int = 0
    """How many leaves are mostly rounding noise in the source. `difference` leaves them out."""

    @property
    def noisy(self) -> bool:
        return bool(self.swamped) and self.difference is None

    def as_check(self, name: str, what: str = "") -> Check:
        """The verdict, where `what` says which inputs were tried."""
        if self.problem:
            return Check(name, Verdict.FAILED, _join(self.problem, what), self.difference)
        if self.noisy:
            reason = "rounding alone moves one side as much as the two differ"
            return Check(name, Verdict.NOT_CHECKED, _join(reason, what), self.difference)
        left_out = f"{self.swamped} left out as mostly rounding noise" if self.swamped else ""
        reason = _join(describe(self.difference), what, left_out)
        return Check(name, Verdict.PASSED, reason, self.difference)


def describe(difference: Difference | None) -> str:
    if difference is None or difference.absolute == 0:
        return "identical"
    return f"differ by {difference.absolute:.1e}, which is {difference.relative:.1e} of the scale"


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """The first failure, or else the outcome with the largest relative difference."""

    def badness(outcome: Outcome) -> tuple[bool, float]:
        if outcome.problem:
            return True, 0.0
        return False, outcome.difference.relative if outcome.difference else -outcome.swamped

    every = list(outcomes)
    chosen = max(every, key=badness, default=Outcome())
    return dataclasses.replace(chosen, swamped=sum(outcome.swamped for outcome in every))


def compare(
    expected: Any,
    actual: Any,
    reruns: Reruns = tuple,
    *,
    label: str = "output",
    same_integers: bool = False,
    precision: float = 0.0,
    floor: float = 0.0,
) -> Outcome:
    """Compares two trees of arrays.

    `reruns` gives the leaves of a few runs of the source that differ only in rounding, and is
    called only if needed. `precision` is the coarsest unit of rounding on the way to the result.
    `floor` is an absolute error of one side's kernels. It can leave a leaf out, but not pass it.
    """
    wanted, got = dict(trees.named_leaves(expected)), dict(trees.named_leaves(actual))
    if list(wanted) != list(got):
        return Outcome(f"the {label} is nested as {_outline(got)}, not {_outline(wanted)}")
    reruns = functools.cache(reruns)
    problems, differences, swamped = {}, [], 0
    for index, (path, want) in enumerate(wanted.items()):
        have = got[path]
        if have.shape != want.shape:
            return Outcome(f"{label}{path} has the shape {have.shape}, not {want.shape}")
        integers = want.dtype.kind in "iu" and have.dtype.kind in "iu"
        if have.dtype != want.dtype and (same_integers or not integers):
            return Outcome(f"{label}{path} is {have.dtype}, not {want.dtype}")

        def others(index: int = index, shape: Any = want.shape) -> list[np.ndarray]:
            return [run[index] for run in reruns() if run[index].shape == shape]

        if is_inexact(want):
            problem, difference = _compare_numbers(want, have, others, precision)
            if problem and floor and not _compare_numbers(want, have, others, precision, floor)[0]:
                problem, swamped = None, swamped + 1
            elif not problem and difference.noise and difference.relative > MOST_ROUNDING:
                swamped += 1
            else:
                differences.append((bool(problem), difference))
        else:
            problem = _compare_exactly(want, have, others)
        if problem:
            problems[index] = f"{label}{path} {problem}"
    _, largest = max(differences, key=lambda d: (d[0], d[1].relative), default=(False, None))
    return Outcome(next(iter(problems.values()), None), largest, frozenset(problems), swamped)


def is_inexact(array: np.ndarray) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name


def unit(dtype: Any) -> float:
    """The gap between 1 and the next number of `dtype`."""
    try:
        return float(np.finfo(dtype).eps)
    except (TypeError, ValueError):
        import ml_dtypes

        return float(ml_dtypes.finfo(dtype).eps)


def is_real(array: np.ndarray) -> bool:
    return is_inexact(array) and array.dtype.kind != "c"


def is_finite(array: np.ndarray) -> bool:
    return not is_inexact(array) or bool(np.isfinite(array).all())


def as_finite(result: Any, example: Any) -> bool:
    """Whether `result` is finite wherever `example` is. If not, its inputs were not valid."""
    pairs = zip(trees.leaves(result), trees.leaves(example))
    return all(is_finite(new) or not is_finite(old) for new, old in pairs)


def widen(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def noise_like(shape: Sequence[int], random: np.random.Generator) -> np.ndarray:
    """Standard normal float32 values. A huge array repeats a block, which is much quicker."""
    size, block = int(np.prod(shape)), 1_000_003  # A prime, so that no two rows are alike.
    values = random.standard_normal(min(size, block), dtype=np.float32)
    if size <= block:
        return values.reshape(shape)
    noise = np.empty(size, np.float32)
    for start in range(0, size, block):
        noise[start : start + block] = values[: size - start]
    return noise.reshape(shape)


def jitter(array: np.ndarray, random: np.random.Generator, units: float = 1) -> np.ndarray:
    """`array` with each value moved by about so many `units` in its last place."""
    if not is_inexact(array):
        return array
    change = noise_like(array.shape, random)
    change *= units * unit(array.dtype)
    with np.errstate(all="ignore"):
        moved = np.asarray(array + array * change).astype(array.dtype, copy=False)
        return moved if np.isfinite(moved).all() else np.where(np.isfinite(moved), moved, array)


def _compare_exactly(
    want: np.ndarray, have: np.ndarray, others: Callable[[], list[np.ndarray]]
) -> str | None:
    if want.dtype.kind == "V" and want.dtype.itemsize == 0:  # The gradient of an integer.
        return None
    wrong = np.asarray(want != have)
    if wrong.any():
        for other in others():  # A decision that rounding tips in the source proves nothing.
            wrong = wrong & (other == want)
    return f"differs in {wrong.sum()} of {wrong.size} values" if wrong.any() else None


@np.errstate(all="ignore")
def _compare_numbers(
    want: np.ndarray,
    have: np.ndarray,
    others: Callable[[], list[np.ndarray]],
    precision: float,
    floor: float = 0.0,
) -> tuple[str | None, Difference]:
    step = max(unit(want.dtype), precision)
    # Half precision is rounded once, after a sum in single precision, so its errors do not grow.
    units, factor = (2, 4) if step > 1e-4 else (ROUNDING_UNITS, NOISE_FACTOR)
    smallest = 2e-38 if step > 1e-10 else 3e-308  # Frameworks flush subnormal numbers to zero.
    want, have = widen(want), widen(have)
    finite = np.isfinite(want) & np.isfinite(have)
    strange = ~finite & ~_same(want, have)
    if strange.any():
        for other in others():
            strange = strange & (np.isfinite(widen(other)) == np.isfinite(want))
    found = []
    for group in _groups(want, finite):
        scale = float(np.abs(want[group]).max(initial=0))
        error = float(np.abs(want[group] - have[group]).max(initial=0))
        tolerance, noise = units * step * scale + smallest + floor, None
        if error > tolerance:
            moves = [np.abs(widen(other)[group] - want[group]) for other in others()]
            noise = max(
                (float(move[np.isfinite(move)].max(initial=0)) for move in moves), default=0
            )
            tolerance += factor * noise
        found.append(Difference(error, scale, tolerance, noise))
    difference = max(found, key=lambda entry: entry.absolute / entry.tolerance)
    if strange.any():
        return f"has NaNs or infinities that differ in {strange.sum()} places", difference
    if difference.absolute > difference.tolerance:
        return (
            f"is off by {difference.absolute:.1e} at a scale of {difference.scale:.1e}, "
            f"where rounding explains {difference.tolerance:.1e}"
        ), difference
    return None, difference


def _same(want: np.ndarray, have: np.ndarray) -> np.ndarray:
    same: np.ndarray = (want == have) | (np.isnan(want) & np.isnan(have))
    return same


def _groups(want: np.ndarray, finite: np.ndarray) -> list[np.ndarray]:
    """Sets a mask's fill value, such as -1e9, apart: beside it any error would look small."""
    magnitude = np.where(finite, np.abs(want), 0)
    top = magnitude.max(initial=0)
    filled = magnitude > 0.99 * top
    if top >= 1e4 and 0 < magnitude[~filled].max(initial=0) < top / 1e3:
        return [filled, finite & ~filled]
    return [finite]


def _outline(leaves: dict[str, Any]) -> str:
    paths = [path or "one array" for path in leaves]
    return ", ".join(paths[:6]) + (", ..." if len(paths) > 6 else "") if paths else "nothing"


def _join(*parts: str) -> str:
    return "; ".join(filter(None, parts))
