"""Reads a Python file or a notebook as people have them."""

from __future__ import annotations

import ast
import io
import json
import linecache
import re
import tokenize
import warnings
from pathlib import Path

from tensorlift.errors import SourceError
from tensorlift.pivot.info import Origin

MOST_LINES = 100_000
MOST_NESTING = 200
MOST_BYTES = 50_000_000

_MAGIC = re.compile(
    r"(\s*)(?:[\w, ]+=\s*)?(?:%[a-z]|![^=\s]|! \w)|(\s*)[\w.]+\?\??$|(?:[\w, ]+=\s*)?await |pip "
)
_DEFINES = re.compile(r"\s*(class|def|import|from)\b|\s*[\w.,\[\]'\"]+(, ?\w+)*\s*[-+*/]?=")
_TRANSPARENT_MAGICS = ("%%time", "%%capture")


def parse(path: Path, *, may_be_empty: bool = False) -> ast.Module:
    """The file's syntax tree. Afterwards `linecache` holds the text to which its lines refer."""
    text = text_of(path)
    if text.count("\n") > MOST_LINES:
        raise _too_large(path, f"has over {MOST_LINES:,} lines")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, str(path))
            _require_shallow(tree, path)
            compile(tree, str(path), "exec", dont_inherit=True)  # Finds a stray `return` too.
    except SyntaxError as error:
        raise SourceError(
            f"this is not valid Python: {error.msg}",
            help="correct the file, so that Python itself can run it",
            origin=Origin(str(path), error.lineno or 1),
        ) from None
    except (RecursionError, MemoryError):
        raise _too_large(path, f"nests deeper than {MOST_NESTING} levels") from None
    except ValueError as error:
        raise SourceError(f"{path} is not Python: {error}", help="name a `.py` file") from None
    if not tree.body and not may_be_empty:
        raise SourceError(f"{path} holds no code", help="name the file that defines the model")
    return tree


def text_of(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise _too_large(path, f"is larger than {MOST_BYTES // 10**6} MB")
        content = path.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}", help="check the path") from None
    if path.suffix.lower() == ".ipynb":
        text = _notebook_code(path, content)
        # Without a time, `linecache` never goes back to the file, where it would find JSON.
        linecache.cache[str(path)] = (len(text), None, io.StringIO(text).readlines(), str(path))
        return text
    linecache.cache.pop(str(path), None)
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
        return io.StringIO(content.decode(encoding), newline=None).read()
    except (SyntaxError, UnicodeDecodeError) as error:
        raise SourceError(
            f"{path} cannot be decoded: {error}",
            help="save it as UTF-8, or declare its encoding as in `# coding: latin-1`",
            origin=_undecodable_line(path, content, error),
        ) from None


def _undecodable_line(path: Path, content: bytes, error: Exception) -> Origin:
    start = error.start if isinstance(error, UnicodeDecodeError) else 0
    return Origin(str(path), content.count(b"\n", 0, start) + 1)


def _notebook_code(path: Path, content: bytes) -> str:
    """The code cells in order, without IPython's own syntax."""
    try:
        cells = [cell for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
        sources = ["".join(cell["source"]) for cell in cells]
    except (ValueError, KeyError, TypeError) as error:
        raise SourceError(
            f"{path} is not a notebook: {error}", help="open it in Jupyter and save it again"
        ) from None
    return "\n\n".join(_cell_code(source) for source in sources)


def _cell_code(source: str) -> str:
    lines = io.StringIO(source.rstrip(), newline=None).read().split("\n")
    if lines[0].startswith("%%"):
        rest = lines[1:] if lines[0].startswith(_TRANSPARENT_MAGICS) else []
        return _cell_code("\n".join(rest))
    if not _is_python(lines):
        # Only now: in valid Python such a line continues an expression or lies in a string.
        magics = [_MAGIC.match(line) for line in lines]
        lines = [f"{m[1] or m[2] or ''}pass" if m else line for line, m in zip(lines, magics)]
        if not _is_python(lines) and not any(map(_DEFINES.match, lines)):
            lines = [""] * len(lines)  # It failed in the notebook too, and left nothing behind.
    return "\n".join(lines) + "\n"


def _is_python(lines: list[str]) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile("\n".join(lines), "<cell>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _require_shallow(tree: ast.Module, path: Path) -> None:
    pending: list[tuple[ast.AST, int, int]] = [(tree, 0, 1)]
    while pending:
        node, depth, line = pending.pop()
        line = getattr(node, "lineno", line)
        if depth > MOST_NESTING:
            raise SourceError(
                f"this code nests deeper than {MOST_NESTING} levels",
                help="split it into several statements or functions",
                origin=Origin(str(path), line),
            )
        pending += [(child, depth + 1, line) for child in ast.iter_child_nodes(node)]


def _too_large(path: Path, how: str) -> SourceError:
    return SourceError(f"{path} {how}", help="move the model into a file of its own")
