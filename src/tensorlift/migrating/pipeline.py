"""The model pipeline: record a run, translate, print, and carry the weights over."""

from __future__ import annotations

import importlib
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tensorlift.drafts import ModelDraft, WeightLink
from tensorlift.errors import Error, SourceError, UnsupportedError, UsageError
from tensorlift.frameworks import installed
from tensorlift.lifting.custom import temporary_rules
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.recording import Recorder
from tensorlift.lifting.sources import Sources, is_users, path_of
from tensorlift.loading.entries import origin_of_definition
from tensorlift.migrating import construction
from tensorlift.migrating.graph_targets import as_graph
from tensorlift.migrating.transfer import Side, build_twin, link_weights, with_copies
from tensorlift.migrating.translating import Job, Translation
from tensorlift.output.results import CODE_FILE
from tensorlift.passes.staging import Caution
from tensorlift.pivot.info import Origin, TensorType, info
from tensorlift.pivot.notes import Note
from tensorlift.printing.files import print_files
from tensorlift.printing.specialising import include_specialised_helpers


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
    """Translates a model class or builder function. Nothing is checked or saved yet.

    The other models of its file come along, unless it is to be `alone`.
    """
    sources = Sources(entry)
    source = construction.source_framework(sources)
    require_other_target(source, target)
    dialect: Dialect = importlib.import_module(f"tensorlift.frameworks.{source}.reading").DIALECT
    writer = installed.model_writer(target)
    runner = installed.model_runner(source)

    arguments = construction.with_randomness(entry, init)
    init = {k: v for k, v in init.items() if k not in construction.SEED_PARAMETERS.get(source, ())}
    sources.include([*init.values()])
    extras = [] if alone else sources.neighbours(dialect.owns)
    helpers = dialect.helpers.recognise([*sources.files.values()])
    extras = [node for node in extras if (sources.entry_file.path, node.name) not in helpers.names]
    recorder = Recorder(sources, dialect)
    with temporary_rules(helpers.rules), recorder.watching(), users_code(entry):
        model = entry(**arguments)
        if not runner.is_model(model):
            raise SourceError(
                f"`{sources.entry.name}` gives a {type(model).__name__}, which is not a model",
                origin=info(sources.entry).origin,
                help="name the model's class, or a function that returns the model",
            )
        examples = [*inputs] or stated_examples(
            runner.stated_inputs(model), info(sources.entry).origin
        )
        probes = installed.model_probes(source)
        with probes.observing(model, recorder.notice_call), recorder.changes.watching():
            output = runner.call(model, examples)
        examples = runner.as_received(model, examples)
        if any(word in x.text for x in sources.files.values() for word in dialect.mode_words):
            # A model that cannot train on the example, as with one row, is no worse off for it.
            with probes.preserved(model), recorder.filling_gaps(), suppress(Exception):
                runner.call(model, examples, training=True)
    if weights is not None:
        runner.load(model, weights)
    recorder.idle = {
        id(layer)
        for layer in runner.layers(model).values()
        if recorder.called.isdisjoint(map(id, runner.layers(layer).values()))
    }

    is_graph = target in installed.GRAPH_FRAMEWORKS
    if is_graph:  # It has no classes, and holds only what is called.
        style, extras = "keep", []
    types = [TensorType(example.shape, example.dtype.name) for example in examples]
    job = Job(sources, dialect, recorder, writer, init, types, layout == "native", style, extras)
    job.model = model
    failures: list[UnsupportedError] = []
    # A size that was worked out wrongly shows in the weights, and is then left to the first call.
    cautions = [*Caution] if job.works_out_sizes else [job.caution]
    while cautions:
        job.caution = cautions[0]
        with temporary_rules(helpers.rules):
            translation = _translate(job)
        try:
            copies = translation.unit.values.open_copies(recorder.copies)
            sites = with_copies(runner, job.sites(translation.unit), copies)
            given = translation, (source, model, sites), examples
            twin, links, modules = (
                as_graph(target, job, *given, output) if is_graph else _as_code(target, *given)
            )
            break
        except UnsupportedError as failure:
            failures.append(failure)
            # A writer may know a plainer spelling for something that it has remarked on.
            if plainer := hasattr(job.writer, "retreat") and job.writer.retreat(translation.notes):
                job.writer = plainer
            else:
                del cautions[0]
    else:
        raise failures[0]
    # A call may change a buffer, and the next one then answers otherwise.
    is_current = weights is None and all(x.role != "fixed" for x in probes.describe(model).values())
    return ModelDraft(
        name=sources.entry.name,
        source=source,
        target=target,
        code=modules.pop(CODE_FILE),
        modules=modules,
        source_files=[*translation.unit.comments()],
        inputs=examples,
        source_model=model,
        target_model=twin,
        links=links,
        input_orders=translation.boundary.inputs,
        output_orders=translation.boundary.outputs,
        habits=translation.habits,
        source_output=output if is_current else None,
        notes=translation.notes,
    )


