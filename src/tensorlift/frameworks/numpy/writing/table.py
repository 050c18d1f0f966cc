"""The rules that spell pivot ops in NumPy, and the printed names that they share."""

from __future__ import annotations

from pathlib import Path

from tensorlift.pivot.code import Code, Helpers, builtin, member, module
from tensorlift.printing.eager.dtypes import STANDARD_DTYPES
from tensorlift.printing.lowering import Rules

writes = Rules("numpy")

np = module("numpy", alias="np")
special = member("scipy", "special")


def helpers_in(name: str) -> Helpers:
    """The definitions of one file of the folder `helpers`."""
    return Helpers(Path(__file__).parents[1] / "helpers" / f"{name}.py")


def dtype_name(dtype: str) -> Code:
    """How the output names a dtype."""
    if dtype == "float0":  # The tangent of an integer, which holds nothing.
        return np.dtype([("float0", "V0")])
    if dtype == "bool":
        return builtin("bool")
    return getattr(np if dtype in STANDARD_DTYPES else module("ml_dtypes"), dtype)
