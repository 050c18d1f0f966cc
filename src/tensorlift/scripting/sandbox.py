"""Keeps a script from changing files while its first steps run.

What it writes through Python goes to a folder that is thrown away, where it can also read it again.
This guards against accidents and not against malice: other programs and C libraries are not held.
"""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from tensorlift.frameworks.running import replaced

_PRIVATE = 0o700
"""The mode with which `tempfile` makes its folders."""


class Sandbox:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._free = [folder, "/dev", "/proc"]
        self._open, self._mkdir, self._stat = io.open, os.mkdir, os.stat

    def shadow(self, path: Any) -> Any:
        """What stands for `path`. A file descriptor and a temporary file stand for themselves."""
        if not isinstance(path, str | bytes | os.PathLike):
            return path
        whole = os.path.abspath(os.fsdecode(path))
        if any(whole == free or whole.startswith(free + os.sep) for free in self._free):
            return whole
        return os.path.join(self._folder, os.path.splitdrive(whole)[1].lstrip(os.sep))

    def for_writing(self, path: Any) -> Any:
        shadow = self.shadow(path)
        if isinstance(shadow, str):
            os.makedirs(os.path.dirname(shadow), exist_ok=True)
        return shadow

    def for_reading(self, path: Any) -> Any:
        shadow = self.shadow(path)
        return shadow if isinstance(shadow, str) and os.access(shadow, os.F_OK) else path

    def open(self, file: Any, mode: str = "r", *args: Any, **keywords: Any) -> Any:
        if not {*mode} & {*"wax+"} or keywords.get("opener"):
            return self._open(self.for_reading(file), mode, *args, **keywords)
        shadow = self.for_writing(file)
        if "w" not in mode and shadow is not file and self.for_reading(file) is file:
            with contextlib.suppress(OSError):
                shutil.copyfile(file, shadow)
        return self._open(shadow, mode, *args, **keywords)

    def mkdir(self, path: Any, mode: int = 0o777, **keywords: Any) -> None:
        whole = os.path.abspath(os.fsdecode(path))
        if mode == _PRIVATE and os.path.dirname(whole) == tempfile.gettempdir():
            self._free.append(whole)
        if self.shadow(path) == whole or os.access(path, os.F_OK):
            return self._mkdir(path, mode, **keywords)
        return self._mkdir(self.for_writing(path), mode)

    def stat(self, path: Any, **keywords: Any) -> os.stat_result:
        return self._stat(path if keywords.get("dir_fd") else self.for_reading(path), **keywords)

    def removing(self, remove: Callable[..., None]) -> Callable[..., None]:
        def remove_shadow(path: Any, *args: Any, **keywords: Any) -> None:
            if keywords.get("dir_fd") is not None:  # Within a folder that was let through.
                remove(path, *args, **keywords)
            elif os.access(shadow := self.shadow(path), os.F_OK):
                remove(shadow, *args, **keywords)

        return remove_shadow

    def renaming(self, rename: Callable[..., None]) -> Callable[..., None]:
        def rename_shadow(old: Any, new: Any, **_keywords: Any) -> None:
            if os.access(self.shadow(old), os.F_OK):
                rename(self.shadow(old), self.for_writing(new))
            elif os.path.isfile(old):
                shutil.copyfile(old, new)

        return rename_shadow


@contextlib.contextmanager
def sandboxed() -> Iterator[Sandbox]:
    with (
        tempfile.TemporaryDirectory(prefix="tensorlift-") as folder,
        contextlib.ExitStack() as stack,
    ):
        box = Sandbox(folder)
        changes = [(builtins, "open", box.open), (io, "open", box.open)]
        changes += [(os, "mkdir", box.mkdir), (os, "stat", box.stat)]  # type: ignore[list-item]
        removers = ((os, "remove"), (os, "unlink"), (os, "rmdir"), (shutil, "rmtree"))
        changes += [(owner, name, box.removing(getattr(owner, name))) for owner, name in removers]
        changes += [(os, name, box.renaming(getattr(os, name))) for name in ("rename", "replace")]
        for owner, name, value in [*changes, (sys, "dont_write_bytecode", True)]:
            stack.enter_context(replaced(owner, name, value))
        yield box
