"""The errors that tensorlift raises. One about the user's code names its line and a way on."""

from __future__ import annotations

import linecache
import re
from collections.abc import Sequence
from typing import Any

from tensorlift.pivot.info import Origin
from tensorlift.pivot.notes import current_origin


class Error(Exception):
    """The base of every error. `origin` defaults to the line that is being translated."""

    label = ""

    def __init__(self, cause: str, *, help: str | None = None, origin: Origin | None = None):
        super().__init__(cause)
        self.cause = cause
        self.help = help
        self.origin = origin or current_origin()
        # Read now: the file may have changed or gone by the time that the error is shown.
        self._excerpt = _excerpt(self.origin) if self.origin else []

    def __str__(self) -> str:
        advice = [f"help: {self.help}"] if self.help else []
        kind = f"[{self.label}]" if self.label else ""
        return "\n".join([f"error{kind}: {self.cause}", *self._excerpt, *advice])


class UnsupportedError(Error):
    """Valid input that has no faithful translation."""

    label = "unsupported"


class SourceError(Error):
    """The user's code or data could not be loaded or run."""

    label = "source"

    def __init__(self, cause: str, **details: Any):
        super().__init__(one_line(cause), **details)


class UsageError(Error):
    """An argument of tensorlift itself is wrong."""

    label = "usage"


class MissingFrameworkError(Error):
    """A framework that the job needs is not installed."""

    label = "missing-framework"


class MismatchError(Error):
    """A translation disagrees with its source. Carries the `result` and its `report`."""

    label = "mismatch"

    def __init__(self, cause: str, *, result: Any, report: Any, **details: Any):
        super().__init__(cause, **details)
        self.result = result
        self.report = report


def one_line(message: str) -> str:
    """A framework's message without its colors, its line breaks and Keras's list of arguments."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", message).split("Arguments received by")[0]
    return re.sub(r"\s*\n\s*", " ", text).strip()


def _excerpt(origin: Origin) -> list[str]:
    lines = [f"  --> {origin}"]
    text = linecache.getline(origin.file, origin.line).rstrip()
    if not text:
        return lines
    lines.append(f"{origin.line} | {text.expandtabs(1)}")
    if origin.column is not None:
        # The parser counts columns in UTF-8 bytes.
        stop = origin.end_column if origin.end_line == origin.line else None
        before = text.encode()[: origin.column].decode(errors="ignore")
        marked = text.encode()[origin.column : stop].decode(errors="ignore")
        lines.append(f"{' ' * len(str(origin.line))} | {' ' * len(before)}{'^' * len(marked)}")
    return lines


def some(names: Sequence[str], most: int = 4) -> str:
    """The first few of `names` for a message, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
