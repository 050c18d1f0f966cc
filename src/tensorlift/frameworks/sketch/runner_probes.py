"""As much of `ModelProbes` as it takes to lift a sketch and to hand its weights on."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from tensorlift.frameworks.running import CommonLayer, LayerObserver, WeightInfo
from tensorlift.frameworks.sketch import nn, runner


def describe(model: Any) -> dict[str, WeightInfo]:
    return dict.fromkeys(runner.weights(model), WeightInfo("vector", True, model))


def common_layers(model: Any) -> list[CommonLayer]:
    """A recurrent layer counts once for each direction."""
    found = []
    for path, layer in runner.layers(model).items():
        own = runner.weights(layer) if isinstance(layer, nn.Layer) else {}
        for _, keys in itertools.groupby(own, lambda key: key.endswith("_reverse")):
            names = tuple(f"{path}.{key}".lstrip(".") for key in keys)
            found.append(CommonLayer((path,), layer.kind, layer, names))
    return found


@contextmanager
def observing(model: Any, observer: LayerObserver) -> Iterator[None]:
    """A layer under a branch is not reported, since the real example may not reach it."""
    run = nn.Run()
    token = nn.current_run.set(run)
    try:
        yield
    finally:
        nn.current_run.reset(token)
    for layer in run.called.difference(*(runner.layers(x).values() for x in run.questions)):
        observer(layer, [], [])


def preserved(model: Any) -> AbstractContextManager[None]:
    return nullcontext()
