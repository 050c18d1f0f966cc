"""Watches the calls and the making of layers, in the JAX libraries whose layers are objects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from tensorlift.frameworks.jax.runner_compiling import arrays_in, concrete, eagerly
from tensorlift.frameworks.lineage import Lineage
from tensorlift.frameworks.running import LayerObserver, replaced


@contextmanager
def observing_calls(
    layers: Iterable[Any], observer: LayerObserver, lineage: Lineage | None
) -> Iterator[None]:
    watched = {id(layer): layer for layer in layers if callable(layer)}

    def observed(kind: type) -> Callable[..., Any]:
        original = kind.__call__

        @functools.wraps(original)
        def call(self: Any, *args: Any, **keywords: Any) -> Any:
            output = original(self, *args, **keywords)
            inputs, outputs = arrays_in(args or keywords), arrays_in(output)
            # A layer's own class reports it, and no base that this hands the call on to.
            if id(self) in watched and type(self) is kind:
                seen = [[*map(np.asarray, concrete(arrays))] for arrays in (inputs, outputs)]
                if lineage and seen[1]:
                    lineage.layer(lineage.sources(inputs), outputs)
                observer(self, *seen)
            return output

        return call

    with ExitStack() as stack:
        stack.enter_context(eagerly())
        for kind in {type(layer) for layer in watched.values()}:
            stack.enter_context(replaced(kind, "__call__", observed(kind)))
        yield


@contextmanager
def observing_construction(base: type, observer: Callable[[Any], None]) -> Iterator[None]:
    """A module need not call its base's constructor, so its class's own call is watched."""
    maker: Any = type(base)
    original = maker.__call__

    def make(kind: type, /, *args: Any, **keywords: Any) -> Any:
        layer = original(kind, *args, **keywords)
        observer(layer)
        return layer

    with replaced(maker, "__call__", make):
        yield
