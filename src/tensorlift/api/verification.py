"""The verifier by itself: for a port made by hand, and for a saved folder after edits."""

from __future__ import annotations

import contextlib
import linecache
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorlift import options, progress, trees
from tensorlift.api import listings, scripts
from tensorlift.api.models import find_sites, make_draft, pair_of
from tensorlift.api.outcomes import as_errors
from tensorlift.checking import parity, ports
from tensorlift.checking.failures import silence, source_failure
from tensorlift.checking.function_ports import check_function_port, framework_of_function
from tensorlift.checking.functions import FunctionPair
from tensorlift.checking.models import check_models
from tensorlift.checking.pair import Arrays, Side, reorder
from tensorlift.checking.report import Check, Listing, Report, Verdict
from tensorlift.checking.tracing import build_with_sites
from tensorlift.errors import Error, SourceError, UsageError
from tensorlift.frameworks import installed
from tensorlift.frameworks.precision import full_precision
from tensorlift.frameworks.running import nested_like
from tensorlift.loading import entries, files
from tensorlift.loading.inputs import is_spec, to_arrays
from tensorlift.output.folders import SavedFolder, SavedScript, open_folder
from tensorlift.output.importing import import_file
from tensorlift.output.results import model_file

_DECLARABLE = ("padding-gradient", "tie-gradient", "dropout-mask", "regularizers")


def verify(
    original: Any,
    port: Any = None,
    *inputs: Any,
    layout: str | None = None,
    declared: Collection[str] = (),
    copy_weights: bool = False,
    frameworks: tuple[str, str] | None = None,
    float64: bool = False,
    trust_pickle: bool = False,
) -> Report:
    """Checks any two models or functions against each other, and leaves them as they were.

    Given only a folder that `migrate` saved, it checks that folder's code as it now stands.

    Args:
        original: A live model or a function; or the path of a saved folder.
        port: What should agree with `original`.
        inputs: Example inputs for `original`.
        layout: Whether `port` takes the same arrays (`"keep"`) or has its framework's order of
            axes (`"native"`). By default the one in which it comes closer.
        declared: Differences in training to accept if they are as predicted: `padding-gradient`,
            `tie-gradient`, `dropout-mask` and `regularizers`.
        copy_weights: Accepts a `port` that holds unrelated weights, if it agrees with those of
            `original` copied in.
        frameworks: Those of two functions, where their code does not show them.
        float64: Repeats the comparison in double precision.
        trust_pickle: Lets the source's checkpoint of a saved folder run code while it is loaded.
    """
    with as_errors():
        if port is None and isinstance(original, str | os.PathLike):
            return _verify_folder(Path(original), float64, trust_pickle)
        for value in (original, port):
            if not callable(value) or isinstance(value, type):
                raise UsageError(
                    f"cannot verify {value!r}", help="pass two live models or functions"
                )
        for topic in declared:
            options.require_choice("declared", topic, _DECLARABLE)
        options.require_choice("layout", layout or "keep", ("keep", "native"))
        name = getattr(original, "__name__", type(original).__name__)
        first, second = map(installed.framework_of_model, (original, port))
        if first is None or second is None:
            return _verify_functions(name, original, port, inputs, frameworks, float64)
        source, target = (
            Side(framework, model, ports.own_files(framework, model))
            for framework, model in ((first, original), (second, port))
        )
        report = Report(name, first, second)
        report.source_listing, report.target_listing = (
            listings.listing(next(iter(ports.own_files(side.framework, side.model)), None))
            for side in (source, target)
        )
        nested = any(value is None or isinstance(value, Mapping) for value in inputs)
        with nested_like(inputs) if nested else contextlib.nullcontext():
            ports.check_port(
                source,
                target,
                example_for(source, trees.leaves(inputs) if nested else inputs),
                report,
                layout=layout,
                declared=declared,
                copy_weights=copy_weights,
                float64=float64,
            )
        return report


def example_for(side: Side, inputs: Sequence[Any]) -> Arrays:
    """The inputs as arrays, or else samples of those that the model states."""
    stated = side.runner.stated_inputs(side.model)
    specs = [
        f"{dtype}[{','.join(str(size or f'size{axis}') for axis, size in enumerate(shape))}]"
        for shape, dtype in stated
    ]
    if not inputs and not specs:
        raise UsageError(
            "the model does not state its input", help="give an example, as in `--input 2x3x32x32`"
        )
    return side.runner.as_received(side.model, to_arrays(inputs or specs))


