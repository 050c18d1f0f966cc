"""As much of a `ModelRunner` as it takes to lift a sketch and to hand its weights on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlift.frameworks.sketch import nn

# Each level of nested branches doubles the number of runs that reach all of them.
_MOST_RUNS = 64


def is_model(value: Any) -> bool:
    return isinstance(value, nn.Module)


def call(model: Any, inputs: Sequence[np.ndarray], *, training: bool = False) -> Any:
    tensors, run = [nn.Tensor(x.shape, x.dtype.name) for x in inputs], nn.current_run.get(nn.Run())
    token = nn.current_run.set(run)
    try:
        output = model(*tensors)
        for _ in range(_MOST_RUNS):
            if min(run.questions.values(), default=2) < 2:
                with contextlib.suppress(IndexError):  # A loop that ends at once stacks nothing.
                    model(*tensors)
    finally:
        nn.current_run.reset(token)
    return output


def as_received(model: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return list(inputs)


def weights(model: Any) -> dict[str, Any]:
    return {name: member for name, member in _parts(model) if isinstance(member, nn.Variable)}


def layers(model: Any) -> dict[str, Any]:
    return {name: member for name, member in _parts(model) if is_model(member)}


def read(weight: nn.Variable) -> np.ndarray:
    return weight.value


def load(model: Any, weights: Mapping[str, np.ndarray]) -> None:
    modules = layers(model)
    for name, value in weights.items():
        path, _, attribute = name.rpartition(".")
        vars(modules[path]).setdefault(attribute, nn.Variable(value)).value = value


def _parts(member: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    yield name, member
    for key, inner in member.members().items() if is_model(member) else ():
        yield from _parts(inner, f"{name}.{key}".lstrip("."))
