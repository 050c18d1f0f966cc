"""Arithmetic, comparisons, casts, special functions and bits."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.numpy.writing.table import dtype_name, helpers_in, np, special, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, module
from tensorlift.pivot.definitions import DEFINITIONS
from tensorlift.printing.eager.dtypes import is_float, is_integer, is_narrow_float, width_of
from tensorlift.printing.eager.rules import SHARED_RULES
from tensorlift.printing.lowering import Rule
from tensorlift.printing.operands import dtype_of, is_number, number_in, rank_of
from tensorlift.printing.operators import OPERATOR_RULES

arithmetic, special_helpers = helpers_in("arithmetic"), helpers_in("special")

IN_NUMPY = (
    *("sign", "floor", "ceil", "square", "sqrt", "cbrt", "nextafter"),
    *("exp", "exp2", "expm1", "log", "log1p", "logaddexp", "isnan", "isfinite"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
)
IN_SCIPY = (
    *("erf", "erfc", "erfinv", "gammaln", "gammainc", "gammaincc", "betainc", "zeta"),
    *("i0e", "i1e"),
)
IN_HELPERS = (
    *("truncated_divide", "population_count", "count_leading_zeros", "multiply_high"),
    "complex_number",
)

writes.table.update(OPERATOR_RULES | SHARED_RULES)
writes.table.update({DEFINITIONS[name]: getattr(np, name) for name in IN_NUMPY})
writes.table.update({DEFINITIONS[name]: getattr(arithmetic, name) for name in IN_HELPERS})
writes.table.update(
    {
        ops.absolute: np.abs,
        ops.conjugate: np.conj,
        ops.real: lambda x: x.real,
        ops.imag: lambda x: x.imag,
        ops.digamma: special_helpers.digamma,
        ops.gammainc_gradient: special_helpers.gammainc_gradient,
        ops.stop_gradient: lambda x: x,
        ops.shift_left: lambda x, count: x << count,
        ops.relu: lambda x: np.maximum(x, 0),
    }
)


def _with_typed_numbers(function: Code) -> Rule:
    """SciPy computes in double precision as soon as one operand is a Python number."""

    def write(*operands: Code) -> Code:
        scalar = dtype_name(dtype_of(*operands) or "float32")
        return function(*(scalar(x) if is_number(x) else x for x in operands))

    return write


writes.table.update(
    {DEFINITIONS[name]: _with_typed_numbers(getattr(special, name)) for name in IN_SCIPY}
)
writes.table[ops.polygamma] = _with_typed_numbers(special_helpers.polygamma)


@writes(ops.where)
def write_where(condition: Code, x: Code, y: Code) -> Code:
    # Here NumPy does not adapt a Python number to a dtype of ml_dtypes.
    if is_narrow_float(dtype_of(x, y)):
        scalar = dtype_name(dtype_of(x, y))
        x, y = (scalar(each) if is_number(each) else each for each in (x, y))
    return np.where(condition, x, y)


@writes(ops.maximum)
def write_maximum(x: Code, y: Code) -> Code:
    return (arithmetic.complex_maximum if "complex" in dtype_of(x, y) else np.maximum)(x, y)


@writes(ops.minimum)
def write_minimum(x: Code, y: Code) -> Code:
    return (arithmetic.complex_minimum if "complex" in dtype_of(x, y) else np.minimum)(x, y)


@writes(ops.sigmoid)
def write_sigmoid(x: Code) -> Any:
    return NotImplemented if "complex" in dtype_of(x) else special.expit(x)


@writes(ops.clip)
def write_clip(x: Code, low: Code, high: Code) -> Any:
    # `np.clip` has no loop for the dtypes of ml_dtypes, and would widen them.
    native = dtype_of(x, low, high) in ("float32", "float64") or is_integer(dtype_of(x, low, high))
    return np.clip(x, low, high) if native else NotImplemented


@writes(ops.cast)
def write_cast(x: Code, *, dtype: str) -> Code:
    source = dtype_of(x)
    if source == dtype and not is_number(x):
        return x
    if source.startswith("complex") and not dtype.startswith("complex"):
        x, source = x.real, "float32"
    elif rank_of(x) == 0 and (is_float(dtype) or is_number(x)):
        return dtype_name(dtype)(x)
    if is_float(source) and dtype.endswith(("int1", "int2", "int4")):
        limits = module("ml_dtypes").iinfo(dtype_name(dtype))
        x = np.clip(arithmetic.to_integer(x, np.int8), limits.min, limits.max)
    elif is_float(source) and is_integer(dtype):
        return arithmetic.to_integer(x, dtype_name(dtype))
    return x.astype(dtype_name(dtype))


@writes(ops.truncated_remainder)
def write_truncated_remainder(x: Code, y: Code) -> Code:
    divisor = number_in(y)
    if is_float(dtype_of(x, y)) or (isinstance(divisor, int) and divisor > 0):
        return np.fmod(x, y)
    return arithmetic.truncated_remainder(x, y)


@writes(ops.shift_right_logical)
def write_shift_right_logical(x: Code, count: Code) -> Code:
    unsigned = dtype_of(x, count).startswith("uint")
    return x >> count if unsigned else arithmetic.shift_right(x, count, "u")


@writes(ops.shift_right_arithmetic)
def write_shift_right_arithmetic(x: Code, count: Code) -> Code:
    signed = dtype_of(x, count).startswith("int")
    return x >> count if signed else arithmetic.shift_right(x, count, "i")


@writes(ops.bitcast)
def write_bitcast(x: Code, *, dtype: str) -> Code:
    source = dtype_of(x)
    if source and width_of(source) == width_of(dtype):
        return x.view(dtype_name(dtype))
    return arithmetic.bitcast(x, dtype_name(dtype))


@writes(ops.reduce_precision)
def write_reduce_precision(x: Code, *, exponent_bits: int, mantissa_bits: int) -> Code:
    return arithmetic.reduce_precision(x, exponent_bits=exponent_bits, mantissa_bits=mantissa_bits)


@writes(ops.round_nearest)
def write_round(x: Code, *, to_even: bool) -> Code:
    return np.rint(x) if to_even else arithmetic.round_half_away(x)


@writes(ops.power)
def write_power(x: Code, y: Code) -> Code:
    if is_integer(dtype_of(x)) and (number_in(y) or 0) > 127:  # It may not fit the dtype.
        return (x.astype(np.int64) ** y).astype(dtype_name(dtype_of(x)))
    # An integer array as the exponent would make the result a double.
    mixed = not is_number(y) and dtype_of(x) and dtype_of(y) not in ("", dtype_of(x))
    return x ** (ops.cast(y, dtype=dtype_of(x)) if mixed else y)
