"""The training verdict: both scripts take their first steps from the same weights and batches."""

from __future__ import annotations

import itertools
import linecache
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorlift.checking.failures import summarize
from tensorlift.checking.report import TRAINING, Check, Difference, Verdict
from tensorlift.drafts import WeightLink
from tensorlift.frameworks import installed
from tensorlift.pivot.notes import Note
from tensorlift.scripting.running import Launch, Watcher, started

STEPS = 10
# Of a loss, and of the distance that a layer's weights have moved. Rounding noise comes on top.
_TOLERANCE = 1e-4
_NOISE_FACTOR = 8
_NOISE_RUNS = 3
# In units of the last place. Two frameworks' sums differ by that much, which now and then tips a
# ReLU or a maximum, and Adam makes a whole step of the smallest gradient.
_DISTURBANCE = 32
_LOOSE, _SWAMPED = 0.01, 0.1
_ALIGNED = ("adam-epsilon", "sgd-momentum", "sparse-gradient", "recurrent-bias", "padding-gradient")
"""The declared differences that the probes can turn off."""
_BLURRING = ("regularizers",)
"""Those that they cannot, and that change a step."""

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Program:
    framework: str
    text: str
    file: str


@dataclass
class _Run:
    losses: list[float]
    shuffles: bool
    start: list[Weights] = field(default_factory=list)
    end: list[Weights] = field(default_factory=list)
    learnt: list[set[str]] = field(default_factory=list)


def check_training(
    source: Program,
    target: Program,
    launch: Launch,
    links: Sequence[Sequence[WeightLink]],
    notes: Collection[Note],
) -> Check:
    """`links` holds those of each model."""
    declared = {note.topic for note in notes if note.kind == "declared"}
    alike = declared.intersection(_ALIGNED)
    first = _run(source, launch, alike)
    if not first.losses:
        return Check(TRAINING, Verdict.NOT_CHECKED, "the script takes no step of an optimizer")
    own = [next((one for one in links if _fits(one, weights)), ()) for weights in first.start]
    try:
        second = _run(target, launch, alike, [*map(_converted, own, first.start)])
        _trace(target, launch)
    except (Exception, SystemExit) as error:
        if isinstance(error, NotImplementedError) and "not translated" in str(error):
            return Check(
                TRAINING, Verdict.NOT_CHECKED, "the first steps reach a part that is marked"
            )
        return Check(TRAINING, Verdict.FAILED, f"the translation fails: {summarize(error)}")
    if len(second.losses) != len(first.losses) or len(second.end) != len(first.end):
        return Check(
            TRAINING,
            Verdict.FAILED,
            f"it takes {len(second.losses)} steps, not {len(first.losses)}",
        )
    if first.shuffles != second.shuffles:
        return Check(TRAINING, Verdict.FAILED, "only one of the scripts shuffles its examples")
    wanted = _measures(first, own)
    found = _named(second.losses, second.end)
    gaps = {name: _distance(found[name], value) for name, (value, _) in wanted.items()}
    noise = dict.fromkeys(gaps, 0.0)

    def excess(name: str) -> float:
        limit = _TOLERANCE * wanted[name][1] + _NOISE_FACTOR * noise[name]
        return gaps[name] / limit if limit and np.isfinite(gaps[name]) else 2.0 * (gaps[name] != 0)

    for seed in range(_NOISE_RUNS):
        if max(map(excess, gaps)) > 1:
            again = _run(
                source, launch, alike, [_jittered(weights, seed) for weights in first.start]
            )
            for name, (value, _) in _measures(again, own).items():
                noise[name] = max(noise[name], _distance(value, wanted[name][0]))
    worst = next((name for name in gaps if excess(name) > 1), None) or max(gaps, key=excess)
    limit = _TOLERANCE * wanted[worst][1] + _NOISE_FACTOR * noise[worst]
    difference = Difference(gaps[worst], wanted[worst][1], limit, noise[worst] or None)
    if excess(worst) > 1:
        reason = f"{worst} is off by {gaps[worst]:.2g}, where rounding explains {limit:.2g}"
        if blurring := sorted(declared.intersection(_BLURRING)):
            reason += f"; the declared `{blurring[0]}` cannot be turned off"
        return Check(
            TRAINING, Verdict.NOT_CHECKED if blurring else Verdict.FAILED, reason, difference
        )
    reason = f"the losses and the weights agree over {len(first.losses)} steps"
    moved = [(gaps[name], size) for name, (value, size) in wanted.items() if value.ndim]
    apart, distance = np.linalg.norm(np.reshape(moved, (-1, 2)), axis=0)
    if apart > _SWAMPED * distance > 0:
        close = (abs(a - b) <= _LOOSE * abs(a) for a, b in zip(first.losses, second.losses))
        reason = (
            f"rounding alone takes the weights {apart / distance:.0%} of their way apart; "
            f"the losses of the first {len([*itertools.takewhile(bool, close)])} steps agree to 1%"
        )
        return Check(TRAINING, Verdict.NOT_CHECKED, reason, difference)
    if apart > _LOOSE * distance > 0:
        reason += (
            f", as far as rounding lets the source agree with itself: "
            f"to {apart / distance:.0%} of the way that the weights moved"
        )
    if alike:
        return Check(
            TRAINING,
            Verdict.DECLARED,
            f"{reason}, apart from {', '.join(sorted(alike))}",
            difference,
        )
    return Check(TRAINING, Verdict.PASSED, reason, difference)