def _verify_functions(
    name: str,
    original: Any,
    port: Any,
    inputs: Sequence[Any],
    frameworks: tuple[str, str] | None,
    float64: bool,
) -> Report:
    given = [to_arrays([value])[0] if is_spec(value) else value for value in inputs]
    # A plain integer, flag or word is an option, such as an axis, rather than an array.
    static = [index for index, value in enumerate(given) if type(value) in (bool, int, str)]
    first, second = frameworks or (
        installed.framework_of_model(side) or framework_of_function(side, given, static)
        for side in (original, port)
    )
    for framework in (first, second):
        options.require_choice("frameworks", framework, tuple(installed.TITLES))

    def converted(leaf: Any) -> Any:
        foreign = installed.framework_of_value(leaf) not in (None, first)
        return to_arrays([leaf])[0] if foreign or is_spec(leaf) else leaf

    args = [trees.map_leaves(converted, value) for value in given]
    pair = FunctionPair(first, _as_function(original), second, _as_function(port), args, static)
    pair.by_hand = True
    report = Report(name, first, second)
    check_function_port(pair, report, float64=float64)
    report.source_listing, report.target_listing = (
        listings.listing(listings.file_of(function)) for function in (original, port)
    )
    return report


def _as_function(value: Any) -> Any:
    """A model as a function of its inputs in inference mode, to stand beside a function."""
    framework = installed.framework_of_model(value)
    if framework is None:
        return value
    return lambda *tensors: installed.model_runner(framework).apply(value, tensors, training=False)


def _verify_folder(folder: Path, float64: bool, trusted: bool) -> Report:
    saved = open_folder(folder)
    if isinstance(saved, SavedScript):
        return scripts.verify_saved(saved)
    installed.model_runner(saved.target)
    progress.step("loading the translation")
    load = _load_graph if saved.target in installed.GRAPH_FRAMEWORKS else _load_code
    report = Report(saved.name, saved.source, saved.target)
    target, report.target_listing = load(saved.path / model_file(saved.target), saved.target)
    with silence(), full_precision():
        stored = parity.check_stored(target, saved.examples)
    try:
        _check_against_source(saved, target, report, float64, trusted)
    except Error as error:
        report.checks = [Check("against the source", Verdict.NOT_CHECKED, error.cause)]
    report.checks.insert(0, stored)
    return report


def _load_code(code: Path, framework: str) -> tuple[Side, Listing | None]:
    files.parse(code)
    linecache.checkcache()  # Its other files may have been edited too.
    try:
        with silence():
            model, sites = build_with_sites(framework, import_file(code).load_model)
    except Exception as error:
        advice = "correct the edit; layers with weights must still fit the weights file"
        raise source_failure(error, f"{code} fails to load", advice) from error
    target = Side(framework, model, [str(code)])
    target.sites = sites
    return target, listings.listing(str(code))


def _load_graph(file: Path, framework: str) -> tuple[Side, Listing | None]:
    runner = installed.graph_runner(framework)
    model = runner.open_model(file)
    return Side(framework, model), Listing(file.name, runner.as_text(model))


def _check_against_source(
    saved: SavedFolder, target: Side, report: Report, float64: bool, trusted: bool
) -> None:
    recipe = saved.recipe
    if recipe is None:
        raise SourceError("it was given as live objects, which cannot be loaded again")
    init, weights = recipe.init, recipe.weights
    settings: dict[str, Any] = {"layout": recipe.layout, "style": recipe.style}
    inputs = reorder(saved.examples.runs[0][0], recipe.input_orders, back=True)
    progress.step("loading the source")
    with entries.opened(recipe.reference, "model", trusted=trusted) as entry:
        # Translating again yields the mapping of the weights, and the declared differences.
        draft = make_draft(entry, inputs, target.framework, init, weights, trusted, **settings)
        report.notes = list(draft.notes)
        report.source_listing = listings.listing(next(iter(draft.source_files), None))
        beside = (listings.listing(str(saved.path / name)) for name in draft.modules)
        report.further_listings = listings.beside_sources(draft, filter(None, beside))
        pair = pair_of(draft, target)
        find_sites(pair.source, entry, init)
        drafted = Side(draft.target, draft.target_model)
        if all(
            n in target.weights and target.shape(n) == drafted.shape(n) for n in drafted.weights
        ):
            if weights is None:  # The saved ones were checked against the stored outputs.
                pair.carry_weights_over()
            check_models(pair, draft.inputs, report, float64=float64)
        else:
            topics = [note.topic for note in draft.notes if note.kind == "declared"]
            ports.check_port(
                pair.source,
                target,
                draft.inputs,
                report,
                layout=recipe.layout,
                copy_weights=weights is None,
                declared=topics,
                float64=float64,
            )
