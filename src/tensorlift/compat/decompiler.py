"""JaxDecompiler's `decompiler` module, on top of `tensorlift.decompile`.

The convention is that tool's: the printed function is named `f`, takes the leaves of all arguments
by position, and returns its one result or a flat tuple.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tensorlift.api.functions import decompile
from tensorlift.frameworks import installed

__all__ = [
    "display_wrapped_jaxpr",
    "from_jaxpr_object_to_python",
    "jaxpr2python",
    "python_jaxpr_python",
]

_MODULE_NAME = "decompiled_module"


def python_jaxpr_python(
    f: Callable[..., Any],
    args: Sequence[Any],
    is_python_returned: bool = False,
    module_name: str = _MODULE_NAME,
    dir_path: str | os.PathLike[str] | None = None,
) -> Any:
    """The decompiled `f`, or with `is_python_returned` the pair of it and its code.

    With `dir_path`, the code is also saved there as `module_name`.
    """
    jaxpr = _jaxpr_of(f, args)
    return _decompiled(jaxpr, args, is_python_returned, module_name, dir_path)


def jaxpr2python(f: Callable[..., Any], *args: Any, is_python: bool = False) -> Any:
    """`python_jaxpr_python`, with the example arguments by position."""
    return python_jaxpr_python(f, args, is_python)


def from_jaxpr_object_to_python(
    jaxpr: Any,
    module_name: str = _MODULE_NAME,
    dir_path: str | os.PathLike[str] | None = None,
    is_python_returned: bool = False,
) -> Any:
    """`python_jaxpr_python` for the result of `jax.make_jaxpr`. It is checked on made-up values."""
    return _decompiled(jaxpr, (), is_python_returned, module_name, dir_path)


def display_wrapped_jaxpr(f: Callable[..., Any], args: Sequence[Any]) -> None:
    """Prints the jaxpr of `f` for these example arguments."""
    print(_jaxpr_of(f, args))


def _jaxpr_of(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    installed.require("jax")
    from tensorlift.frameworks.jax.tracing import jaxpr_of

    return jaxpr_of(function, tuple(args))


def _decompiled(
    jaxpr: Any,
    args: Sequence[Any],
    with_code: bool,
    module_name: str,
    folder: str | os.PathLike[str] | None,
) -> Any:
    result = decompile(jaxpr, *args, name="f")
    if folder is not None:
        result.save(Path(folder) / f"{module_name}.py")
    return (result.function, result.code) if with_code else result.function
