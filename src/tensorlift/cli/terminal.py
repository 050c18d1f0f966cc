"""What the commands show: progress, code, verdicts and errors."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from tensorlift import progress
from tensorlift.checking.report import Report, Verdict
from tensorlift.errors import Error, MismatchError, UsageError
from tensorlift.output import saving

if TYPE_CHECKING:
    from tensorlift.cli.commands import Display
    from tensorlift.output.results import FunctionResult, ModelResult, ScriptResult

_COLORS = {
    Verdict.PASSED: "green",
    Verdict.DECLARED: "yellow",
    Verdict.FAILED: "bold red",
    Verdict.NOT_CHECKED: "dim",
}


def say(text: str, style: str = "") -> None:
    """One message on standard error."""
    _console(sys.stderr).print(Text(shortened(text), style), soft_wrap=True)


def show_code(code: str) -> None:
    console = _console(sys.stdout)
    if console.color_system is None:
        sys.stdout.write(code)
        sys.stdout.flush()
    else:
        highlighter = Syntax(code, "python", theme="ansi_dark", background_color="default")
        console.print(highlighter.highlight(code), soft_wrap=True, end="")


def show_report(report: Report, display: Display) -> None:
    if display.json:
        print(report.to_json())
    console = _console(sys.stderr)
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for check in report.checks:
        verdict = Text(check.verdict, _COLORS[check.verdict])
        table.add_row(check.name, verdict, Text(shortened(check.reason)))
    if not console.is_terminal:  # In a log each verdict stays on one line.
        say(str(report))
        return
    say(report.headline, "bold" if report.ok else "bold red")
    console.print(table)
    for line in report.remarks():
        say(line, "yellow" if line.startswith(("warning", "first")) else "dim")


def show_translation(
    result: FunctionResult | ModelResult | ScriptResult, output: Path | None, display: Display
) -> None:
    if output is None and not display.json:
        others = getattr(result, "modules", {}).items()
        show_code(result.code + "".join(f"\n\n# ---- {name} ----\n{text}" for name, text in others))
    show_report(result.report, display)
    if output:
        say(f"wrote {output}")


def save_page(subject: Any, display: Display) -> None:
    if path := display.html:
        saving.save(path.parent, {path.name: subject.to_html().encode()}, force=display.force)


@contextlib.contextmanager
def reporting(display: Display) -> Iterator[None]:
    """Turns an error in the block into a message and an exit status."""
    try:
        yield
    except KeyboardInterrupt:
        say("interrupted; no file was left half written")
        raise SystemExit(130) from None
    except Exception as error:
        if display.verbose:
            traceback.print_exc()
        if isinstance(error, MismatchError):
            show_report(error.report, display)
            with reporting(display):
                save_page(error.report, display)
        if not isinstance(error, Error):
            advice = "`--verbose` prints the traceback"
            error = Error(f"{type(error).__name__}: {error}", help=advice)
        first, *rest = str(error).split("\n")
        say(first, "bold red")
        for line in rest:
            say(line)
        # A wrong argument that only the user's code or files could show is a refusal.
        misused = isinstance(error, UsageError) and error.origin is None
        raise SystemExit(2 if misused else 1) from None


@contextlib.contextmanager
def working(verbose: bool) -> Iterator[None]:
    """Shows progress, and keeps what frameworks and the user's code print off the terminal."""
    if verbose:
        with contextlib.redirect_stdout(sys.stderr), progress.listening(say):
            yield
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with contextlib.ExitStack() as stack:
        screen = stack.enter_context(open(os.dup(2), "w", encoding=sys.stderr.encoding))
        sink = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
        # TensorFlow's C++ writes to the descriptors themselves, whatever its log level.
        for descriptor in (1, 2):
            stack.enter_context(_redirected(descriptor, sink))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        console = _console(screen)
        if console.is_terminal:
            status = stack.enter_context(console.status("starting"))
            stack.enter_context(progress.listening(status.update))
        yield


@contextlib.contextmanager
def _redirected(descriptor: int, sink: TextIO) -> Iterator[None]:
    stream = sys.stdout if descriptor == 1 else sys.stderr
    stream.flush()
    original = os.dup(descriptor)
    os.dup2(sink.fileno(), descriptor)
    try:
        yield
    finally:
        stream.flush()
        os.dup2(original, descriptor)
        os.close(original)


def _console(file: TextIO) -> Console:
    plain = bool(os.environ.get("NO_COLOR"))
    return Console(file=file, highlight=False, color_system=None if plain else "auto")


def shortened(text: str) -> str:
    """With paths relative to the working folder, and no control characters from users' files."""
    here = os.path.join(os.getcwd(), "")
    text = text.replace(f" {here}", " ").replace(f"({here}", "(") if len(here) > 1 else text
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
