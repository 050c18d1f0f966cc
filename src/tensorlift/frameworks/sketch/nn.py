"""Tensors without values, and the containers and layers that pass them on."""

from __future__ import annotations

import functools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorlift.fallback.sketching.inference import result_type
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.info import TensorType


@dataclass
class Run:
    """What the calls of a model have met so far."""

    questions: Counter[Module] = field(default_factory=Counter)
    """How often each module has asked for the truth of a tensor."""
    called: set[Layer] = field(default_factory=set)


current_run: ContextVar[Run] = ContextVar("current_run")


class Tensor:
    def __init__(self, shape: Iterable[Any], dtype: str) -> None:
        self.shape, self.dtype = tuple(shape), dtype

    def __bool__(self) -> bool:
        return _answer(sys._getframe(1).f_locals["self"])

    def __int__(self) -> int:
        return 2

    def __getitem__(self, entries: Any) -> Any:
        return apply(ops.index, self, entries)


def either(condition: Any) -> bool:
    """Stands for `condition`, also where that is plain Python and the example would settle it."""
    return _answer(sys._getframe(1).f_locals["self"])


def _answer(asker: Module) -> bool:
    """Yes and no in turn, so that a few runs go through every branch."""
    questions = current_run.get().questions
    questions[asker] += 1
    return questions[asker] % 2 == 1


def apply(definition: Definition, /, *operands: Any, **attributes: Any) -> Any:
    def made(kind: Any) -> Any:
        is_one = isinstance(kind, TensorType)
        return Tensor(kind.shape, kind.dtype) if is_one else tuple(map(made, kind))

    return made(result_type(definition, operands, attributes))


def _operator(definition: Definition, step: int = 1) -> Any:
    return lambda *operands: apply(definition, *operands[::step])


for _method, _name in {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "mod": "remainder",
    "floordiv": "floor_divide", "pow": "power", "matmul": "matmul", "and": "bitwise_and",
    "or": "bitwise_or", "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal",
    "gt": "greater", "ge": "greater_equal", "neg": "negative", "invert": "invert",
}.items():  # fmt: skip
    setattr(Tensor, f"__{_method}__", _operator(getattr(ops, _name)))
    setattr(Tensor, f"__r{_method}__", _operator(getattr(ops, _name), -1))


class Variable(Tensor):
    """A stored tensor. Its value only passes through, on its way to the target."""

    def __init__(self, like: Any) -> None:
        super().__init__(like.shape, str(like.dtype))
        self.value: np.ndarray = np.broadcast_to(np.zeros((), self.dtype), self.shape)


class Parameter(Variable):
    def __init__(self, like: Any, *, trainable: bool = True) -> None:
        super().__init__(like)


class Buffer(Variable):
    pass


class Module:
    forward: Any

    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)

    def members(self) -> dict[str, Any]:
        return vars(self)


class ModuleList(Module):
    def __init__(self, items: Iterable[Module]) -> None:
        self._items = [*items]

    def __iter__(self) -> Iterator[Module]:
        return iter(self._items)

    def __getitem__(self, position: int) -> Module:
        return self._items[position]

    def members(self) -> dict[str, Any]:
        return {str(position): item for position, item in enumerate(self._items)}


class Sequential(ModuleList):
    def __init__(self, *items: Module) -> None:
        super().__init__(items)

    def forward(self, x: Tensor) -> Any:
        return functools.reduce(lambda value, layer: layer(value), self, x)


class Layer(Module):
    """It gets its weights when they are loaded, in the form that is common to all frameworks."""

    def __init__(self, definition: Definition, attributes: dict[str, Any]) -> None:
        self._definition, self._attributes = definition, attributes

    def forward(self, x: Any, *state: Tensor) -> Any:
        current_run.get().called.add(self)
        return apply(self._definition, x, **self._attributes)

    @property
    def kind(self) -> str:
        return self._definition.name


class Recurrent(Layer):
    """It takes the parts of a first state after its input."""
