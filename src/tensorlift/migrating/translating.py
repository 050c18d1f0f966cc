"""Takes a recorded model through the lifter, the passes and a writer, to a printable tree."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorlift.drafts import Habits
from tensorlift.errors import UnsupportedError
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.recording import Recorder
from tensorlift.lifting.sources import Definition, Sources
from tensorlift.lifting.unit import Unit
from tensorlift.passes.builders.methods import split_compact_classes
from tensorlift.passes.builders.splitting import split_builders
from tensorlift.passes.builders.stages import normalise_builders
from tensorlift.passes.chains import dissolve_series, join_neighbours, merge_transposes
from tensorlift.passes.layout import Boundary, change_layout
from tensorlift.passes.recurrence import narrow_recurrent_layers
from tensorlift.passes.settings import inline_settings
from tensorlift.passes.staging import Caution, make_sizes_explicit, needs_sizes
from tensorlift.passes.styles import make_sequential, make_subclass
from tensorlift.passes.tidying import remove_dead_code, shorten_lambdas
from tensorlift.pivot import notes, ops
from tensorlift.pivot.evidence import is_tensor
from tensorlift.pivot.info import Origin, TensorType, info
from tensorlift.pivot.nodes import Configured, Op
from tensorlift.pivot.parsing import attach_comments
from tensorlift.pivot.statements import blocks


@dataclass
class Translation:
    unit: Unit
    tree: ast.Module
    boundary: Boundary
    notes: list[notes.Note]
    habits: Habits


@dataclass
class Job:
    sources: Sources
    dialect: Dialect
    recorder: Recorder
    writer: Any
    init: Mapping[str, Any]
    inputs: list[TensorType]
    native: bool
    style: str
    extras: list[Definition]
    """The other definitions of the entry's file, which are kept as far as they translate."""
    model: Any = None
    """The live model of the recorded run."""
    caution: Caution = Caution.NEEDED
    refused: dict[Origin, tuple[str, UnsupportedError]] = field(default_factory=dict)
    """The statements that raise in the output, each with its message and the reason."""

    @property
    def works_out_sizes(self) -> bool:
        return bool(self.dialect.implicit_sizes and self.writer.EXPLICIT_SIZES)

    def sites(self, unit: Unit) -> dict[Hashable, list[Any]]:
        """The model's layers and variables, by the place that makes them."""
        found = unit.values.by_site().items()
        return {site: self.dialect.lasting(self.model, made) for site, made in found}

    def translate(self) -> Translation:
        """The entry with all that it needs, and then each neighbour that translates in full."""
        translation = plain = self._translate_entry()
        unused = [extra for extra in self.extras if extra not in translation.unit.definitions()]
        if len(unused) > 1:
            with contextlib.suppress(Exception):  # One by one, the culprit is found and reported.
                return self._extended(translation, unused)
        kept: list[Definition] = []
        left_out = []
        for extra in unused:
            try:
                translation = self._extended(plain, [*kept, extra])
                kept.append(extra)
            except Exception as error:  # Code that the model never uses must not cost it its port.
                cause, origin = getattr(error, "cause", error), getattr(error, "origin", None)
                message = f"`{extra.name}` is left out: {cause}"
                origin = origin or info(extra).origin
                left_out.append(notes.Note("untranslated", "definition", message, origin))
        translation.notes += left_out
        return translation

    def _extended(self, plain: Translation, extras: list[Definition]) -> Translation:
        """The translation with `extras`, unless they cost a layer of the model its size."""
        wider = self._attempt(extras)
        own = {info(node).origin for part in plain.unit.definitions() for node in ast.walk(part)}
        known = {remark.origin for remark in plain.notes if remark.topic == "lazy"}
        if any(remark.topic == "lazy" and remark.origin in own - known for remark in wider.notes):
            raise UnsupportedError("the sizes of the layers that it shares would not be known")
        return wider

    def _translate_entry(self) -> Translation:
        """Tries until all that is left translates. Only code that never ran may give way."""
        while True:
            try:
                return self._attempt([])
            except UnsupportedError as error:
                path = self.sources.statements_at(error.origin)
                origin = next((info(node).origin for node in path if _never_ran(node, path)), None)
                if origin is None or origin in self.refused:
                    raise
                line = ast.unparse(path[-1]).splitlines()[0]
                self.refused[origin] = f"not translated: {line}", error

    def _attempt(self, extras: list[Definition]) -> Translation:
        stubs = {origin: message for origin, (message, _) in self.refused.items()}
        unit = Unit(self.sources, self.dialect, self.recorder, stubs)
        with notes.collecting() as remarks:
            program = unit.lift(self.init, self.inputs, extras)
            sites = {site: [*map(id, made)] for site, made in self.sites(unit).items()}
            program.idle_sites = {s for s, ids in sites.items() if self.recorder.idle & {*ids}}
            program.input_ranks = {
                site: {rank for layer in ids for rank in self.recorder.ranks.get(layer, ())}
                for site, ids in sites.items()
            }
            program.mapped = self.dialect.is_mapped(self.model, self.inputs)
            remove_dead_code(program.tree)
            inline_settings(program)
            for opener in self.dialect.openers:
                opener(program)
            normalise_builders(program)
            for finish in self.dialect.finishers:
                finish(program)
            narrow_recurrent_layers(program)
            if self.works_out_sizes or needs_sizes(program):
                make_sizes_explicit(program, self.caution, of_inputs=self.works_out_sizes)
            split_compact_classes(program)
            if self.style != "keep":
                (make_subclass if self.style == "subclass" else make_sequential)(program)
            split_builders(program)
            boundary = Boundary([None] * len(self.inputs))
            if self.dialect.channels_last != self.writer.CHANNELS_LAST:
                boundary = change_layout(
                    program, channels_last=self.writer.CHANNELS_LAST, native=self.native
                )
                dissolve_series(program)
                join_neighbours(program, merge_transposes)
            if self.native:
                orders = zip(program.inputs, boundary.inputs)
                program.inputs = [
                    TensorType(tuple(x.shape[axis] for axis in order or range(x.rank)), x.dtype)
                    for x, order in orders
                ]
            uses = [node for node in ast.walk(program.tree) if isinstance(node, Configured)]
            initializes, picks = (any(map(test, uses)) for test in (_initializes, _picks_rows))
            self.writer.write_model(program)
        shorten_lambdas(program.tree)
        remove_dead_code(program.tree)
        for file, comments in unit.comments().items():
            attach_comments(program.tree, comments, file)
        habits = Habits(program.is_lazy, initializes, picks)
        return Translation(unit, program.tree, boundary, [*remarks, *self._gaps(unit)], habits)

    def _gaps(self, unit: Unit) -> Iterator[notes.Note]:
        """The parts of the output that raise, and those that the example does not prove."""
        for _, error in self.refused.values():
            message = f"this never ran, and raises in the output: {error.cause}"
            yield notes.Note("untranslated", "branch", message, error.origin)
        for definition in unit.definitions():
            for statement in _first_idle_statements(definition):
                origin = info(statement).origin
                if origin not in self.refused and not isinstance(statement, ast.Raise):
                    yield notes.Note("unverified", "branch", "the example never ran this", origin)


def _initializes(use: Configured) -> bool:
    rows = (x for entry in use.attributes if entry.arg == "tuning" for x in ast.walk(entry))
    return use.definition in (ops.initial_weight, ops.set_initializers) or any(
        isinstance(x, ast.Constant) and x.value == "initializer" for x in rows
    )


def _picks_rows(use: Configured) -> bool:
    if isinstance(use, Op) and use.definition is ops.index:
        parts = (x for key in (*use.operands[1:], *use.attributes) for x in ast.walk(key))
        return any(map(is_tensor, parts))
    return use.definition in (ops.embedding, ops.pick, ops.lookup)


def _first_idle_statements(holder: ast.stmt) -> Iterator[ast.stmt]:
    for block in blocks(holder):
        for statement in block:
            if not isinstance(holder, ast.ClassDef) and not info(statement).observed:
                yield statement
                break
            yield from _first_idle_statements(statement)


def _never_ran(statement: ast.stmt, path: list[ast.stmt]) -> bool:
    """A definition's own statement runs at import, unseen, so only function bodies count."""
    in_function = any(isinstance(outer, ast.FunctionDef) for outer in path[: path.index(statement)])
    return in_function and not info(statement).observed
