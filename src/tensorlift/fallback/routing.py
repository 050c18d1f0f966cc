"""Chooses between lifting a model's source and reading its graph, and takes the second way."""

from __future__ import annotations

import ast
import dataclasses
import functools
import importlib
import importlib.util
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tensorlift import trees
from tensorlift.drafts import ModelDraft, WeightLink
from tensorlift.errors import SourceError, UnsupportedError, UsageError, some
from tensorlift.fallback.sketching.drafting import draft_sketched
from tensorlift.fallback.transcripts import (
    Counterpart,
    GraphReader,
    Transcript,
    agree,
    is_installed,
)
from tensorlift.frameworks import buffers, installed
from tensorlift.lifting.custom import outside_rule
from tensorlift.lifting.sources import Sources
from tensorlift.migrating import construction, pipeline
from tensorlift.pivot.notes import Note

_WAY_ON = "migrate the class or function that builds the model, with `weights=model`"


def draft_model(
    entry: Any,
    inputs: Sequence[np.ndarray],
    *,
    target: str,
    init: Mapping[str, Any],
    weights: Any,
    layout: str = "keep",
    style: str = "keep",
    alone: bool = False,
) -> ModelDraft:
    """Translates a model class, a builder function or a live model."""
    lift = functools.partial(
        pipeline.draft_model, target=target, layout=layout, style=style, alone=alone
    )
    source = installed.framework_of_model(entry)
    if source is not None:
        if init:
            raise UsageError("a live model is built already", help="leave out `init`")
        pipeline.require_other_target(source, target)
        if source in installed.GRAPH_FRAMEWORKS:
            return draft_sketched(source, entry, inputs, weights, lift)
        return _draft_live(source, entry, inputs, weights, lift)
    # The lifter would carry another library's model class through as plain Python.
    if any(_is_foreign_model(entry, value) for value in _named_by(entry)):
        return _draft_built(entry, inputs, init, weights, lift)
    try:
        return lift(entry, inputs, init=init, weights=weights)
    except UnsupportedError as refusal:
        return _instead(refusal, entry, lambda: _draft_built(entry, inputs, init, weights, lift))


def _instead(refusal: UnsupportedError, entry: Any, graph: Callable[[], ModelDraft]) -> ModelDraft:
    """The draft from the graph, for source that cannot be lifted. Else the likelier cause."""
    try:
        draft = graph()
    except _NoGraph:
        raise refusal from refusal.__cause__
    except UnsupportedError as second:
        if is_installed(entry) or any(map(_makes_whole_models, _named_by(entry))):
            raise
        refusal.add_note(f"Its graph does not translate either: {second}")
        raise refusal from refusal.__cause__
    if not is_installed(entry):
        message = (
            f"the source cannot be lifted, so its comments and names are lost: {refusal.cause}"
        )
        draft.notes.insert(0, Note("changed", "graph", message, refusal.origin))
    return draft


class _NoGraph(UnsupportedError):
    """The entry gives no live model."""


def _draft_built(
    entry: Any,
    inputs: Sequence[np.ndarray],
    init: Mapping[str, Any],
    weights: Any,
    lift: functools.partial[ModelDraft],
) -> ModelDraft:
    """Translates the graph of the model that `entry` builds."""
    with pipeline.users_code(entry):
        model = construction.build(entry, init)
    source = installed.framework_of_model(model)
    if source is None:
        raise _NoGraph(
            f"`{entry.__name__}` gives a {type(model).__name__}, which is not a model",
            help="name the model's class, or a function that returns the model",
        )
    pipeline.require_other_target(source, lift.keywords["target"])
    if not _has_graph(source):
        raise _NoGraph(f"`{entry.__name__}` is built from another library's models", help=_WAY_ON)
    examples = _prepare(source, model, inputs, weights)
    draft = _draft_graph(source, model, model, examples, lift)
    if init:
        message = f"the arguments {some([f'`{name}`' for name in init])} are built into the code"
        draft.notes.append(Note("fixed", "graph", message))
    return draft


def _has_graph(framework: str) -> bool:
    return importlib.util.find_spec(f"tensorlift.frameworks.{framework}.graph") is not None


def _reader(framework: str) -> GraphReader:
    return cast(GraphReader, importlib.import_module(f"tensorlift.frameworks.{framework}.graph"))


def _makes_whole_models(value: Any) -> bool:
    framework = installed.framework_of_value(value)
    return framework in installed.MODEL_FRAMEWORKS and _reader(str(framework)).makes_models(value)


def _is_foreign_model(entry: Any, value: Any) -> bool:
    """Whether `value` is a model class of a library other than the framework and `entry`'s own."""
    if not inspect.isclass(value) or not is_installed(value) or installed.framework_of_value(value):
        return False
    if outside_rule(value):
        return False
    packages = {side.__module__.partition(".")[0] for side in (entry, value)}
    return len(packages) == 2 and any(map(installed.framework_of_value, value.__mro__))


def _named_by(entry: Any) -> list[Any]:
    """The values of the global and dotted names in the user's code behind `entry`."""

    def value_of(node: ast.AST, namespace: Mapping[str, Any]) -> Any:
        if isinstance(node, ast.Attribute):
            holder = value_of(node.value, namespace)
            return getattr(holder, node.attr, None) if inspect.ismodule(holder) else None
        return namespace.get(node.id) if isinstance(node, ast.Name) else None

    try:
        functions = Sources(entry).functions.items()
    except UnsupportedError:  # It has no source.
        return []
    return [value_of(use, own.__globals__) for own, node in functions for use in ast.walk(node)]


