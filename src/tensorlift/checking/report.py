"""What was checked, how closely it agreed, and what was not checked."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from tensorlift.pivot.info import Origin
from tensorlift.pivot.notes import Note

FORMAT_VERSION = 1
CODE = "the code"
"""The kind of a place that is no layer."""
TRAINING = "training steps"
_COMPARISONS = ("outputs", TRAINING)
STORED_WEIGHTS = "stored weights"
"""The check that appears where a hand port holds unrelated weights."""


class Verdict(StrEnum):
    PASSED = "passed"
    DECLARED = "differs as declared"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Difference:
    """How far two results are apart, at the output that comes closest to its limit."""

    absolute: float
    scale: float
    """The largest magnitude in that output of the source."""
    tolerance: float
    noise: float | None = None
    """How far rounding alone moves the source. Measured only where the difference asks for it."""

    @property
    def relative(self) -> float:
        return self.absolute / self.scale if self.scale else float(self.absolute != 0)


@dataclass(frozen=True)
class Check:
    """One verdict and its reason."""

    name: str
    verdict: Verdict
    reason: str
    difference: Difference | None = None


@dataclass(frozen=True)
class Place:
    """A layer and the line that makes or calls it."""

    path: str
    kind: str
    origin: Origin | None = None

    def __str__(self) -> str:
        name = f"`{self.path}` ({self.kind})" if self.path else self.kind
        return f"{name} at {self.origin}" if self.origin else name


@dataclass(frozen=True)
class LayerRow:
    """One call of a layer of the source."""

    place: Place
    shape: tuple[int, ...]
    parameters: int
    feeds: tuple[int, ...] = ()
    """The rows whose outputs reach it, unchanged or through the code between layers."""
    direct: bool = True
    """Whether its input is the output of another row, unchanged."""
    counterpart: Place | None = None
    error: float | None = None
    """Relative, to the nearest value in the target. `None` where the target fuses it away."""


@dataclass(frozen=True)
class FirstDifference:
    """Where the two sides part. `None`: all that was seen of that side has a match."""

    source: Place | None
    target: Place | None


@dataclass(frozen=True)
class WeightRow:
    """Which tensors became which, each with its shape."""

    layers: tuple[str, str]
    """The layer of the source and that of the target, as their authors know them."""
    sources: dict[str, tuple[int, ...]]
    targets: dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Listing:
    """A file to show in the report."""

    file: str
    text: str


@dataclass
class Report:
    """The verdicts on one translation. Only a failed check makes `ok` false."""

    name: str
    source: str
    target: str
    checks: list[Check] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    first_difference: FirstDifference | None = None
    layers: list[LayerRow] = field(default_factory=list)
    weights: list[WeightRow] = field(default_factory=list)
    source_listing: Listing | None = field(default=None, repr=False)
    target_listing: Listing | None = field(default=None, repr=False)
    further_listings: list[tuple[Listing | None, Listing]] = field(default_factory=list, repr=False)
    """The target's other files, each after the source's file of the same name."""
    cited_lines: set[tuple[Origin, int]] = field(default_factory=set, repr=False)
    """Lines of the source, each with a line of the target that is known to come from it."""

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.verdict is Verdict.FAILED]

    @property
    def ok(self) -> bool:
        return not self.failures

    def __getitem__(self, name: str) -> Check:
        """The check of that name, such as `gradients`."""
        return {check.name: check for check in self.checks}[name]

    @property
    def headline(self) -> str:
        """The verdicts in one sentence."""
        counts = [(sum(check.verdict is kind for check in self.checks), kind) for kind in Verdict]
        tally = ", ".join(f"{count} {kind}" for count, kind in counts if count)
        compared = [check for check in self.checks if check.name.startswith(_COMPARISONS)]
        if not self.ok:
            state = "disagrees with its source"
        elif any(check.verdict is not Verdict.NOT_CHECKED for check in compared):
            borrowed = any(check.name == STORED_WEIGHTS for check in self.checks)
            state = "agrees with its source" + " only with borrowed weights" * borrowed
        else:
            state = "is not verified"
        return f"{self.name}, {self.source} to {self.target}, {state}: {tally}"

    def remarks(self) -> list[str]:
        """What stands below the verdicts: the first difference, and the translation's notes."""
        lines = []
        if first := self.first_difference:
            for side, place in (("source", first.source), ("target", first.target)):
                lines.append(
                    f"first difference in the {side}: {place or 'none of its layers or lines'}"
                )
        return lines + self.grouped_notes()

    def grouped_notes(self) -> list[str]:
        """Each note once, with all the lines that it is about."""
        groups: dict[str, dict[str, list[str]]] = {}
        for note in self.notes:
            label = "warning" if note.kind == "untranslated" else note.kind
            files = groups.setdefault(f"{label}: {note.message}", {})
            if note.origin:
                files.setdefault(note.origin.file, []).append(str(note.origin.line))
        lines = []
        for text, files in groups.items():
            places = [f"{file}:{', '.join(dict.fromkeys(rows))}" for file, rows in files.items()]
            lines.append(f"{text} ({'; '.join(places)})" if places else text)
        return lines

    def __str__(self) -> str:
        name = max((len(check.name) for check in self.checks), default=0)
        verdict = max((len(check.verdict) for check in self.checks), default=0)
        rows = [f"  {c.name:{name}}  {c.verdict:{verdict}}  {c.reason}" for c in self.checks]
        return "\n".join([self.headline, *rows, *self.remarks()])

    __repr__ = __str__

    def to_dict(self) -> dict[str, Any]:
        """The content of `report.json`."""
        parts = ("name", "source", "target", "ok", "checks", "notes", "first_difference")
        content = {part: to_data(getattr(self, part)) for part in (*parts, "layers", "weights")}
        return {"format": FORMAT_VERSION, **content}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def to_html(self) -> str:
        """One page that needs no other file."""
        from tensorlift.checking.page import render

        return render(self)

    def _repr_html_(self) -> str:
        from tensorlift.checking.page import framed

        return framed(self.to_html())


def to_data(value: Any) -> Any:
    """`value` as what strict JSON can hold."""
    if isinstance(value, Origin):
        return {"file": value.file, "line": value.line}
    if dataclasses.is_dataclass(value):
        names = [entry.name for entry in dataclasses.fields(value)]
        names += ["relative"] * isinstance(value, Difference)
        return {name: to_data(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: to_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_data(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
