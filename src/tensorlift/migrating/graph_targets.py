"""The last step of a migration to a target that is a graph: the program is run, not printed."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlift.drafts import WeightLink
from tensorlift.errors import UnsupportedError, one_line
from tensorlift.frameworks import installed
from tensorlift.frameworks.graph_writing import GraphJob, GraphWriter
from tensorlift.migrating.free_sizes import NamedShape, named_shapes
from tensorlift.migrating.transfer import Side, require_linked, weights_by_site
from tensorlift.migrating.translating import Job, Translation
from tensorlift.output.results import CODE_FILE
from tensorlift.pivot.info import TensorType


def as_graph(
    target: str,
    job: Job,
    translation: Translation,
    source: Side,
    examples: Sequence[np.ndarray],
    output: Any,
) -> tuple[Any, list[WeightLink], dict[str, str]]:
    """The live graph, the links of its weights, and its text in the place of the code."""
    framework, model, _ = source
    shapes = _free_shapes(framework, model, examples, output)
    orders = [order or range(x.ndim) for x, order in zip(examples, translation.boundary.inputs)]
    request = GraphJob(
        job.sources.entry.name,
        translation.tree,
        [TensorType(x.transpose(order).shape, x.dtype.name) for x, order in zip(examples, orders)],
        [tuple(shape[axis] for axis in order) for shape, order in zip(shapes, orders)],
        weights_by_site(source, job.sites(translation.unit)),
    )
    writer: GraphWriter = job.writer
    written = writer.write_graph(request)
    require_linked(source, {name for link in written.links for name in link.sources})
    _require_running(target, written.model, [x.transpose(o) for x, o in zip(examples, orders)])
    # Other notes are about training, about other arguments, or about code that inference skips.
    translation.notes = [
        note
        for note in translation.notes
        if note.kind == "unverified" and note.origin in written.reached
    ] + written.notes
    return written.model, written.links, {CODE_FILE: written.text}


def _require_running(target: str, model: Any, inputs: Sequence[np.ndarray]) -> None:
    try:
        installed.model_runner(target).call(model, inputs)
    except Exception as error:
        raise UnsupportedError(
            f"the translation does not run: {one_line(str(error))}",
            help="this is a fault of tensorlift; simpler tensor code around it may avoid it",
        ) from error


def _free_shapes(
    framework: str, model: Any, examples: Sequence[np.ndarray], output: Any
) -> list[NamedShape]:
    runner, probes = installed.model_runner(framework), installed.model_probes(framework)
    with probes.preserved(model):
        return named_shapes(functools.partial(runner.call, model), examples, output)
