"""Checks that every weight has its counterpart, and that tied stays tied and frozen frozen."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

import numpy as np

from tensorlift.checking.pair import ModelPair, Side
from tensorlift.checking.report import Check, Verdict, WeightRow
from tensorlift.drafts import WeightLink
from tensorlift.errors import some


def weight_rows(pair: ModelPair) -> list[WeightRow]:
    """In the order of the source's weights."""

    def layer(side: Side, names: tuple[str, ...]) -> str:
        return side.place(side.info[names[0]].layer).path if names else ""

    source, position = pair.source, {name: i for i, name in enumerate(pair.source.weights)}
    links = sorted(pair.links, key=lambda link: [position[name] for name in link.sources])
    return [
        WeightRow(
            (layer(source, link.sources), layer(pair.target, link.targets)),
            {name: source.shape(name) for name in link.sources},
            {name: pair.target.shape(name) for name in link.targets},
        )
        for link in links
    ]


def unpaired(pair: ModelPair) -> tuple[list[str], list[str]]:
    """The weights of each side that no link covers. Constants and counters need none."""

    def left(side: Side, linked: set[str]) -> list[str]:
        learnt = [name for name, info in side.info.items() if info.role not in ("fixed", "counter")]
        return [name for name in learnt if name not in linked]

    # A graph leaves out what inference does not use. Perturbing those weights proves it right.
    links = [link for link in pair.links if link.targets or _leaves_out(pair)]
    return (
        left(pair.source, {name for link in links for name in link.sources}),
        left(pair.target, {name for link in pair.links for name in link.targets}),
    )


def _leaves_out(pair: ModelPair) -> bool:
    return pair.target.is_graph and not pair.by_hand


def check_weights(pair: ModelPair) -> Check:
    sources, targets = unpaired(pair)
    if not sources and not targets:
        counts = f"{len(pair.source.weights)} tensors became {len(pair.target.weights)}"
        if _leaves_out(pair):
            made = {name for link in pair.links for name in link.targets}
            counts = f"{len(pair.source.weights)} tensors became {len(made)}"
            idle = [name for link in pair.links if not link.targets for name in link.sources]
            idle = [f"`{name}`" for name in idle if pair.source.info[name].is_learnt]
            counts += f"; inference does not use {some(idle)}" if idle else ""
        return Check("weights", Verdict.PASSED, f"all are accounted for: {counts}")
    if stale := next((link for link in pair.unequal if _mostly_equal(pair, link)), None):
        pair.blame(stale)
        reason = f"a few values of `{stale.targets[0]}` are not those of `{stale.sources[0]}`"
        return Check("weights", Verdict.FAILED, reason)
    if pair.unequal and {*sources, *targets} <= {
        name for link in pair.unequal for name in (*link.sources, *link.targets)
    }:
        names = some(
            [f"`{link.targets[0].rpartition('.')[0] or link.targets[0]}`" for link in pair.unequal]
        )
        reason = f"the port holds other values than the original in {names}"
        return Check("weights", Verdict.NOT_CHECKED, reason)
    listed = [
        f"{some([f'`{name}`' for name in names])} in the {side}"
        for side, names in (("source", sources), ("target", targets))
        if names
    ]
    if pair.by_hand and _amount(pair.source, sources) == _amount(pair.target, targets):
        reason = f"cannot pair {' with '.join(listed)}; give such layers the same name and shape"
        return Check("weights", Verdict.NOT_CHECKED, reason)
    return Check("weights", Verdict.FAILED, f"no counterpart for {', nor for '.join(listed)}")


