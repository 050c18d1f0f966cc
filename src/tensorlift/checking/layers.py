"""Follows both models layer by layer, to find where they part.

A layer that the other side fuses away has no match, and is excused by the next one that has.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.checking import lines
from tensorlift.checking.fingerprints import Catalog, Fingerprint
from tensorlift.checking.pair import Arrays, ModelPair, Side
from tensorlift.checking.perturbing import STATE_ROLES
from tensorlift.checking.report import CODE, FirstDifference, LayerRow, Place
from tensorlift.checking.tracing import LayerCall, describe_layers, trace


class LayerComparison:
    """One run of both models. Tensors within `threshold` of their scale count as the same."""

    def __init__(
        self, pair: ModelPair, inputs: Arrays, threshold: float, *, training: bool = False
    ):
        self.threshold = threshold
        self.ours = _Run(pair.source, inputs, training, wired=True)
        self.theirs = _Run(pair.target, pair.target_inputs(inputs), training, wired=False)
        self.twins = [
            (pair.source.info[link.sources[0]].layer, pair.target.info[link.targets[0]].layer)
            for link in (*pair.links, *pair.unequal)
            if link.sources and link.targets
        ]

    def rows(self) -> list[LayerRow]:
        """Each layer of the source with its error."""
        ours, theirs = self.ours, self.theirs
        excused = ours.excused(theirs.catalog, self.threshold)
        partners = {id(own): other for own, other in self.twins}
        makers = {call.output: call for call in reversed(theirs.calls)}
        rows = []
        for call, row, fine in zip(ours.calls, describe_layers(ours.side, ours.calls), excused):
            error, nearest = theirs.catalog.nearest(call.output)
            twin = makers.get(nearest) if nearest and error <= self.threshold else None
            if id(call.layer) in partners:
                twin = theirs.call_of(partners[id(call.layer)])
            hidden = error == np.inf or (error > self.threshold and fine)
            counterpart = theirs.place(twin) if twin else None
            rows.append(
                dataclasses.replace(row, counterpart=counterpart, error=None if hidden else error)
            )
        return rows

    def first_difference(self) -> FirstDifference:
        """On each side the first layer that is off, or the line between layers that is."""
        runs, threshold = (self.ours, self.theirs), self.threshold
        calls = [run.first_off(other.catalog, threshold) for run, other in (runs, runs[::-1])]
        # A layer whose input is right is at fault itself, and then so is its twin.
        guilty = [
            call is not None and all(other.catalog.holds(x, threshold) for x in call.inputs[:1])
            for call, other in zip(calls, runs[::-1])
        ]
        for own, other in ((0, 1), (1, 0)):
            if (call := calls[own]) and guilty[own] and not guilty[other]:
                if any(runs[other].catalog.holds(x, threshold) for x in call.extras):
                    continue  # Only its activation is off, which is no part of the twin.
                twins = (runs[other].call_of(x[other]) for x in self.twins if x[own] is call.layer)
                if twin := next(filter(None, twins), None):
                    calls[other], guilty[other] = twin, True
        values = [[] if all(guilty) else run.values() for run in runs]
        origins = lines.first_lines(values, [run.tensors for run in runs], threshold)
        places: list[Place | None] = []
        for own, line in enumerate(origins):
            call = calls[own]
            place = runs[own].place(call) if call else None
            if not guilty[own]:
                if call and place:
                    origin = line or call.called_at or place.origin
                    place = Place(place.path, f"the input of {place.kind}", origin)
                elif line:
                    place = Place("", CODE, line)
            places.append(place)
        return FirstDifference(*places)


class _Run:
    def __init__(self, side: Side, inputs: Arrays, training: bool, *, wired: bool):
        self.side, self.inputs, self.training = side, inputs, training
        self.results: list[Fingerprint] = []

        def run() -> None:
            self.results += map(Fingerprint.of, trees.leaves(self.output()))

        self.calls = trace(side, run, wired=wired)
        self.tensors = [*tensors_of(self.calls), *self.results, *map(Fingerprint.of, inputs)]
        self.catalog = Catalog(self.tensors)

    def place(self, call: LayerCall) -> Place:
        return self.side.place(call.layer, call.called_at)

    def call_of(self, layer: Any) -> LayerCall | None:
        return next((call for call in self.calls if call.layer is layer), None)

    def values(self) -> list[lines.Value]:
        if self.side.framework == "onnx":  # A graph has no lines.
            return []
        return lines.record(self.side.framework, self.output)

    def output(self) -> Any:
        side = self.side
        state = [name for name, info in side.info.items() if info.role in STATE_ROLES]
        steady = side.probes.pinned([], mark=False) if self.training else side.steady()
        with side.restoring(state if self.training else []), steady:
            return side.runner.call(side.model, self.inputs, training=self.training)

    def first_off(self, other: Catalog, threshold: float) -> LayerCall | None:
        verdicts = zip(self.calls, self.excused(other, threshold))
        return next((call for call, fine in verdicts if not fine), None)

    def excused(self, other: Catalog, threshold: float) -> list[bool]:
        """Per call, whether the other side has its output, or what follows from it."""
        calls = self.calls
        first_seen: dict[Fingerprint, int] = {}
        for index, call in enumerate(calls):
            for tensor in (*call.inputs, call.output):
                first_seen.setdefault(tensor, index)
        excused = [False] * len(calls)
        for index in reversed(range(len(calls))):
            output, last = calls[index].output, index + 1 == len(calls)
            following = self.results if last else calls[index + 1].inputs
            # A tensor from before this call belongs to another branch, and says nothing of it.
            new = [x for x in following if first_seen.get(x, index + 1) > index]
            excused[index] = any(other.holds(x, threshold) for x in (output, *new)) or (
                not last and bool(new or output in following) and excused[index + 1]
            )
        return excused


def tensors_of(calls: Sequence[LayerCall]) -> list[Fingerprint]:
    return [tensor for call in calls for tensor in (call.output, *call.extras, *call.inputs)]
