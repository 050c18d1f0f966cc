"""Opens a folder that `migrate` saved, be it by an earlier release, or says what is wrong."""

from __future__ import annotations

import ast
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorlift import options
from tensorlift.checking import parity
from tensorlift.checking.report import FORMAT_VERSION
from tensorlift.errors import SourceError
from tensorlift.frameworks import installed
from tensorlift.output.results import REPORT_FILE, model_file

_AGAIN = "restore the file, or migrate again"


@dataclass(frozen=True)
class Recipe:
    """How to load the source again."""

    reference: str
    init: dict[str, Any]
    weights: Path | None
    layout: str
    style: str
    input_orders: list[tuple[int, ...] | None]


@dataclass(frozen=True)
class SavedFolder:
    path: Path
    name: str
    source: str
    target: str
    recipe: Recipe | None
    """`None` where the source was given as live objects."""
    examples: parity.Examples


@dataclass(frozen=True)
class SavedScript:
    translation: Path
    target: str
    original: Path
    arguments: list[str]


def open_folder(folder: Path) -> SavedFolder | SavedScript:
    report = folder / REPORT_FILE
    _require_files(folder, REPORT_FILE)
    try:
        content = json.loads(report.read_bytes())
        _require_known(report, content["format"], FORMAT_VERSION)
        name, source, target = (str(content[key]) for key in ("name", "source", "target"))
        if source not in installed.MODEL_FRAMEWORKS or target not in options.MODEL_TARGETS:
            raise ValueError(f"it is about {source} and {target}")
        if "script" in (fields := content["recipe"]):
            _require_files(folder, name)
            original = (folder.resolve() / fields["script"]).resolve()
            return SavedScript(folder / name, target, original, [*map(str, fields["arguments"])])
        recipe = _recipe(folder, fields)
    except (OSError, ValueError, SyntaxError, KeyError, TypeError) as error:
        raise _damaged(report, error) from None
    _require_files(folder, model_file(target), parity.DATA_FILE)
    data = folder / parity.DATA_FILE
    try:
        _require_known(data, parity.version_of(data), parity.FORMAT_VERSION)
        examples = parity.read(data)
    except parity.READ_ERRORS as error:
        raise _damaged(data, error) from None
    return SavedFolder(folder.absolute(), name, source, target, recipe, examples)


def _recipe(folder: Path, fields: dict[str, Any]) -> Recipe | None:
    if "file" not in fields or "init" not in fields:
        return None
    file = (folder.resolve() / fields["file"]).resolve()
    weights = folder.resolve() / fields["weights"] if "weights" in fields else None
    return Recipe(
        reference=f"{file}:{fields['name']}" if fields["name"] else str(file),
        init=dict(ast.literal_eval(fields["init"])),
        weights=weights if weights and weights.is_file() else None,
        layout=fields["layout"],
        style=fields["style"],
        input_orders=[order and tuple(order) for order in fields["input_orders"]],
    )


def _require_files(folder: Path, *names: str) -> None:
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise SourceError(
            f"{folder} is not a whole folder saved by `tensorlift migrate`: it lacks {missing[0]}",
            help=f"name the folder that holds the model, {REPORT_FILE} and {parity.DATA_FILE}",
        )


def _require_known(path: Path, version: Any, newest: int) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"its format is {version!r}")
    if version > newest:
        raise SourceError(
            f"{path} has format {version}, from a newer release; this one reads up to {newest}",
            help="upgrade tensorlift, or migrate again with this release",
        )


def _damaged(path: Path, error: Exception) -> SourceError:
    reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split(". ")[0]
    return SourceError(f"{path} is damaged: {reason}", help=_AGAIN)
