"""The symbolic values on which programs run while their graph is built."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import onnx_ir as ir

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import Definition
from tensorlift.pivot.sizes import Shape


def _apply(definition: Definition, *operands: Any) -> Any:
    from tensorlift.frameworks.onnx.building.evaluating import apply

    return apply(definition, *operands)


def _unary(definition: Definition) -> Callable[[Any], Any]:
    return lambda self: _apply(definition, self)


def _binary(definition: Definition) -> Callable[[Any, Any], Any]:
    return lambda self, other: _apply(definition, self, other)


def _reflected(definition: Definition) -> Callable[[Any, Any], Any]:
    return lambda self, other: _apply(definition, other, self)


class Operand:
    """Something with a dtype and a shape, whose operators apply the pivot's ops."""

    __array_ufunc__ = None  # Makes NumPy's arrays defer to the reflected operators.
    dtype: str
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{[*self.shape]}"

    def __bool__(self) -> NoReturn:
        raise UnsupportedError(
            "Python needs the value of a tensor here, which an ONNX graph has only when it runs",
            help="compute with tensors throughout, and choose between values with `where`",
        )

    __index__ = __int__ = __float__ = __bool__

    def __iter__(self) -> Iterator[Any]:
        if not self.shape or not isinstance(self.shape[0], int):
            raise UnsupportedError(
                f"the rows of a tensor of shape {self.shape} cannot be counted before it runs",
                help="work on the whole tensor, or loop over an axis of a fixed size",
            )
        return (self[row] for row in range(self.shape[0]))

    __hash__ = object.__hash__
    __getitem__ = _binary(ops.index)
    __add__, __radd__ = _binary(ops.add), _reflected(ops.add)
    __sub__, __rsub__ = _binary(ops.subtract), _reflected(ops.subtract)
    __mul__, __rmul__ = _binary(ops.multiply), _reflected(ops.multiply)
    __truediv__, __rtruediv__ = _binary(ops.divide), _reflected(ops.divide)
    __floordiv__, __rfloordiv__ = _binary(ops.floor_divide), _reflected(ops.floor_divide)
    __mod__, __rmod__ = _binary(ops.remainder), _reflected(ops.remainder)
    __pow__, __rpow__ = _binary(ops.power), _reflected(ops.power)
    __matmul__, __rmatmul__ = _binary(ops.matmul), _reflected(ops.matmul)
    __and__, __rand__ = _binary(ops.bitwise_and), _reflected(ops.bitwise_and)
    __or__, __ror__ = _binary(ops.bitwise_or), _reflected(ops.bitwise_or)
    __xor__, __rxor__ = _binary(ops.bitwise_xor), _reflected(ops.bitwise_xor)
    __lt__, __le__ = _binary(ops.less), _binary(ops.less_equal)
    __gt__, __ge__ = _binary(ops.greater), _binary(ops.greater_equal)
    __eq__, __ne__ = _binary(ops.equal), _binary(ops.not_equal)
    __neg__, __invert__, __abs__ = _unary(ops.negative), _unary(ops.invert), _unary(ops.absolute)


class Tensor(Operand):
    """A value of the graph. Each size is an integer, or a `Size` that is computed when it runs."""

    def __init__(
        self, value: ir.Value, shape: Shape, dtype: str, known: np.ndarray | None = None
    ) -> None:
        self.value = value
        self.shape = shape
        self.dtype = dtype
        self.known = known
        """The elements of a constant. A weight has none here, so that nothing folds it away."""

    @property
    def number(self) -> Any:
        """The Python number that a constant scalar holds, or else `None`."""
        return self.known.item() if self.known is not None and not self.shape else None
