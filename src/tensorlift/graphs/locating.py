"""Turns the frames that a tracer saw into the provenance of a value."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from tensorlift.graphs.graph import Provenance
from tensorlift.pivot.info import Origin

OWN_FOLDER = os.path.join(Path(__file__).parents[1], "")
_DEMOS = os.path.join(OWN_FOLDER, "demos", "")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep

Stack = tuple[Origin, ...]


def is_machinery(file: str) -> bool:
    """Whether `file` is Python's or tensorlift's own."""
    standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    return standard or (file.startswith((OWN_FOLDER, "<frozen")) and not file.startswith(_DEMOS))


class Places:
    """Gives equal places the same objects, so that later steps can compare them by identity."""

    def __init__(self, is_plumbing: Callable[[str], bool]) -> None:
        self.is_plumbing = is_plumbing
        self._positions: dict[int, tuple[CodeType, list[Any] | None]] = {}
        self._origins: dict[tuple[int, int], Origin] = {}
        self._links: dict[int, tuple[Any, Origin]] = {}
        self._stacks: dict[Any, Stack] = {}
        self._provenances: dict[tuple[int, bool], Provenance] = {}

    def stack(self, frames: Iterable[tuple[CodeType, int] | Origin], caller: Stack = ()) -> Stack:
        """`caller`, and then the frames, which come innermost first with their code offsets."""
        origins = []
        for frame in frames:
            if isinstance(frame, Origin):
                origins.append(frame)
                continue
            code, offset = frame
            entry = self._positions.get(id(code))
            if entry is None:
                positions = None if self.is_plumbing(code.co_filename) else [*code.co_positions()]
                entry = self._positions[id(code)] = code, positions
            if entry[1] is not None and offset >= 0:
                key = id(code), offset
                if key not in self._origins:
                    line, end_line, column, end_column = entry[1][offset // 2]
                    span = line or code.co_firstlineno, column, end_line, end_column
                    self._origins[key] = self.origin(Origin(code.co_filename, *span))
                origins.append(self._origins[key])
        stack = (*caller, *reversed(origins))
        return self._stacks.setdefault(tuple(map(id, stack)), stack)

    def link(self, frame: FrameType, layer: Any) -> Origin:
        """A place for one layer of a chain, all of whose layers are called from the same line."""
        place = Origin(frame.f_code.co_filename, frame.f_lineno)
        return self._links.setdefault(id(layer), (layer, place))[1]

    def origin(self, found: Origin) -> Origin:
        """The place that stands for `found`. A framework that rewrites code can trace it back."""
        return found

    def provenance(self, stack: Stack, backward: bool = False) -> Provenance:
        key = id(stack), backward
        return self._provenances.get(key) or self._provenances.setdefault(
            key, Provenance(stack, backward)
        )


class Names:
    """The user's names for tensors that are no arguments, from the variables of running code."""

    def __init__(self, members: Callable[[str, Any], Iterable[tuple[Any, str]]]) -> None:
        self.members = members
        """Gives each tensor that a variable holds, with a name for it."""
        self.known: dict[int, str] = {}
        self._searched: dict[int, Any] = {}

    def learn(self, frames: Iterable[FrameType]) -> None:
        for frame in frames:
            read = {name: frame.f_globals.get(name) for name in frame.f_code.co_names}
            for name, value in (read | dict(frame.f_locals)).items():
                if id(value) not in self._searched:
                    self._searched[id(value)] = value
                    for tensor, path in self.members(name, value):
                        self.known.setdefault(id(tensor), path)
