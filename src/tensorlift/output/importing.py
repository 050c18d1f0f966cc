"""Imports printed code from a real file, so that tracebacks and debuggers show its lines."""

from __future__ import annotations

import itertools
import linecache
import shutil
import sys
import tempfile
import types
import weakref
from pathlib import Path

from tensorlift.frameworks.running import replaced

_serial = itertools.count()


class Scratch:
    """A private folder that lasts as long as this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="tensorlift-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def new_package(folder: Path) -> str:
    """The name of a fresh package for `folder`, in which its files' relative imports work."""
    package = types.ModuleType(f"_tensorlift_{next(_serial)}")
    package.__path__ = [str(folder)]
    sys.modules[package.__name__] = package
    return package.__name__


def new_module(path: Path, package: str) -> types.ModuleType:
    """An empty module for the file at `path`. Dataclasses and pickle look for it by name."""
    module = types.ModuleType(f"{package}.{path.stem.replace('.', '_')}")
    module.__file__, module.__package__ = str(path), package
    sys.modules[module.__name__] = module
    return module


def import_file(path: Path) -> types.ModuleType:
    """Runs the whole file as a new module, whatever was imported before."""
    module = new_module(path, new_package(path.parent))
    text = path.read_bytes()
    linecache.checkcache(str(path))
    # Cached bytecode of the files beside it would litter the folder, and could hide a quick edit.
    with replaced(sys, "dont_write_bytecode", True):
        exec(compile(text, str(path), "exec", dont_inherit=True), vars(module))
    return module