def _run(
    program: Program, launch: Launch, alike: Collection[str], start: Sequence[Weights] = ()
) -> _Run:
    runner, probes = (
        installed.model_runner(program.framework),
        installed.model_probes(program.framework),
    )
    run = _Run([], False)

    def read(model: Any) -> Weights:
        return {name: np.array(runner.read(x)) for name, x in runner.weights(model).items()}

    def load(model: Any) -> None:
        weights, is_new = runner.weights(model), id(model) not in positions
        free = (at for at in range(len(start)) if at not in positions.values())
        fitting = (at for at in free if _has_shapes(start[at], weights))
        position = positions.setdefault(id(model), next(fitting, len(start) + len(positions)))
        for name, value in start[position].items() if position < len(start) else ():
            # PyTorch refuses a backward pass through a weight that has been written since.
            differs = not np.array_equal(runner.read(weights[name]), value)
            if differs and (is_new or name in learnt(model)):
                runner.write(weights[name], value)

    def learnt(model: Any) -> set[str]:
        return {name for name, about in probes.describe(model).items() if about.is_learnt}

    def remember(watcher: Watcher) -> None:
        watcher.models.sort(key=lambda model: positions[id(model)])
        run.start, run.learnt = [*map(read, watcher.models)], [*map(learnt, watcher.models)]

    positions: dict[int, int] = {}
    watcher = Watcher(program.framework, STEPS, True, alike, load, remember)
    lines = program.text.splitlines(keepends=True)
    linecache.cache[program.file] = len(program.text), None, lines, program.file
    with started(compile(program.text, program.file, "exec", dont_inherit=True), launch, watcher):
        run.end = [*map(read, watcher.models[: len(run.start)])]
    run.losses, run.shuffles = watcher.losses, watcher.shuffles
    return run


def _trace(program: Program, launch: Launch) -> None:
    """The steps are compared uncompiled, so it is still to be shown that the first one compiles."""
    if re.search(r"@(tf\.function|nnx\.jit)", program.text):
        code = compile(program.text, program.file, "exec", dont_inherit=True)
        with started(code, launch, Watcher(program.framework, 0, compiles=True)):
            pass


def _has_shapes(values: Weights, weights: dict[str, Any]) -> bool:
    return all(
        name in weights and tuple(weights[name].shape) == x.shape for name, x in values.items()
    )


def _fits(links: Sequence[WeightLink], weights: Weights) -> bool:
    names = {name for link in links for name in link.sources}
    return names <= weights.keys() and all(
        weights[n].dtype.kind != "f" for n in weights.keys() - names
    )


def _converted(links: Sequence[WeightLink], weights: Weights) -> Weights:
    pairs = (zip(link.targets, link.convert([weights[n] for n in link.sources])) for link in links)
    return {name: value for pair in pairs for name, value in pair}


def _jittered(weights: Weights, seed: int) -> Weights:
    """Each weight moved as by rounding."""
    random = np.random.default_rng(seed)
    return {
        name: (
            x * (1 + np.finfo(x.dtype).eps * random.uniform(-_DISTURBANCE, _DISTURBANCE, x.shape))
        ).astype(x.dtype)
        for name, x in weights.items()
        if x.dtype.kind == "f"
    }


def _measures(
    run: _Run, links: Sequence[Sequence[WeightLink]]
) -> dict[str, tuple[np.ndarray, float]]:
    """What the target should come to, each with the size that its tolerance is a share of."""
    found = {f"the loss of step {at}": (np.array(x), abs(x)) for at, x in enumerate(run.losses, 1)}
    for at, (own, start, end) in enumerate(zip(links, run.start, run.end)):
        before, after = _converted(own, start), _converted(own, end)
        for link in own:
            # A norm's link also holds statistics, which may differ as declared.
            for source, name in zip(
                [*link.sources, *link.sources[-1:] * len(link.targets)], link.targets
            ):
                if source in run.learnt[at]:
                    found[_label(at, name)] = after[name], _distance(after[name], before[name])
    return found


def _named(losses: list[float], ends: list[Weights]) -> dict[str, np.ndarray]:
    found = {f"the loss of step {at}": np.array(x) for at, x in enumerate(losses, 1)}
    return found | {_label(at, name): x for at, end in enumerate(ends) for name, x in end.items()}


def _label(model: int, name: str) -> str:
    return f"the weight `{name}`" + (f" of model {model + 1}" if model else "")


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(np.ravel(first.astype("float64") - second)))
