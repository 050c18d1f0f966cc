"""`migrate`: drafts a model, then runs that very text against its source."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorlift import options, progress
from tensorlift.api.listings import beside_sources, listing
from tensorlift.api.outcomes import UNCHECKED, as_errors, name_saved_file, require_agreement
from tensorlift.checking import parity
from tensorlift.checking.failures import (
    silence,
    summarize,
)
from tensorlift.checking.models import check_models
from tensorlift.checking.pair import ModelPair, Side
from tensorlift.checking.report import Check, Listing, Report, Verdict
from tensorlift.checking.tracing import build_with_sites
from tensorlift.drafts import ModelDraft
from tensorlift.errors import SourceError
from tensorlift.frameworks import buffers, installed, spilling
from tensorlift.frameworks.checkpoints import TrustedCheckpoint, shard_index
from tensorlift.frameworks.precision import full_precision
from tensorlift.loading import entries
from tensorlift.loading.inputs import to_arrays
from tensorlift.migrating import construction
from tensorlift.output.results import (
    GraphModelResult,
    ModelResult,
    model_file,
)

# Above this many values, building the source once more only to name its lines takes too long.
_MOST_REBUILT = 5_000_000


def migrate(
    model: Any,
    *inputs: Any,
    to: str,
    init: Mapping[str, Any] | None = None,
    weights: Any = None,
    layout: str = "keep",
    style: str = "keep",
    verify: bool = True,
    float64: bool = False,
    trust_pickle: bool = False,
) -> ModelResult:
    """Turns a model into another framework's source code, or into ONNX, with its weights.

    Args:
        model: A model class, a function that builds one, a live model, `"file.py:Name"`, or a
            saved model's file.
        inputs: Example inputs, as arrays, tensors or specs such as `"f32[2,3,32,32]"`.
        to: `"torch"`, `"keras"`, `"flax"` or `"onnx"`.
        init: The constructor's arguments.
        weights: A live model of the same class, or the path of a checkpoint.
        layout: `"keep"` takes and returns the same arrays; `"native"` follows the target's custom.
        style: `"keep"`, `"subclass"` or `"sequential"`.
        verify: Runs the printed code against `model`.
        float64: Repeats the comparison in double precision.
        trust_pickle: Lets a checkpoint run code while it is loaded.

    Raises:
        MismatchError: The printed code disagrees with `model`.
        Error: `model` cannot be translated.
    """
    target = options.model_target(to)
    options.require_choice("layout", layout, ("keep", "native"))
    options.require_choice("style", style, ("keep", "subclass", "sequential"))
    installed.require(target)
    init, arrays = dict(init or {}), to_arrays(inputs)
    progress.step("loading the source")
    opened = entries.opened(model, "model", trusted=trust_pickle)
    with opened as entry, as_errors(), full_precision(), _sparing(entry, weights, target, verify):
        settings: dict[str, Any] = {"layout": layout, "style": style}
        draft = make_draft(entry, arrays, target, init, weights, trust_pickle, **settings)
        report = Report(draft.name, draft.source, target, notes=list(draft.notes))
        report.source_listing = listing(next(iter(draft.source_files), None))
        report.target_listing = Listing(model_file(target), draft.code)
        runner = installed.model_runner(target)
        kind = GraphModelResult if target in installed.GRAPH_FRAMEWORKS else ModelResult
        result = kind(draft.name, target, draft.code, report, runner.WEIGHTS_FILE)
        result.modules = draft.modules
        report.further_listings = beside_sources(
            draft, [Listing(*file) for file in draft.modules.items()]
        )
        result.recipe = {**_recipe(model, entry, init, weights), **settings}
        result.recipe["input_orders"] = [order and list(order) for order in draft.input_orders]
        progress.step("writing the weights")
        runner.save(draft.target_model, result.weights_path)
        _check_model(draft, result, entry, init, verify, float64)
    require_agreement(result)
    return result


@contextlib.contextmanager
def _sparing(entry: Any, weights: Any, target: str, verify: bool) -> Iterator[None]:
    """Keeps the large weights of a checkpoint out of memory. The checks would need them there."""
    with contextlib.ExitStack() as stack:
        is_stored = isinstance(weights, str | os.PathLike) and target != "torch"
        if is_stored and not verify and installed.framework_of_model(entry) is None:
            stack.enter_context(spilling.spilled(with_target=bool(shard_index(weights))))
            if "torch" in sys.modules:  # A PyTorch source has imported its framework by now.
                stack.enter_context(installed.model_probes("torch").undrawn())
        yield


def make_draft(
    entry: Any,
    inputs: list[np.ndarray],
    target: str,
    init: dict[str, Any],
    weights: Any = None,
    trusted: bool = False,
    *,
    layout: str = "keep",
    style: str = "keep",
    alone: bool = False,
) -> ModelDraft:
    """Translates a model that is already loaded."""
    from tensorlift.fallback.routing import draft_model

    if installed.framework_of_model(entry) is None:
        if not callable(entry):
            raise SourceError(
                f"this is no model, but of the type `{type(entry).__name__}`",
                help="name a model class, a function that builds a model, or a live model",
            )
        entry, init = construction.without_partial(entry, init)
        entries.require_arguments(entry, construction.with_randomness(entry, init))
    if trusted and isinstance(weights, str | os.PathLike):
        weights = TrustedCheckpoint(os.fspath(weights))
    installed.model_runner(target)
    progress.step("translating")
    draft = draft_model(
        entry,
        inputs,
        target=target,
        init=init,
        weights=weights,
        layout=layout,
        style=style,
        alone=alone,
    )
    # NumPy's default is float64, which Keras narrows unasked and PyTorch refuses.
    draft.inputs = installed.model_runner(draft.source).as_received(
        draft.source_model, draft.inputs
    )
    return draft


def pair_of(draft: ModelDraft, target: Side) -> ModelPair:
    """The draft's source beside `target`, which is an instance of its code."""
    source = Side(draft.source, draft.source_model, draft.source_files)
    for link in (link for link in draft.links if link.sources):
        path = source.paths.get(id(source.info[link.sources[0]].layer))
        if path and link.origin:
            source.sites.setdefault(path, link.origin)
    orders = draft.input_orders, draft.output_orders
    return ModelPair(source, target, draft.links, *orders, notes=draft.notes)


