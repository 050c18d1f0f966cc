"""How a translation ends: with an error of ours, or with a report fit for the user."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorlift.checking.failures import (
    is_users_fault,
    source_failure,
    summarize,
)
from tensorlift.checking.report import Check, Report, Verdict
from tensorlift.errors import Error, MismatchError, SourceError
from tensorlift.output.results import (
    FunctionResult,
    ModelResult,
    ScriptResult,
)

UNCHECKED = Check("outputs", Verdict.NOT_CHECKED, "verification was turned off")


@contextlib.contextmanager
def as_errors() -> Iterator[None]:
    """Makes whatever goes wrong inside the block a `tensorlift.Error`."""
    try:
        yield
    except Error:
        raise
    except RecursionError as error:
        raise SourceError(
            "the program nests too deeply to be translated",
            help="split its longest expression, or shorten its deepest chain of calls",
        ) from error
    except (Exception, SystemExit) as error:
        if is_users_fault(error):
            raise source_failure(error, "the source fails") from error
        raise Error(
            f"tensorlift failed with {summarize(error)}",
            help="check the example inputs; if they are right, this is a fault of tensorlift's, "
            "and `--verbose` prints the traceback to report",
        ) from error


def require_agreement(result: FunctionResult | ModelResult | ScriptResult) -> None:
    report = result.report
    if report.ok:
        return
    first = report.failures[0]
    place = report.first_difference and report.first_difference.source
    raise MismatchError(
        f"the translation of `{result.name}` disagrees with its source in its {first.name}: "
        f"{first.reason}" + (f"; it first differs at {place}" if place else ""),
        result=result,
        report=report,
        origin=place.origin if place else None,
        help="this is a fault of tensorlift's; `--no-verify` (`verify=False`) yields the code "
        "anyway, to correct by hand and to check with `tensorlift verify`",
    )


def name_saved_file(report: Report, private: Path) -> None:
    """The checks ran a private copy of the code, whose folder means nothing to the user."""

    def renamed(value: Any) -> Any:
        if type(value) is str:
            return value.replace(os.path.join(private, ""), "")
        if isinstance(value, list):
            return [renamed(item) for item in value]
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return dataclasses.replace(value, **{k: renamed(v) for k, v in vars(value).items()})
        return value

    report.checks, report.layers = renamed(report.checks), renamed(report.layers)
    report.first_difference = renamed(report.first_difference)
