"""Migrates a model by way of a sketch of its graph."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np

from tensorlift import trees
from tensorlift.checking.pair import reorder
from tensorlift.drafts import ModelDraft, WeightLink
from tensorlift.errors import SourceError, UnsupportedError
from tensorlift.fallback.sketching.writing import Sketch
from tensorlift.fallback.transcripts import Counterpart, Transcript, agree
from tensorlift.frameworks import installed
from tensorlift.frameworks.sketch import layers, nn, ops
from tensorlift.pivot.notes import Note


@dataclass
class Reading:
    """One way to read a graph."""

    sketch: Sketch
    notes: list[str]
    frees_batch: bool = False
    """Whether it guesses which of the graph's numbers are the batch size."""


class SketchReader(Protocol):
    """The members of `frameworks.<name>.reading`, for a format that is no Python framework."""

    def private_copy(self, model: Any, weights: Any) -> Any:
        """A copy with any `weights` loaded. It refuses an op that has no rule."""

    def examples(self, model: Any) -> list[np.ndarray]:
        """Inputs of the kind that the graph states."""

    def readings(self, model: Any, inputs: Sequence[np.ndarray]) -> Iterator[Callable[[], Reading]]:
        """The ways to sketch `model`, the best first."""

    def keep_weights(self, model: Any, names: set[str]) -> None:
        """Makes constants of all other weights."""


def draft_sketched(
    source: str,
    live: Any,
    inputs: Sequence[np.ndarray],
    weights: Any,
    lift: Callable[..., ModelDraft],
) -> ModelDraft:
    reader = cast(SketchReader, importlib.import_module(f"tensorlift.frameworks.{source}.reading"))
    runner = installed.model_runner(source)
    model = reader.private_copy(live, weights)
    examples = runner.as_received(model, inputs or reader.examples(model))
    try:
        runner.call(model, examples)
    except Exception as error:
        raise SourceError(
            f"the model fails on the example: {error}",
            help="give one example for each input, of the shape and dtype that the file states",
        ) from error
    refusal = None
    for read in reader.readings(model, examples):
        try:
            reading = read()
            draft = _lifted(reading.sketch, source, model, examples, lift)
        except UnsupportedError as error:
            refusal = error
            continue
        if not reading.frees_batch or _serves_larger_batches(draft):
            reader.keep_weights(model, {name for link in draft.links for name in link.sources})
            draft.notes += [Note("fixed", "graph", message) for message in reading.notes]
            return draft
    assert refusal is not None
    raise refusal


def _lifted(
    sketch: Sketch,
    source: str,
    model: Any,
    examples: list[np.ndarray],
    lift: Callable[..., ModelDraft],
) -> ModelDraft:
    runner = installed.model_runner(source)
    originals = runner.weights(model)
    values = {
        name: part.convert(runner.read(originals[part.name]))
        if isinstance(part, Counterpart)
        else part
        for name, part in sketch.weights.items()
    }
    names = {"nn": nn, "ops": ops, "layers": layers}
    entry = Transcript(sketch.entry, sketch.text, lambda _: {}, borrowed=names).load()
    draft = lift(entry, examples, init={}, weights=values)
    # From here on the sketch is out of the picture: the proof is against the original.
    draft.source, draft.source_model, draft.source_files = source, model, []
    draft.source_output = None
    draft.links = [_relinked(link, sketch.weights) for link in draft.links]
    return draft


def _relinked(link: WeightLink, parts: Mapping[str, Counterpart | np.ndarray]) -> WeightLink:
    own = [parts[name] for name in link.sources]
    names = tuple(dict.fromkeys(part.name for part in own if isinstance(part, Counterpart)))

    def convert(values: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        given = dict(zip(names, values))
        return link.convert(
            [x.convert(given[x.name]) if isinstance(x, Counterpart) else x for x in own]
        )

    return dataclasses.replace(link, origin=None, sources=names, convert=convert)


def _serves_larger_batches(draft: ModelDraft) -> bool:
    """The source takes one size only, so a larger batch is held to its results for the parts."""
    source, target = map(installed.model_runner, (draft.source, draft.target))
    random = np.random.default_rng(0)
    shuffled = [
        [random.permutation(x.ravel()).reshape(x.shape) for x in draft.inputs] for _ in "ab"
    ]
    batches = [draft.inputs, *shuffled]
    try:
        with installed.model_probes(draft.source).pinned([], mark=False):
            parts = [trees.leaves(source.call(draft.source_model, batch)) for batch in batches]
        joined = reorder([*map(np.concatenate, zip(*batches))], draft.input_orders)
        with installed.model_probes(draft.target).pinned([], mark=False):
            found = trees.leaves(target.call(draft.target_model, joined))
    except Exception:
        return False
    found = reorder(found, draft.output_orders, back=True)
    return all(map(agree, map(np.concatenate, zip(*parts)), found))