def check_ties(pair: ModelPair) -> Check:
    """A tensor that two layers share must not become two, nor two become one."""
    name = "tied and frozen weights"
    uses: dict[str, list[WeightLink]] = defaultdict(list)
    feeds: dict[str, dict[frozenset[str], WeightLink]] = defaultdict(dict)
    for link in pair.links:
        for source in link.sources:
            uses[source].append(link)
    counts = Counter(target for link in pair.links for target in link.targets)
    for link in pair.links:
        for target in (target for target in link.targets if counts[target] > 1):
            sources = frozenset(s for s in link.sources if target in _reach(pair, link, s))
            feeds[target][sources] = link
    for source, links in uses.items():
        if len(links) > 1:
            targets = sorted({target for link in links for target in _reach(pair, link, source)})
            if sum(map(pair.target.size, targets)) > pair.source.size(source):
                pair.blame(links[-1])
                reason = f"`{source}` is one tensor, but {' and '.join(targets)} are not tied"
                return Check(name, Verdict.FAILED, reason)
    for target, origins in feeds.items():
        if len(origins) > 1:
            pair.blame(list(origins.values())[-1])
            apart = " and ".join(sorted(frozenset().union(*origins)))
            return Check(name, Verdict.FAILED, f"{apart} are apart, but share `{target}`")
    if _leaves_out(pair):
        return Check(name, Verdict.PASSED, "the same ties; a graph trains none of its weights")
    for link in pair.links:
        if problem := _frozen_problem(pair, link):
            pair.blame(link)
            return Check(name, Verdict.FAILED, problem)
    learnt = [info for info in pair.source.info.values() if info.is_learnt]
    frozen = sum(not info.trainable for info in learnt)
    return Check(name, Verdict.PASSED, f"the same ties; {frozen} of {len(learnt)} frozen on both")


def epsilon_problem(pair: ModelPair) -> str | None:
    """1e-5 for 1e-6 moves a normalized value by less than rounding does, but not on all data."""
    for link in pair.links:
        ours = {pair.source.info[name].epsilon for name in link.sources} - {None}
        theirs = {pair.target.info[name].epsilon for name in link.targets} - {None}
        if len(ours) == len(theirs) == 1:
            wanted, got = ours.pop() or 0.0, theirs.pop() or 0.0
            if not math.isclose(wanted, got, rel_tol=1e-6):
                pair.blame(link)
                return f"the norm of `{link.targets[0]}` has the epsilon {got:g}, not {wanted:g}"
    return None


def _amount(side: Side, names: list[str]) -> tuple[int, bool]:
    """What stays the same however a hand port packs its values. A cell may have one bias or two."""
    cells = {id(side.info[name].layer) for name in names if side.info[name].role == "recurrent"}
    biases = [n for n in names if side.info[n].role == "vector" and id(side.info[n].layer) in cells]
    return sum(side.size(name) for name in names if name not in biases), bool(biases)


def _mostly_equal(pair: ModelPair, link: WeightLink) -> bool:
    """Rescaling changes every value. A few, such as one token's row, may escape every sample."""
    ours, theirs = pair.convert(link)[0], pair.target.read(link.targets[0])
    return 0.9 < np.isclose(ours, theirs, rtol=1e-5, atol=1e-7).mean() < 1


def _frozen_problem(pair: ModelPair, link: WeightLink) -> str | None:
    ours = {name: pair.source.info[name].trainable for name in link.sources}
    theirs = {name: pair.target.info[name].trainable for name in link.targets}
    if len({*ours.values(), *theirs.values()}) < 2:
        return None
    reach = {name: _reach(pair, link, name) for name in ours}
    for target, trainable in theirs.items():
        sources = [name for name in ours if target in reach[name]]
        if sources and any(ours[name] for name in sources) != trainable:
            before, after = ("frozen", "trainable") if trainable else ("trainable", "frozen")
            return f"`{sources[0]}` is {before}, but `{target}` is {after}"
    return None


def _reach(pair: ModelPair, link: WeightLink, source: str) -> set[str]:
    """The targets of `link` that depend on `source`."""
    probes = [np.full(pair.source.shape(name), name == source, np.float32) for name in link.sources]
    return {name for name, value in zip(link.targets, link.convert(probes)) if np.any(value)}
