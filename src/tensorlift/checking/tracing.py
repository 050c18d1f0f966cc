"""Records what each layer of one model takes and gives, and which line makes or calls it."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from tensorlift.checking.failures import is_users
from tensorlift.checking.fingerprints import Fingerprint
from tensorlift.checking.pair import Arrays, Side
from tensorlift.checking.report import CODE, LayerRow, Place
from tensorlift.frameworks.installed import model_probes, model_runner
from tensorlift.frameworks.lineage import Lineage
from tensorlift.pivot.info import Origin

_HERE = os.path.dirname(__file__)


@dataclass(frozen=True, eq=False)
class LayerCall:
    layer: Any
    inputs: tuple[Fingerprint, ...]
    output: Fingerprint
    extras: tuple[Fingerprint, ...]
    """Its further outputs, and what it computes before a fused activation."""
    shape: tuple[int, ...]
    called_at: Origin | None
    feeds: tuple[int, ...]
    """The earlier calls whose outputs reach it."""
    direct: bool
    """Whether no code changes its first input on the way."""
    features: np.ndarray | None
    """The first row of a flat input, which shows the order in which it was flattened."""


def trace(side: Side, run: Callable[[], Any], *, wired: bool = True) -> list[LayerCall]:
    """The calls of the innermost layers during `run`, in order.

    Without `wired`, which is slower, feeds are found only where a tensor passes unchanged.
    """
    calls: list[LayerCall] = []
    latest: dict[Fingerprint, int] = {}
    lineage = Lineage()

    def observe(layer: Any, inputs: Arrays, outputs: Arrays) -> None:
        if not outputs:
            return
        prints = tuple(map(Fingerprint.of, inputs))
        output, *extras = map(Fingerprint.of, outputs)
        feeds = lineage.feeds or tuple(dict.fromkeys(latest[x] for x in prints if x in latest))
        direct = bool(prints) and prints[0] in latest
        flat = inputs[0][0] if inputs and inputs[0].ndim == 2 and len(inputs[0]) else None
        line, latest[output] = _users_line(layer), len(calls)
        calls.append(
            LayerCall(
                layer, prints, output, (*extras,), outputs[0].shape, line, feeds, direct, flat
            )
        )

    with side.probes.observing(side.model, observe, lineage if wired else None):
        run()
    return calls


def build_with_sites(framework: str, build: Callable[[], Any]) -> tuple[Any, dict[str, Origin]]:
    """The model that `build` returns, and by each layer's path the line that made it.

    Only the weights that `build` loads mean anything.
    """
    made: dict[int, tuple[Any, Origin | None]] = {}

    def observe(layer: Any) -> None:
        made.setdefault(id(layer), (layer, _users_line(layer)))

    probes = model_probes(framework)
    with probes.constructing(observe), probes.undrawn():
        model = build()
    layers = model_runner(framework).layers(model)
    sites = {path: made.get(id(layer), (None, None))[1] for path, layer in layers.items()}
    return model, {path: site for path, site in sites.items() if site}


def describe_layers(side: Side, calls: Sequence[LayerCall]) -> list[LayerRow]:
    """The rows of one model by itself."""
    counts: dict[int, int] = defaultdict(int)
    for name, info in side.info.items():
        if info.is_learnt:
            counts[id(info.layer)] += side.size(name)
    return [
        LayerRow(side.place(x.layer, x.called_at), x.shape, counts[id(x.layer)], x.feeds, x.direct)
        for x in calls
    ]


def running_place(side: Side) -> Place | None:
    """The innermost layer of `side` that is running, or the user's line in it that is."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            return Place("", CODE, Origin(frame.f_code.co_filename, frame.f_lineno))
        if id(layer := frame.f_locals.get("self")) in side.paths:
            return side.place(layer, _users_line(layer))
        frame = frame.f_back
    return None


def _users_line(layer: Any) -> Origin | None:
    """The user's innermost line on the stack, outside `layer`'s own methods."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_HERE):  # The observer.
        frame = frame.f_back
    while frame is not None and not frame.f_code.co_filename.startswith(_HERE):
        if is_users(frame.f_code.co_filename) and frame.f_locals.get("self") is not layer:
            return Origin(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
