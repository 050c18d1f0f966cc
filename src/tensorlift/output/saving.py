"""Writes output whole or not at all, and never over what the user wrote."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from tensorlift.errors import Error, UsageError

Content = bytes | Path
"""What a file is to hold, or another file that holds it."""

_ATTRIBUTE = "user.tensorlift.sha256"


def digest(content: Content) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def save(
    folder: Path,
    files: Mapping[str, Content],
    *,
    force: bool,
    is_ours: Callable[[Path], bool] | None = None,
) -> None:
    """Puts `files` into `folder`, all or none. Other files there are left alone.

    `is_ours` says whether an existing file is as tensorlift wrote it. By default the file's own
    extended attribute does, which keeps the mark out of the code.
    """
    try:
        for name, content in files.items():
            _require_replaceable(folder / name, content, force, is_ours or _is_stamped)
        _install(folder, files)
    except OSError as error:
        raise Error(
            f"cannot write to {folder}: {error.strerror or error}",
            help="nothing was changed; free some space or choose another place",
        ) from error


def _require_replaceable(
    path: Path, content: Content, force: bool, is_ours: Callable[[Path], bool]
) -> None:
    if path.is_dir():
        raise UsageError(f"{path} is a folder", help="name a file")
    if force or not path.exists() or is_ours(path) or digest(path) == digest(content):
        return
    raise Error(
        f"{path} was written or edited by hand, and would be overwritten",
        help="choose another place, or pass `--force` (`force=True`)",
    )


def _install(folder: Path, files: Mapping[str, Content]) -> None:
    folder = folder.absolute()
    # Staged on the same file system, so that only renames remain, which need no space.
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    with tempfile.TemporaryDirectory(prefix=".tensorlift-", dir=nearest) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        old.mkdir()
        for name, content in files.items():
            _write(new / name, content)
        with _uninterrupted():
            if nearest != folder:
                folder.parent.mkdir(parents=True, exist_ok=True)
                new.rename(folder)
            else:
                _swap(folder, new, old, list(files))


def _write(path: Path, content: Content) -> None:
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    with contextlib.suppress(OSError, AttributeError):  # Unstamped, it is only harder to replace.
        os.setxattr(path, _ATTRIBUTE, digest(content).encode())


def _swap(folder: Path, new: Path, old: Path, names: list[str]) -> None:
    moves = []
    try:
        for name in names:
            if os.path.lexists(folder / name):
                os.replace(folder / name, old / name)
                moves.append((folder / name, old / name))
            os.replace(new / name, folder / name)
            moves.append((new / name, folder / name))
    except OSError:
        for before, after in reversed(moves):
            os.replace(after, before)
        raise


def _is_stamped(path: Path) -> bool:
    try:
        return os.getxattr(path, _ATTRIBUTE).decode() == digest(path)
    except (OSError, AttributeError):
        return False


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back until the block is over."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupts: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if interrupts:
            signal.raise_signal(signal.SIGINT)
