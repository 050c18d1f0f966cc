"""Python numbers that are known only when the graph runs: free sizes, and what is made of them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.onnx.building import Tensor, as_size, as_tensor, build
from tensorlift.frameworks.onnx.building.dtypes import is_float
from tensorlift.frameworks.onnx.building.operands import is_natural
from tensorlift.frameworks.onnx.models.constants import constant_value
from tensorlift.pivot.notes import current_origin
from tensorlift.pivot.sizes import Dimension, Size, Symbol, symbols_in


class SizeNeeded(BaseException):
    """The graph can be built only once these sizes are fixed. No `except Exception` may hide it."""

    def __init__(self, symbols: frozenset[Symbol]) -> None:
        super().__init__("this needs a fixed size")
        self.symbols = symbols
        self.origin = current_origin()


def fixed_size(size: Dimension) -> int:
    """`size` where ONNX takes only a constant."""
    if isinstance(size, Size):
        raise SizeNeeded(frozenset(symbols_in(size)))
    return size


def _arithmetic(name: str, reflected: bool = False) -> Callable[[Scalar, Any], Any]:
    def compute(self: Scalar, other: Any) -> Any:
        if isinstance(other, Tensor):
            return getattr(build, name)(*beside((other, self) if reflected else (self, other)))
        if not is_number(other):
            self.refuse()
        return _compute(name, *((other, self) if reflected else (self, other)))

    return compute


def _comparison(name: str, test: Callable[[Any, Any], bool]) -> Callable[[Scalar, Any], Any]:
    def compare(self: Scalar, other: Any) -> Any:
        if isinstance(other, Tensor):
            return getattr(build, name)(*beside((self, other)))
        if not is_number(other):
            return NotImplemented
        left, right = self.value, plain(other)
        if isinstance(left, Size) and isinstance(right, int | Size):
            gap = left - right
            if isinstance(gap, int):
                return test(gap, 0)
            for sign in (1, -1):
                # No size is negative, which settles a test such as `size == -1`.
                if is_natural(sign * gap - 1):
                    return test(sign, 0)
                if is_natural(sign * gap) and test(0, 0) == test(sign, 0):
                    return test(0, 0)
        return _by_op(name, self, other)

    return compare


class Scalar:
    """Stands in for an `int`, a `float` or a `bool`. Where Python needs the value, it raises."""

    __array_ufunc__ = None

    def __init__(
        self, value: Size | Tensor, symbols: frozenset[Symbol] = frozenset(), natural: bool = False
    ) -> None:
        self.value = value
        self.symbols = symbols or frozenset(symbols_in(value) if isinstance(value, Size) else ())
        """The free sizes from which it follows."""
        self.natural = natural or (isinstance(value, Size) and is_natural(value))
        """Whether it is known not to be negative."""

    @property
    def dtype(self) -> str:
        return self.value.dtype if isinstance(self.value, Tensor) else "int64"

    def refuse(self, *_arguments: Any) -> NoReturn:
        if self.symbols:
            raise SizeNeeded(self.symbols)
        raise UnsupportedError(
            "Python needs this number, which an ONNX graph has only when it runs",
            help="compute with tensors throughout, and choose between values with `where`",
        )

    __bool__ = __index__ = __int__ = __float__ = __hash__ = __round__ = refuse

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", True)
    __truediv__, __rtruediv__ = _arithmetic("divide"), _arithmetic("divide", True)
    __floordiv__, __rfloordiv__ = _arithmetic("floor_divide"), _arithmetic("floor_divide", True)
    __mod__, __rmod__ = _arithmetic("remainder"), _arithmetic("remainder", True)
    __pow__, __rpow__ = _arithmetic("power"), _arithmetic("power", True)
    __lt__, __le__ = _comparison("less", operator.lt), _comparison("less_equal", operator.le)
    __gt__, __ge__ = _comparison("greater", operator.gt), _comparison("greater_equal", operator.ge)
    __eq__, __ne__ = _comparison("equal", operator.eq), _comparison("not_equal", operator.ne)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self.natural else _by_op("absolute", self, natural=True)

    def __floor__(self) -> Any:
        return _rounded("floor", self)

    def __ceil__(self) -> Any:
        return _rounded("ceil", self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other


class Sizes(tuple[Any, ...]):
    """A shape. It is compared as a whole, as the truth of each entry's comparison may be open."""

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return Sizes(found) if isinstance(key, slice) else found

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, tuple) or len(other) != len(self):
            return False
        start: bool | Scalar = True
        return functools.reduce(both, map(operator.eq, self, other), start)

    def __ne__(self, other: object) -> Any:
        return opposite(self == other)

    __hash__ = tuple.__hash__


@dataclass(frozen=True)
class Rounds:
    """A sequence of a free length, over which a `for` statement can loop inside the graph."""

    count: Size
    item: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(len(self)))

    def __len__(self) -> int:
        return fixed_size(self.count)

    def __getitem__(self, position: Any) -> Any:
        return self.item(range(len(self))[position])


def is_number(value: Any) -> bool:
    return isinstance(value, Scalar | int | float | np.number | np.bool_)


def wrapped(value: Any) -> Any:
    """`value` for the model's own code, with a `Scalar` for each free size."""
    if type(value) in (tuple, list):
        return type(value)(map(wrapped, value))
    return Scalar(value) if isinstance(value, Size) else value


def plain(value: Any) -> Any:
    """`value` for a rule, without `Scalar`s."""
    if isinstance(value, Scalar):
        return value.value
    if isinstance(value, np.integer):
        return int(value)
    if isinstance(value, slice):
        return slice(*plain((value.start, value.stop, value.step)))
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return value


