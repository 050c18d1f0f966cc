"""Names the values and nodes of a graph after the variables of the program that made it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

LONGEST_LITERAL = 8
"""A constant of up to this many elements is named after them."""


class Names:
    """What each value is to be called. Names are made unique only when dead nodes have gone."""

    def __init__(self) -> None:
        self.prefix = ""
        self.prefixes: dict[ir.Value, str] = {}
        """The scope in which each value was made."""
        self.variables: dict[ir.Value, str] = {}
        """The first variable that held each value."""
        self.purposes: dict[ir.Value, str] = {}
        """For a value within an expression, the variable that the expression is assigned to."""
        self.literals: dict[ir.Value, str] = {}
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def start_afresh(self) -> None:
        """Frees every name, for a function, which has a namespace of its own."""
        self._taken.clear()
        self._counts.clear()

    def claim(self, wanted: str) -> str:
        """`wanted`, with a number if it is taken."""
        name = wanted
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted] + 1}"
        self._taken.add(name)
        return name

    def settle(self, values: Iterable[ir.Value]) -> None:
        """Gives each of `values` that has no name yet its own."""
        for value in values:
            if value.name is None:
                value.name = self.claim(self.wanted(value))

    def wanted(self, value: ir.Value) -> str:
        if value in self.literals:
            return self.literals[value]
        name, producer = self.variables.get(value), value.producer()
        if name is None:
            kind = "constant" if value.const_value is not None else "value"
            kind = _snake_case(producer.op_type) if producer else kind
            name = f"{self.purposes[value]}_{kind}" if value in self.purposes else kind
        prefix = self.prefixes.get(value)
        return f"{prefix}/{name}" if prefix else name


def literal_name(array: np.ndarray) -> str:
    """A name that shows a small constant where it is used, such as `0.5` or `[2,3]`."""

    def spelled(entry: np.ndarray) -> str:
        return f"[{','.join(map(spelled, entry))}]" if entry.ndim else str(entry)

    plain = array.dtype.name in ("float32", "int64", "bool")
    return spelled(array) if plain else f"{array.dtype.name}({spelled(array)})"


def _snake_case(op_type: str) -> str:
    joined = op_type.replace("MatMul", "Matmul").replace("NaN", "Nan")
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", joined).lower()
