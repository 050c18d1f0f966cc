"""Complex numbers inside a graph, as pairs of real tensors, and Fourier transforms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlift.frameworks.onnx.building import (
    Tensor,
    apply,
    as_tensor,
    build,
    cast,
    constant,
    node,
    promoted,
)
from tensorlift.frameworks.onnx.building.evaluating import decompose, interceptors
from tensorlift.frameworks.onnx.building.tensors import Operand
from tensorlift.frameworks.onnx.writing.indexing import along
from tensorlift.frameworks.onnx.writing.shapes import broadcast_together, positions
from tensorlift.pivot import ops
from tensorlift.pivot.definitions import DEFINITIONS, Definition
from tensorlift.printing.lowering import Rules

_PARTS = {"complex64": "float32", "complex128": "float64"}
# These act on each part alone. The numbers are the positions of the operands that hold values.
_LINEAR = {
    **dict.fromkeys(("reshape", "transpose", "expand_dims", "squeeze", "broadcast_to"), (0,)),
    **dict.fromkeys(("flip", "concatenate", "stack", "index", "dynamic_slice", "negative"), (0,)),
    **dict.fromkeys(("reduce_sum", "reduce_mean", "cumsum", "stop_gradient"), (0,)),
    **dict.fromkeys(("lookup", "take_along", "pick", "pick_along", "main_diagonal"), (0,)),
    **dict.fromkeys(("rotate", "triangle", "tile", "repeat_each", "swap_axes", "move_axis"), (0,)),
    **dict.fromkeys(("add", "subtract", "pad", "dynamic_update_slice"), (0, 1)),
    **{"where": (1, 2), "update": (0, 2)},
}
_BILINEAR = (ops.multiply, ops.matmul, ops.einsum)

_rules = Rules("onnx")


@dataclass(eq=False, repr=False)
class Complex(Operand):
    """Two tensors of one shape and dtype."""

    real: Tensor
    imag: Tensor

    def __post_init__(self) -> None:
        self.real, self.imag = broadcast_together(self.real, self.imag)

    @property
    def shape(self) -> Any:  # type: ignore[override]
        return self.real.shape

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return "complex128" if self.real.dtype == "float64" else "complex64"


def _is_complex(value: Any) -> bool:
    if type(value) in (tuple, list):
        return any(map(_is_complex, value))
    return isinstance(value, Complex | complex)


def _part(name: str, value: Any) -> Any:
    """The `"real"` or the `"imag"` part of a tensor, a number, or a list of them."""
    if type(value) in (tuple, list):
        return [_part(name, item) for item in value]
    return getattr(build, name)(value) if isinstance(value, Tensor) else getattr(value, name)


def _intercept(definition: Definition, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
    makes_one = definition in (ops.complex_number, ops.fourier) or attributes.get("dtype") in _PARTS
    if not makes_one and not _is_complex(operands):
        return NotImplemented
    if definition in _rules.table:
        return _rules.table[definition](*operands, **attributes)
    if definition.name in _LINEAR and attributes.get("combine", "set") in (
        "set",
        "add",
        "subtract",
    ):
        return Complex(
            *(_on_part(name, definition, operands, attributes) for name in ("real", "imag"))
        )
    if definition in _BILINEAR and len(operands) == 2:
        product = functools.partial(apply, definition, **attributes)
        (a, b), (c, d) = ((_part("real", x), _part("imag", x)) for x in operands)
        return Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))
    if definition in _STRUCTURAL:
        return NotImplemented
    return decompose(definition, operands, attributes, "for complex numbers")


_STRUCTURAL = {
    DEFINITIONS[n] for n in ("scan", "while_loop", "fori_loop", "unstack", "barrier", "shape_of")
}
interceptors.append(_intercept)


def _on_part(
    name: str, definition: Definition, operands: Sequence[Any], attributes: dict[str, Any]
) -> Any:
    parts = [
        _part(name, x) if at in _LINEAR[definition.name] else x for at, x in enumerate(operands)
    ]
    if attributes.get("fill_value") is not None:
        attributes = {**attributes, "fill_value": _part(name, attributes["fill_value"])}
    return apply(definition, *parts, **attributes)


def _on_parts(formula: Callable[..., Any]) -> Callable[..., Any]:
    """A rule from a formula that takes the real and the imaginary part of each operand."""
    return lambda *operands: formula(
        *(_part(name, x) for x in operands for name in ("real", "imag"))
    )


@_rules(ops.cast)
def _cast(x: Any, *, dtype: str) -> Any:
    if dtype in _PARTS:
        return Complex(*(as_tensor(_part(name, x), _PARTS[dtype]) for name in ("real", "imag")))
    return x != 0 if dtype == "bool" else build.cast(x.real, dtype=dtype)


@_rules(ops.constant_array)
def _constant_array(data: Any, *, shape: Any, dtype: str) -> Complex:
    array = np.array(data, dtype).reshape(shape)
    return Complex(constant(array.real.copy()), constant(array.imag.copy()))


@_rules(ops.absolute)
def _absolute(z: Complex) -> Tensor:
    a, b = cast(z.real, "float64"), cast(z.imag, "float64")  # The squares must not overflow.
    return cast(build.sqrt(a * a + b * b), z.real.dtype)


def _divide(a: Any, b: Any, c: Any, d: Any) -> Complex:
    dtype = next(x.dtype for x in (a, c) if isinstance(x, Tensor))
    a, b, c, d = (as_tensor(x, "float64") for x in (a, b, c, d))
    size = c * c + d * d
    return Complex(cast((a * c + b * d) / size, dtype), cast((b * c - a * d) / size, dtype))


def _polar(size: Tensor, angle: Tensor) -> Complex:
    return Complex(size * build.cos(angle), build.where(angle == 0, 0, size * build.sin(angle)))


@_rules(ops.power)
def _power(z: Any, exponent: Any) -> Any:
    if isinstance(exponent, int) and exponent:
        whole = functools.reduce(build.multiply, [z] * abs(exponent))
        return whole if exponent > 0 else 1 / whole
    z = _cast(z, dtype=(z if isinstance(z, Complex) else exponent).dtype)
    at_zero = build.cast(build.equal(exponent, 0), dtype=z.dtype)
    return build.where(z == 0, at_zero, build.exp(exponent * build.log(z)))


@_rules(ops.fourier)
def _fourier(x: Any, *, kind: str, lengths: Any) -> Any:
    z = _cast(x, dtype="complex128")  # onnxruntime loses digits where a length is no power of two.
    axes, last = range(z.ndim - len(lengths), z.ndim), lengths[-1]
    is_double = x.dtype in ("float64", "complex128")
    if kind == "irfft":
        z = _transformed(z, axes[:-1], inverse=True)
        steps = positions(last)
        z = along(z, -1, build.minimum(steps, last - steps))
        z = Complex(z.real, build.where(2 * steps > last, -z.imag, z.imag))
        return cast(
            _transformed(z, axes[-1:], inverse=True).real, "float64" if is_double else "float32"
        )
    z = _transformed(z, axes, inverse=kind == "ifft")
    z = z[..., : last // 2 + 1] if kind == "rfft" else z
    return _cast(z, dtype="complex128" if is_double else "complex64")


def _transformed(z: Complex, axes: Sequence[int], *, inverse: bool) -> Complex:
    if not axes or 0 in z.shape:
        return z
    pairs = build.stack([z.real, z.imag], axis=-1)[None]  # `DFT` wants a batch axis.
    for axis in axes:
        pairs = node(
            "DFT", pairs, None, as_tensor(axis + 1), inverse=int(inverse), shape=pairs.shape
        )
    return Complex(pairs[0][..., 0], pairs[0][..., 1])


_rules.table.update(
    {
        ops.complex_number: lambda real, imag: Complex(*promoted(real, imag)),
        ops.full: lambda value, *, shape, dtype: build.broadcast_to(
            _cast(value, dtype=dtype), shape=shape
        ),
        ops.real: lambda z: z.real,
        ops.imag: lambda z: z.imag,
        ops.conjugate: lambda z: Complex(z.real, -z.imag),
        ops.square: lambda z: z * z,
        ops.divide: _on_parts(_divide),
        ops.equal: _on_parts(lambda a, b, c, d: build.equal(a, c) & build.equal(b, d)),
        ops.not_equal: lambda x, y: ~build.equal(x, y),
        ops.isnan: lambda z: build.isnan(z.real) | build.isnan(z.imag),
        ops.isfinite: lambda z: build.isfinite(z.real) & build.isfinite(z.imag),
        ops.exp: lambda z: _polar(build.exp(z.real), z.imag),
        ops.log: lambda z: Complex(build.log(abs(z)), build.arctan2(z.imag, z.real)),
        ops.sqrt: lambda z: _polar(build.sqrt(abs(z)), build.arctan2(z.imag, z.real) / 2),
        ops.sin: _on_parts(
            lambda a, b: Complex(build.sin(a) * build.cosh(b), build.cos(a) * build.sinh(b))
        ),
        ops.cos: _on_parts(
            lambda a, b: Complex(build.cos(a) * build.cosh(b), -build.sin(a) * build.sinh(b))
        ),
    }
)