def _as_code(
    target: str, translation: Translation, source: Side, examples: Sequence[np.ndarray]
) -> tuple[Any, list[WeightLink], dict[str, str]]:
    """An instance of the translation with the source's weights, their links, and its files."""
    orders = zip(examples, translation.boundary.inputs)
    moved = [x if order is None else x.transpose(order) for x, order in orders]
    twin, made = build_twin(translation.tree, target, moved)
    links = link_weights(source, (target, twin, made))
    message = "the source never uses the weights of a layer made here, so they keep fresh values"
    unused = dict.fromkeys(link.origin for link in links if not link.sources and link.origin)
    translation.notes += [Note("changed", "unused", message, origin) for origin in unused]
    files = [*translation.unit.comments()]
    # A transcript is no file of the user's, so what it borrows has no neighbours to stay with.
    modules = print_files(translation.tree, files if os.path.isfile(files[0]) else files[:1])
    return twin, links, modules


def _translate(job: Job) -> Translation:
    try:
        translation = job.translate()
        include_specialised_helpers(translation.tree)
        return translation
    except (Error, RecursionError):
        raise
    except Exception as error:  # As a refusal, it leaves the way through the graph open.
        raise UnsupportedError(
            f"tensorlift fails on this source with {type(error).__name__}: {error}",
            origin=info(job.sources.entry).origin,
            help="this is a fault of tensorlift's; `--verbose` prints the traceback to report",
        ) from error


def require_other_target(source: str, target: str) -> None:
    if source == target:
        raise UsageError(
            f"the model is written in {installed.TITLES[source]} already",
            help="choose another target",
        )


def stated_examples(
    stated: Sequence[tuple[tuple[int | None, ...], str]], origin: Origin | None = None
) -> list[np.ndarray]:
    """An example for each input that a model declares, by shape and dtype."""
    if not stated:
        raise SourceError(
            "the model does not state its input",
            origin=origin,
            help="give an example, such as `--input 2x3x32x32`",
        )
    random, examples = np.random.default_rng(0), []
    for shape, dtype in stated:
        sizes = (2, *(size or 32 for size in shape[1:]))
        values = random.normal(size=sizes) if "float" in dtype else random.integers(0, 2, sizes)
        examples.append(values.astype(dtype))
    return examples


@contextmanager
def users_code(entry: Any) -> Iterator[None]:
    """Reports what the user's code raises as an error at its own line."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if is_users(frame.filename, path_of(entry))]
        origin = Origin(own[-1].filename, own[-1].lineno or 1) if own else None
        # A functional model fails with none of the user's lines running.
        origin = origin or origin_of_definition(entry)
        raise SourceError(
            f"the model fails on the example: {type(error).__name__}: {error}",
            origin=origin,
            help="check the constructor's arguments, and the shape and dtype of the input",
        ) from error
