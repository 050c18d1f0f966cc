"""Dtypes under NumPy's names, and what ONNX calls them."""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from tensorlift.errors import UnsupportedError


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, dtype, dtype))


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def is_signed(dtype: str) -> bool:
    """Whether `dtype` is an integer with a sign."""
    return dtype.startswith("int")


def width(dtype: str) -> int:
    """The number of bits."""
    return int(onnx_dtype(dtype).bitwidth)


def extremes(dtype: str) -> tuple[Any, Any]:
    """The values below and above which there is none."""
    if dtype == "bool":
        return False, True
    if is_float(dtype):
        return -np.inf, np.inf
    limits = ml_dtypes.iinfo(numpy_dtype(dtype))
    return int(limits.min), int(limits.max)


@functools.cache
def onnx_dtype(dtype: str) -> ir.DataType:
    """The element type for `dtype`, or a refusal."""
    if dtype.startswith("complex"):
        raise UnsupportedError(
            f"onnxruntime has no tensors of `{dtype}`",
            help="take and return the real and imaginary parts as separate arrays",
        )
    try:
        return ir.DataType.from_numpy(numpy_dtype(dtype))
    except (TypeError, ValueError):
        raise UnsupportedError(f"ONNX has no dtype `{dtype}`", help="use another dtype") from None


def type_string(dtype: str) -> str:
    """`dtype` as the schemas of ops spell it."""
    return f"tensor({onnx_dtype(dtype).name.lower()})"
