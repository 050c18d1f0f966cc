"""Checks a function that was ported by hand, of which not even the framework is known."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorlift import trees
from tensorlift.checking import lines
from tensorlift.checking.comparing import is_finite, is_real
from tensorlift.checking.failures import is_users, silence
from tensorlift.checking.functions import FunctionPair, check_functions
from tensorlift.checking.report import Check, Report
from tensorlift.checking.samples import LARGE
from tensorlift.frameworks import installed


def check_function_port(pair: FunctionPair, report: Report, *, float64: bool) -> None:
    """Adds every verdict to `report`."""
    report.checks = check_functions(pair, float64=float64)
    if report.ok and (large := _enlarged(pair)):
        pair, check = large, check_functions(large)[0]
        reason = f"{check.reason}; arguments {LARGE} times as large"
        report.checks.append(
            Check("outputs, large values", check.verdict, reason, check.difference)
        )
        report.first_difference = lines.between_functions(pair, check)
    else:
        report.first_difference = lines.between_functions(pair, report.checks[0])


def framework_of_function(
    function: Callable[..., Any], args: Sequence[Any], static: Sequence[int]
) -> str:
    """The framework that a function refers to, or else the first with whose arrays it runs."""
    found = [function, *referents(function, set())]
    if named := next(filter(None, map(installed.framework_of_value, found)), None):
        return named
    given = next(filter(None, map(installed.framework_of_value, trees.leaves(args))), "numpy")
    if any(value is np or isinstance(value, np.ufunc) for value in found):
        return "numpy"
    for framework in dict.fromkeys(
        [given, *filter(sys.modules.get, installed.FUNCTION_FRAMEWORKS)]
    ):
        with contextlib.suppress(Exception), silence():
            function(*lines.arguments_for(framework, given, args, static))
            return framework
    return given


def _enlarged(pair: FunctionPair) -> FunctionPair | None:
    """The pair at arguments that reach a clamp or an overflow, if the original takes them."""
    runner = installed.function_runner(pair.source)
    arrays = [arg for index, arg in enumerate(pair.args) if index not in pair.static]
    values = trees.leaves(runner.plain(arrays))
    if not any(map(is_real, values)):
        return None
    large = [np.asarray(value * LARGE) if is_real(value) else value for value in values]
    rest = iter(runner.with_values(arrays, large))
    args = [arg if index in pair.static else next(rest) for index, arg in enumerate(pair.args)]
    with contextlib.suppress(Exception), silence():
        if all(map(is_finite, trees.leaves(runner.plain(pair.original(*args))))):
            return dataclasses.replace(pair, args=args)
    return None


def referents(function: Any, seen: set[int]) -> Iterator[Any]:
    """What a function wraps, closes over or names, and likewise for the user's functions there."""
    if id(function) in seen:
        return
    seen.add(id(function))
    if isinstance(function, functools.partial):
        direct = [function.func, *function.args, *function.keywords.values()]
    elif inspect.ismethod(function):
        direct = [function.__self__, function.__func__]
    elif inspect.isfunction(function):
        cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
        known = function.__globals__
        direct = [*cells, *(known[name] for name in _names(function.__code__) if name in known)]
    else:
        direct = [
            getattr(function, "__wrapped__", None),
            *getattr(function, "__dict__", {}).values(),
        ]
    yield from direct
    for value in direct:
        if inspect.isfunction(value) and is_users(value.__code__.co_filename):
            yield from referents(value, seen)


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()


def _names(code: types.CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for nested in inner for name in _names(nested))]
