"""Migrating a whole training script, and holding its first steps to the source's."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from tensorlift import options, progress
from tensorlift.api.models import make_draft
from tensorlift.api.outcomes import as_errors, require_agreement
from tensorlift.checking.report import TRAINING, Check, Listing, Report, Verdict
from tensorlift.drafts import ModelDraft
from tensorlift.frameworks import installed
from tensorlift.loading import files
from tensorlift.output.folders import SavedScript
from tensorlift.output.results import ScriptResult

_TARGETS = ("torch", "keras", "flax")


def migrate_script(
    path: str | os.PathLike[str], *arguments: str, to: str, verify: bool = True
) -> ScriptResult:
    """Turns a training script into another framework's, with its own functions and comments.

    The script is run up to its first steps, and what it writes meanwhile is thrown away. A part
    without a translation is marked in the code, and listed in the result's `marked`.

    Args:
        path: The script.
        arguments: Its command line.
        to: `"torch"`, `"keras"` or `"flax"`.
        verify: Runs the first steps of both scripts from the same weights and batches.

    Raises:
        MismatchError: The two scripts train differently.
        Error: The script or one of its models cannot be translated.
    """
    result = _migrated(Path(path), arguments, to, verify)
    require_agreement(result)
    return result


def verify_saved(saved: SavedScript) -> Report:
    """Checks a saved script as it now stands against its source."""
    if not saved.original.is_file():
        missing = Check(TRAINING, Verdict.NOT_CHECKED, f"the source {saved.original} is gone")
        return Report(saved.translation.name, "its source", saved.target, [missing])
    edited = Listing(str(saved.translation), files.text_of(saved.translation))
    return _migrated(saved.original, saved.arguments, saved.target, True, edited).report


def _migrated(
    path: Path, arguments: Any, to: str, verify: bool, edited: Listing | None = None
) -> ScriptResult:
    from tensorlift.checking.scripts import Program, check_training
    from tensorlift.scripting.pipeline import draft_script
    from tensorlift.scripting.running import Launch

    target = options.model_target(to)
    options.require_choice("to", target, _TARGETS)
    installed.require(target)

    def translate(maker: Any, inputs: list[np.ndarray], init: dict[str, Any]) -> ModelDraft:
        return make_draft(maker, inputs, target, init, alone=True)

    with as_errors():
        launch = Launch(path.resolve(), [*map(str, arguments)])
        draft = draft_script(launch, target, translate)
        report = Report(path.name, draft.source, target, notes=draft.notes)
        report.source_listing = Listing(str(launch.path), draft.text)
        report.target_listing = written = edited or Listing(path.name, draft.code)
        report.checks = [Check(TRAINING, Verdict.NOT_CHECKED, "verification was turned off")]
        if verify:
            progress.step("comparing the first steps")
            source = Program(draft.source, draft.text, str(launch.path))
            translation = Program(target, written.text, f"{written.file} (translated)")
            links = [model.links for model in draft.models]
            report.checks = [check_training(source, translation, launch, links, draft.notes)]
    recipe = {"script": launch.path, "arguments": launch.arguments}
    return ScriptResult(path.name, target, draft.code, report, draft.siblings, recipe)
