"""`decompile`: drafts a function, then runs that very text against its source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlift import options, progress
from tensorlift.api.listings import file_of, listing
from tensorlift.api.outcomes import UNCHECKED, as_errors, name_saved_file, require_agreement
from tensorlift.checking import citations, lines
from tensorlift.checking.failures import (
    summarize,
)
from tensorlift.checking.functions import FunctionPair, check_functions
from tensorlift.checking.report import Check, Listing, Report, Verdict
from tensorlift.drafts import FunctionDraft
from tensorlift.errors import UsageError
from tensorlift.frameworks import installed
from tensorlift.loading import entries
from tensorlift.output.results import (
    FunctionResult,
)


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
        from tensorlift.decompiling.pipeline import draft_function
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
            from tensorlift.decompiling import nans

            result.nan = nans.find_nan(draft)
        progress.step("checking")
        report.checks = [UNCHECKED]
        if verify:
            report.checks = _check_function(draft, result, stabilize, float64)
            name_saved_file(report, result.private_folder)
    require_agreement(result)
    return result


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