def _draft_live(
    source: str,
    live: Any,
    inputs: Sequence[np.ndarray],
    weights: Any,
    lift: Callable[..., ModelDraft],
) -> ModelDraft:
    if not _has_graph(source):
        raise UnsupportedError(
            f"a live {installed.TITLES[source]} model does not tell how it was built", help=_WAY_ON
        )
    reader, runner = _reader(source), installed.model_runner(source)
    if not runner.is_built(live):
        raise SourceError(
            "the model is not built, so it has no weights yet",
            help="call it once on an example input",
        )
    init = None if is_installed(type(live)) else reader.constructor_arguments(live, inputs)

    def graph() -> ModelDraft:
        model = reader.private_copy(live)
        examples = _prepare(source, model, inputs, weights)
        return _draft_graph(source, model, live if weights is None else model, examples, lift)

    if init is None:
        return graph()
    try:
        draft = lift(type(live), inputs, init=init, weights=live if weights is None else weights)
    except UnsupportedError as refusal:
        return _instead(refusal, type(live), graph)
    if weights is None:
        _require_same_outputs(source, live, draft.source_model, draft.inputs)
    return draft


def _prepare(
    source: str, model: Any, inputs: Sequence[np.ndarray], weights: Any
) -> list[np.ndarray]:
    """Runs `model` once and loads `weights` into it. Returns the example."""
    runner = installed.model_runner(source)
    examples = [*inputs] or pipeline.stated_examples(_reader(source).stated_inputs(model))
    try:
        runner.call(model, examples)
    except Exception as error:
        raise SourceError(
            f"the model fails on the example: {type(error).__name__}: {error}",
            help="check the shape and dtype of the input",
        ) from error
    if weights is not None:
        runner.load(model, weights)
    return examples


def _draft_graph(
    source: str, model: Any, real: Any, examples: list[np.ndarray], lift: Callable[..., ModelDraft]
) -> ModelDraft:
    """Translates the private `model`. `real` computes the same, and is only ever called."""
    refusals = []
    ways = _reader(source).transcriptions(model, examples)
    if not ways:
        raise _NoGraph("it cannot be told with which arguments this model was built", help=_WAY_ON)
    for transcribe in ways:
        try:
            return _draft_transcript(source, transcribe(), (model, real), examples, lift)
        except UnsupportedError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _draft_transcript(
    source: str,
    transcript: Transcript,
    models: tuple[Any, Any],
    examples: list[np.ndarray],
    lift: Callable[..., ModelDraft],
) -> ModelDraft:
    runner, (model, real) = installed.model_runner(source), models
    entry = transcript.load()
    try:
        instance = entry()
        runner.call(instance, examples)
    except Exception as error:
        raise UnsupportedError(
            f"the model cannot be rebuilt from its graph: {type(error).__name__}: {error}",
            help=_WAY_ON,
        ) from error
    counterparts = transcript.counterparts(instance)
    originals = runner.weights(model)
    for name, weight in runner.weights(instance).items():
        value = runner.read(originals[counterparts[name].name])
        runner.write(weight, value.T if counterparts[name].transposed else value)
    runner.load(instance, instance)  # Some layers compute from a copy, which loading renews.
    _require_same_outputs(source, real, instance, examples)
    for shapes in transcript.other_shapes:
        # A model may adapt itself to a size for good, as Swin does with its windows.
        spare = _reader(source).private_copy(model)
        _require_same_way(source, spare, instance, [*map(np.resize, examples, shapes)])
        del spare
    buffers.release(originals)
    draft = lift(entry, examples, init={}, weights=instance)
    # From here on the transcript is out of the picture: the proof is against the original.
    draft.source_model, draft.source_output = model, None
    draft.links = [_relink(link, counterparts) for link in draft.links]
    draft.notes += [Note("fixed", "graph", message) for message in transcript.frozen]
    return draft


def _require_same_outputs(source: str, real: Any, rebuilt: Any, examples: list[np.ndarray]) -> None:
    """Catches what a configuration or a graph fails to tell, also where nothing is verified."""
    expected, found = (_outputs(source, model, examples) for model in (real, rebuilt))
    if len(expected) != len(found) or not all(map(agree, expected, found)):
        raise UnsupportedError(
            "the model computes something else than its layers and their settings tell",
            help=_WAY_ON,
        )


def _require_same_way(source: str, model: Any, rebuilt: Any, inputs: list[np.ndarray]) -> None:
    """A graph holds one arm of a branch on a size. It must not answer for the other arm."""
    try:
        expected, found = (_outputs(source, side, inputs) for side in (model, rebuilt))
    except Exception:  # A size that either side rejects cannot give a wrong result.
        return
    if len(expected) != len(found) or not all(map(agree, expected, found)):
        raise UnsupportedError(
            f"for inputs of shape {some([str(x.shape) for x in inputs])}, the model takes another "
            "way than for the example, and its graph shows only one",
            help=_WAY_ON,
        )


def _outputs(source: str, model: Any, inputs: list[np.ndarray]) -> list[np.ndarray]:
    with installed.model_probes(source).pinned([], mark=False):  # Some draw noise in inference too.
        return trees.leaves(installed.model_runner(source).call(model, inputs))


def _relink(link: WeightLink, counterparts: Mapping[str, Counterpart]) -> WeightLink:
    parts = [counterparts[name] for name in link.sources]

    def convert(values: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return link.convert([x.T if part.transposed else x for x, part in zip(values, parts)])

    return dataclasses.replace(link, sources=tuple(part.name for part in parts), convert=convert)