def _check_model(
    draft: ModelDraft,
    result: ModelResult,
    entry: Any,
    init: dict[str, Any],
    verify: bool,
    float64: bool,
) -> None:
    report = result.report
    if verify:
        progress.step("loading the translation")
        draft.target_model = None  # Its memory is needed, and only the printed file counts.
        buffers.release(installed.model_runner(draft.source).weights(draft.source_model))
        try:
            with silence():
                model, sites = build_with_sites(draft.target, result.load)
        except Exception as error:
            reason = f"the code fails to load: {summarize(error)}"
            report.checks = [Check("outputs", Verdict.FAILED, reason)]
            name_saved_file(report, result.private_folder)
            return
        pair = pair_of(draft, Side(draft.target, model))
        pair.target.sites = sites
        find_sites(pair.source, entry, init)
        runs = check_models(pair, draft.inputs, report, float64=float64)
        name_saved_file(report, result.private_folder)
    else:
        pair = pair_of(draft, Side(draft.target, draft.target_model))
        known = draft.source_output
        runs = [(draft.inputs, pair.source.call(draft.inputs) if known is None else known)]
        report.checks = [UNCHECKED]
    result.companions = {
        parity.DATA_FILE: parity.data(pair, runs, report),
        parity.TEST_FILE: parity.test_file(draft.target, len(runs)).encode(),
    }


def find_sites(source: Side, entry: Any, init: dict[str, Any]) -> None:
    """Learns which line makes each layer of `source`, by building the model once more."""
    small = sum(map(source.size, source.weights)) <= _MOST_REBUILT
    if small and installed.framework_of_model(entry) is None:
        with silence(), contextlib.suppress(Exception):  # Then the lines of the calls will do.
            _, sites = build_with_sites(source.framework, lambda: construction.build(entry, init))
            source.sites = sites | source.sites


def _recipe(reference: Any, entry: Any, init: dict[str, Any], weights: Any) -> dict[str, Any]:
    """What `verify` needs to load the source again, as far as it can be written down."""
    recipe: dict[str, Any] = {}
    if isinstance(reference, str | os.PathLike):
        file, name = entries.split(reference)
        recipe.update(file=file.resolve(), name=name)
    elif place := entries.locate(entry):
        recipe.update(file=Path(place[0]).resolve(), name=place[1])
    with contextlib.suppress(ValueError, SyntaxError):
        ast.literal_eval(repr(init))
        recipe["init"] = repr(init)
    if isinstance(weights, str | os.PathLike):
        recipe["weights"] = Path(weights).resolve()
    return recipe