def beside(operands: tuple[Any, ...]) -> list[Any]:
    """The `plain` operands of an op. As in Python, a float takes the dtype of the tensors."""
    floats = (x.dtype for x in operands if isinstance(x, Tensor) and is_float(x.dtype))
    dtype = next(floats, "float32")
    return [
        as_tensor(x.value, dtype) if isinstance(x, Scalar) and is_float(x.dtype) else plain(x)
        for x in operands
    ]


def number_of(x: Tensor) -> Any:
    """The one element of `x`, as the number that `item()` would give."""
    if (value := constant_value(x)) is not None:
        return value.item()
    dtype = "float64" if is_float(x.dtype) else x.dtype if x.dtype == "bool" else "int64"
    return Scalar(as_tensor(build.reshape(x, shape=()), dtype))


def truth(value: Any) -> bool | Scalar:
    if isinstance(value, Tensor):
        value = number_of(value)
    if not isinstance(value, Scalar):
        return bool(value)
    flag: bool | Scalar = value if value.dtype == "bool" else value != 0
    return flag


def both(first: bool | Scalar, second: bool | Scalar) -> bool | Scalar:
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        return Scalar(first.value & second.value, first.symbols | second.symbols)  # type: ignore[operator]
    flag, known = (first, second) if isinstance(first, Scalar) else (second, first)
    return flag if known else False


def opposite(value: Any) -> bool | Scalar:
    flag = truth(value)
    return Scalar(build.invert(flag.value), flag.symbols) if isinstance(flag, Scalar) else not flag


def as_scalar(value: Tensor, sources: tuple[Any, ...], natural: bool) -> Scalar:
    """The result of a computation on `sources`. A count becomes a size like any other."""
    symbols = frozenset().union(*(x.symbols for x in sources if isinstance(x, Scalar)))
    if natural and value.dtype == "int64" and value.known is None:
        return Scalar(cast(Size, as_size(value)), symbols)
    return Scalar(value, symbols, natural)


def is_natural_number(value: Any) -> bool:
    return bool(value.natural if isinstance(value, Scalar) else value >= 0)


def number_tensor(value: Any, dtype: str | None = None) -> Tensor:
    """A number as a tensor that holds it as exactly as Python does."""
    return as_tensor(plain(value), dtype or _dtype_of(value))


def _dtype_of(value: Any) -> str:
    if isinstance(value, Scalar):
        return value.dtype
    return {"b": "bool", "f": "float64"}.get(np.asarray(value).dtype.kind, "int64")


def _compute(name: str, left: Any, right: Any) -> Any:
    first, second = plain(left), plain(right)
    if isinstance(first, int | Size) and isinstance(second, int | Size):
        exact: Any = None
        if name in ("add", "subtract", "multiply"):
            exact = getattr(operator, name[:3])(first, second)
        elif name in ("floor_divide", "remainder"):
            quotient = first // second
            exact = quotient if name == "floor_divide" else first - quotient * second
        elif name == "power" and isinstance(second, int) and second >= 0:
            exact = math.prod([first] * second)
        if exact is not None:
            return wrapped(exact)
    natural = name != "subtract" and is_natural_number(left) and is_natural_number(right)
    dtype = "float64" if name in ("divide", "power") else None
    return _by_op(name, left, right, natural=natural, dtype=dtype)


def _by_op(name: str, *numbers: Any, natural: bool = False, dtype: str | None = None) -> Scalar:
    dtype = dtype or ("float64" if "float64" in map(_dtype_of, numbers) else "int64")
    result = getattr(build, name)(*(number_tensor(x, dtype) for x in numbers))
    return as_scalar(result, numbers, natural)


def _rounded(name: str | None, value: Scalar) -> Scalar:
    """An `int`, by the op `name` or else towards zero."""
    if value.dtype == "int64":
        return value
    whole = value.value if name is None else getattr(build, name)(value.value)
    return as_scalar(as_tensor(whole, "int64"), (value,), value.natural)


def _extreme(name: str, natural: Callable[[Any], bool], *numbers: Any) -> Any:
    def pick(first: Any, second: Any) -> Any:
        if isinstance(smaller := first <= second, bool):
            return first if smaller == (name == "minimum") else second
        return _by_op(name, first, second, natural=natural(map(is_natural_number, (first, second))))

    return functools.reduce(pick, numbers)


def _as_float(value: Scalar) -> Scalar:
    return Scalar(as_tensor(value.value, "float64"), value.symbols, value.natural)


def _range(*bounds: Any) -> Any:
    start, stop, step = (0, *bounds, 1)[-3:] if len(bounds) < 3 else bounds
    step = operator.index(step)
    span = stop - start if step > 0 else start - stop
    count = _extreme("maximum", any, (span + abs(step) - 1) // abs(step), 0)
    if not isinstance(count, Scalar):
        return [start + step * position for position in range(count)]
    assert isinstance(count.value, Size)
    return Rounds(count.value, lambda position: start + step * position)


def _is_instance(value: Scalar, kinds: Any) -> bool:
    return isinstance({"bool": True, "float64": 1.0}.get(value.dtype, 1), kinds)


def _root(value: Scalar) -> Scalar:
    return _by_op("sqrt", value, natural=True, dtype="float64")


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    int: functools.partial(_rounded, None),
    float: _as_float,
    bool: truth,
    round: functools.partial(_rounded, "round_even"),
    min: functools.partial(_extreme, "minimum", all),
    max: functools.partial(_extreme, "maximum", any),
    range: _range,
    isinstance: _is_instance,
    math.pow: operator.pow,
    math.sqrt: _root,
    np.sqrt: _root,
    math.log: functools.partial(_by_op, "log", dtype="float64"),
}
"""What stands in for a function of Python's when an argument is a `Scalar`."""
