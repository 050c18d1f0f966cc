"""PyTorch's types and symbolic sizes in the pivot's terms."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.torch.tracing import internals
from tensorlift.graphs.algebra.arrays import Array, apply, as_array
from tensorlift.pivot import ops
from tensorlift.pivot.info import Origin, TensorType
from tensorlift.pivot.sizes import Size

KEEP_FIXED = "keep that axis fixed in `dynamic_shapes`"
# PyTorch takes a size of 0 or 1 for a constant, so a smaller example is traced at this size.
_LEAST_EXAMPLE = 2
_TRIED_SIZES = (2, 3, 4, 5, 7, 16, 33, 1000, 65536)
_ARITHMETIC = {"Add": operator.add, "Mul": operator.mul, "FloorDiv": operator.floordiv}
_OF_FLOATS = {"IntTrueDiv": ops.divide, "FloatTrueDiv": ops.divide, "FloatPow": ops.power}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def type_of(tensor: torch.Tensor) -> TensorType:
    if tensor.is_complex() or tensor.is_quantized or tensor.layout != torch.strided:
        raise UnsupportedError(
            "complex, quantized and sparse tensors have no translation from PyTorch",
            help="compute with dense tensors of real numbers",
        )
    return TensorType(tuple(tensor.shape), dtype_name(tensor.dtype))


class FreeSizes:
    """With a free size, the function runs on tensors that have symbolic shapes and no values."""

    def __init__(self, examples: Sequence[torch.Tensor], inputs: Sequence[Array]) -> None:
        self.examples, self.inputs = examples, inputs
        free = any(isinstance(size, Size) for array in inputs for size in array.shape)
        self.mode = internals.symbolic_mode() if free else None
        self.sizes: dict[Any, Size] = {}
        self.assumed: list[tuple[Any, Origin | None]] = []
        self.seen = 0

    @contextmanager
    def active(self) -> Iterator[list[torch.Tensor]]:
        """Gives the tensors to run the function on."""
        if self.mode is None:
            yield [*self.examples]
            return
        symbols: dict[Size, Any] = {}
        for example, array in zip(self.examples, self.inputs):
            for size, given in zip(array.shape, example.shape):
                if isinstance(size, Size) and size not in symbols:
                    shown = max(given, _LEAST_EXAMPLE)
                    symbols[size] = internals.new_size(self.mode, repr(size), shown)
                    self.sizes[internals.expression_of(symbols[size])] = size
        with self.mode:
            yield [
                torch.empty([symbols.get(size, size) for size in array.shape], dtype=example.dtype)
                for example, array in zip(self.examples, self.inputs)
            ]

    def type_of(self, tensor: torch.Tensor) -> TensorType:
        kind = type_of(tensor)
        return TensorType(tuple(map(self.plain, kind.shape)), kind.dtype) if self.mode else kind

    def plain(self, number: Any) -> Any:
        """A number that may be symbolic, as a size or, if it is not whole, as a scalar."""
        if not isinstance(number, torch.SymInt | torch.SymFloat):
            return number
        return self._evaluate(internals.expression_of(number))

    def _evaluate(self, expression: Any) -> Any:
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression in self.sizes:
            return self.sizes[expression]
        kind, parts = type(expression).__name__, [*map(self._evaluate, expression.args)]
        whole = all(isinstance(part, int | Size) for part in parts)
        if kind in _ARITHMETIC and whole:
            return functools.reduce(_ARITHMETIC[kind], parts)
        if kind in ("Mod", "PythonMod") and whole:
            return parts[0] - parts[0] // parts[1] * parts[1]
        if kind in ("Pow", "PowByNatural") and whole and isinstance(parts[1], int) and parts[1] > 0:
            return functools.reduce(operator.mul, [parts[0]] * parts[1])
        # A free size is at least 1, which is all that the strides of a tensor ask.
        if (
            kind == "Max"
            and len(parts) == 2
            and parts[0] in (0, 1)
            and parts[1] in self.sizes.values()
        ):
            return parts[1]
        floats = [as_array(part, "float32") for part in parts]
        if kind == "ToFloat":
            return floats[0]
        if kind == "OpaqueUnaryFn_sqrt":
            return apply(ops.sqrt, floats[0])
        if kind in ("Add", "Mul"):
            return functools.reduce(_ARITHMETIC[kind], floats)
        if kind in _OF_FLOATS:
            return apply(_OF_FLOATS[kind], *floats)
        raise UnsupportedError("this line depends on how large a free size is", help=KEEP_FIXED)

    def note_assumptions(self, origin: Origin | None, *, harmless: bool = False) -> None:
        """Charges to `origin` what has been assumed of the sizes since the last call."""
        if self.mode is not None:
            new = internals.assumptions(self.mode)[self.seen :]
            self.seen += len(new)
            fixing = [test for test in new if not harmless or test.is_Equality]
            self.assumed += [(test, origin) for test in fixing]

    def require_free(self) -> None:
        """Refuses a trace that holds only for some values of a free size."""
        self.note_assumptions(None)
        for test, origin in self.assumed:
            symbols = sorted(test.free_symbols, key=str)
            trials = itertools.product(_TRIED_SIZES, repeat=len(symbols))
            if not all(test.subs(dict(zip(symbols, values))) for values in trials):
                names = " and ".join(f"`{self.sizes[symbol]}`" for symbol in symbols)
                raise UnsupportedError(
                    f"this line holds only for some values of {names}",
                    help=f"write `x.shape[0]` for `len(x)`, or {KEEP_FIXED}",
                    origin=origin,
                )
