"""Turns a framework's exception into one line, or into an error at the user's own line."""

from __future__ import annotations

import contextlib
import io
import os
import site
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tensorlift.errors import Error, SourceError, one_line
from tensorlift.pivot.info import Origin

_OURS = os.path.join(Path(__file__).parents[1], "")
_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (
        _OURS,
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
)
_DEMOS = str(Path(__file__).parents[1] / "demos")


def is_users(file: str) -> bool:
    """Whether `file` is neither tensorlift's, Python's nor an installed library's."""
    return file.startswith(_DEMOS) or not file.startswith(
        (*_LIBRARIES, "<frozen", "<string>", "<eval_with_key>", "<generated_")
    )


def summarize(error: BaseException) -> str:
    """The exception's type and message on one line, and the user's line behind it."""
    origin = origin_of(error)
    return _message(error) + (f" ({origin})" if origin else "")


def origin_of(error: BaseException) -> Origin | None:
    """The innermost line of the user's in the traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if is_users(frame.filename) and frame.lineno]
    if not users:
        return None
    frame = users[-1]
    return Origin(frame.filename, frame.lineno or 1, frame.colno, frame.end_lineno, frame.end_colno)


def is_users_fault(error: BaseException) -> bool:
    """Whether the user's code, rather than tensorlift's, was the last to run before it."""
    files = (frame.filename for frame in reversed(traceback.extract_tb(error.__traceback__)))
    return is_users(next((f for f in files if is_users(f) or f.startswith(_OURS)), _OURS))


def is_refusal(error: BaseException) -> bool:
    """Whether the code stopped itself with a `raise` or an `assert` of its own."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame.line or "" for frame in frames if is_users(frame.filename)]
    return bool(own) and own[-1].startswith(("raise ", "assert "))


def source_failure(error: BaseException, what: str, help: str | None = None) -> Error:
    """The error to raise when the user's own code raised `error`."""
    if isinstance(error, Error):
        return error
    return SourceError(
        f"{what}: {_message(error)}",
        help=help or "check the shapes and dtypes of the example inputs",
        origin=origin_of(error),
    )


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """The user's own prints and overflow warnings would appear once for every run."""
    with (
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        yield


def _message(error: BaseException) -> str:
    text = one_line(str(error))
    text = text if len(text) <= 300 else text[:297] + "..."
    return f"{type(error).__name__}: {text}".rstrip(": ")
