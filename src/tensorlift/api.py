"""The two translations. Each drafts code, then runs that very text against its source."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import gc
import inspect
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorlift import construction, options, progress
from tensorlift.checking import citations, lines, parity
from tensorlift.checking.failures import (
    is_users,
    is_users_fault,
    silence,
    source_failure,
    summarize,
)
from tensorlift.checking.functions import FunctionPair, check_functions
from tensorlift.checking.models import check_models
from tensorlift.checking.pair import ModelPair, Side
from tensorlift.checking.report import Check, Listing, Report, Verdict
from tensorlift.checking.tracing import build_with_sites
from tensorlift.drafts import FunctionDraft, ModelDraft
from tensorlift.errors import Error, MismatchError, SourceError, UsageError
from tensorlift.frameworks import installed, spilling
from tensorlift.frameworks.running import TrustedCheckpoint
from tensorlift.loading import entries
from tensorlift.loading.inputs import to_arrays
from tensorlift.results import (
    FunctionResult,
    GraphModelResult,
    ModelResult,
    ScriptResult,
    model_file,
)

_UNCHECKED = Check("outputs", Verdict.NOT_CHECKED, "verification was turned off")
# Above this many values, building the source once more only to name its lines takes too long.
_MOST_REBUILT = 5_000_000


def decompile(
    function: Any,
    *args: Any,
    to: str = "jax",
    source: str | None = None,
    name: str | None = None,
    static_argnums: int | Sequence[int] = (),
    dynamic_shapes: Any = None,
    simplify: bool = True,
    stabilize: bool = False,
    find_nan: bool = False,
    verify: bool = True,
    float64: bool = False,
) -> FunctionResult:
    """Turns a JAX, PyTorch or TensorFlow function into standalone source code.

    Args:
        function: A function, such as `jax.grad(loss)` or `torch.func.grad(loss)`, a closed jaxpr,
            or `"file.py:name"`.
        args: Example arguments.
        to: `"jax"`, `"numpy"`, `"torch"`, `"tensorflow"` or `"onnx"`.
        source: `"jax"`, `"torch"` or `"tensorflow"`, where neither `args` nor the code tells.
        name: The name of the printed function.
        static_argnums: The arguments that are not arrays, as for `jax.jit`.
        dynamic_shapes: The sizes that are to stay free.
        simplify: `False` prints the literal form, one line per operation.
        stabilize: Rewrites forms that are known to overflow or cancel.
        find_nan: Sets the result's `nan` to the first line that yields a NaN or an infinity.
        verify: Runs the printed code against `function`.
        float64: Repeats the comparison in double precision.

    Raises:
        MismatchError: The printed code disagrees with `function`.
        Error: `function` cannot be translated.
    """
    target = options.function_target(to)
    source = source and options.function_source(source)
    installed.require(target)
    if find_nan and target == "onnx":
        raise UsageError("`find_nan` follows lines of Python", help="choose another target for it")
    static = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
    with entries.opened(function, "function") as function, as_errors():
        from tensorlift.decompilation import draft_function
        from tensorlift.loading.detecting import source_of

        progress.step("translating")
        draft = draft_function(
            function,
            args,
            source=source or source_of(function, args),
            target=target,
            name=name,
            static_argnums=static,
            dynamic_shapes=dynamic_shapes,
            simplify=simplify,
            stabilize=stabilize,
        )
        report = Report(draft.name, draft.source, target, notes=list(draft.notes))
        report.source_listing = listing(file_of(function))
        result = FunctionResult(draft.name, target, draft.code, report, draft.constants)
        result.exported = draft.exported
        report.target_listing = Listing(result.file_name, draft.code)
        if not draft.exported:
            report.cited_lines = citations.cited_lines(draft.code, draft.tree)
        if find_nan:
            from tensorlift import nans

            result.nan = nans.find_nan(draft)
        progress.step("checking")
        report.checks = [_UNCHECKED]
        if verify:
            report.checks = _check_function(draft, result, stabilize, float64)
            _name_saved_file(report, result.private_folder)
    require_agreement(result)
    return result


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
    with opened as entry, as_errors(), _sparing(entry, weights, target, verify):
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
            stack.enter_context(spilling.spilled())
            # A PyTorch source has imported its framework by now.
            for framework in ({"torch"} & sys.modules.keys()) | ({"flax"} & {target}):
                probes: Any = installed.model_probes(framework)
                stack.enter_context(probes.hollow())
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


def listing(file: str | None) -> Listing | None:
    text = "".join(linecache.getlines(file)) if file else ""
    return Listing(file, text) if file and text else None


def beside_sources(
    draft: ModelDraft, files: Iterable[Listing]
) -> list[tuple[Listing | None, Listing]]:
    """Each of the output's further `files`, after the source's file of the same name."""
    sources = {os.path.basename(file): file for file in draft.source_files}
    return [(listing(sources.get(os.path.basename(file.file))), file) for file in files]


@contextlib.contextmanager
def as_errors() -> Iterator[None]:
    """Makes whatever goes wrong inside the block a `tensorlift.Error`."""
    try:
        yield
    except Error:
        raise
    except RecursionError as error:
        raise SourceError(
            "the program nests too deeply to be translated",
            help="split its longest expression, or shorten its deepest chain of calls",
        ) from error
    except (Exception, SystemExit) as error:
        if is_users_fault(error):
            raise source_failure(error, "the source fails") from error
        raise Error(
            f"tensorlift failed with {summarize(error)}",
            help="check the example inputs; if they are right, this is a fault of tensorlift's, "
            "and `--verbose` prints the traceback to report",
        ) from error


def file_of(function: Any) -> str | None:
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    return code.co_filename if code and is_users(code.co_filename) else None


def _check_function(
    draft: FunctionDraft, result: FunctionResult, stabilized: bool, float64: bool
) -> list[Check]:
    try:
        printed = result.function
    except Exception as error:
        return [Check("outputs", Verdict.FAILED, f"the code fails to load: {summarize(error)}")]
    pair = FunctionPair(draft.source, draft.original, draft.target, printed, draft.args)
    pair.static, pair.stabilized, pair.resized = draft.static_argnums, stabilized, draft.resized
    pair.declared = {note.topic for note in draft.notes if note.kind == "declared"}
    pair.traits = draft.traits
    checks = check_functions(pair, float64=float64)
    result.report.first_difference = lines.between_functions(pair, checks[0])
    return checks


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
        gc.collect()
        try:
            with silence(), installed.undrawn(draft.target):
                model, sites = build_with_sites(draft.target, result.load)
        except Exception as error:
            reason = f"the code fails to load: {summarize(error)}"
            report.checks = [Check("outputs", Verdict.FAILED, reason)]
            _name_saved_file(report, result.private_folder)
            return
        pair = pair_of(draft, Side(draft.target, model))
        pair.target.sites = sites
        find_sites(pair.source, entry, init)
        runs = check_models(pair, draft.inputs, report, float64=float64)
        _name_saved_file(report, result.private_folder)
    else:
        pair = pair_of(draft, Side(draft.target, draft.target_model))
        runs = [(draft.inputs, pair.source.call(draft.inputs))]
        report.checks = [_UNCHECKED]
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


def _name_saved_file(report: Report, private: Path) -> None:
    """The checks ran a private copy of the code, whose folder means nothing to the user."""

    def renamed(value: Any) -> Any:
        if type(value) is str:
            return value.replace(os.path.join(private, ""), "")
        if isinstance(value, list):
            return [renamed(item) for item in value]
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return dataclasses.replace(value, **{k: renamed(v) for k, v in vars(value).items()})
        return value

    report.checks, report.layers = renamed(report.checks), renamed(report.layers)
    report.first_difference = renamed(report.first_difference)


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


def require_agreement(result: FunctionResult | ModelResult | ScriptResult) -> None:
    report = result.report
    if report.ok:
        return
    first = report.failures[0]
    place = report.first_difference and report.first_difference.source
    raise MismatchError(
        f"the translation of `{result.name}` disagrees with its source in its {first.name}: "
        f"{first.reason}" + (f"; it first differs at {place}" if place else ""),
        result=result,
        report=report,
        origin=place.origin if place else None,
        help="this is a fault of tensorlift's; `--no-verify` (`verify=False`) yields the code "
        "anyway, to correct by hand and to check with `tensorlift verify`",
    )
