"""What `decompile` and `migrate` return: code that can be read, run and saved."""

from __future__ import annotations

import json
import os
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tensorlift.checking.report import Report
from tensorlift.errors import UsageError
from tensorlift.frameworks import installed
from tensorlift.frameworks.writing import Exported
from tensorlift.output import saving
from tensorlift.output.importing import Scratch, import_file
from tensorlift.pivot.notes import Note

REPORT_FILE = "report.json"
CODE_FILE = "model.py"


def model_file(target: str) -> str:
    """The name of the file that defines a saved model."""
    return f"model.{target}" if target in installed.GRAPH_FRAMEWORKS else CODE_FILE


@dataclass(repr=False, eq=False)
class _Result:
    name: str
    target: str
    code: str
    report: Report
    _scratch: Scratch = field(default_factory=Scratch, init=False)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.report.headline}>"

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    @property
    def private_folder(self) -> Path:
        """Where the code is imported from. It goes when nothing refers to the result any more."""
        return self._scratch.path

    def _import(self, file: str) -> types.ModuleType:
        path = self.private_folder / file
        path.write_bytes(self.code.encode())
        module = import_file(path)
        # Whatever the user keeps of the module keeps its file, for tracebacks and debuggers.
        vars(module)["__scratch__"] = self._scratch
        for name in [name for name in sys.modules if name.split(".")[0] == module.__package__]:
            weakref.finalize(self, sys.modules.pop, name, None)
        return module


@dataclass(repr=False, eq=False)
class FunctionResult(_Result):
    """A decompiled function."""

    constants: dict[str, np.ndarray] = field(default_factory=dict)
    """Large constants, which the code reads from a `.safetensors` file beside it."""
    nan: Any = None
    """With `find_nan`, the first line that yields a NaN or an infinity, if any does."""
    exported: Exported | None = None
    """For a target that is not Python: what is saved and run. `code` shows it as text."""

    @property
    def file_name(self) -> str:
        return self.name + (self.exported.suffix if self.exported else ".py")

    @cached_property
    def function(self) -> Callable[..., Any]:
        """`code`, imported. An exported function is written to a file, and loaded from there."""
        if self.exported:
            return self.exported.load(self.exported.write(self.private_folder / self.file_name)[0])
        if self.constants:
            (self.private_folder / f"{self.name}.safetensors").write_bytes(self._constants_file())
        function: Callable[..., Any] = getattr(self._import(self.file_name), self.name)
        return function

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Writes the code, and its large constants beside it. Only `force` replaces an edit."""
        path = Path(path)
        if path.suffix in {".py", ".onnx"} - {Path(self.file_name).suffix}:
            raise UsageError(
                f"the result for `to={self.target!r}` is no `{path.suffix}` file",
                help=f"name it like `{self.file_name}`, or choose another target",
            )
        if self.exported:
            scratch = Scratch()  # Its files refer to each other by their final names.
            written = self.exported.write(scratch.path / path.name)
            saving.save(path.parent, {file.name: file for file in written}, force=force)
            return path
        files: dict[str, saving.Content] = {path.name: self.code.encode()}
        if self.constants:
            files[path.with_suffix(".safetensors").name] = self._constants_file()
        saving.save(path.parent, files, force=force)
        return path

    def _constants_file(self) -> bytes:
        import safetensors.numpy

        # safetensors writes an array's memory as it lies, whatever its strides.
        arrays = {name: np.array(value, order="C") for name, value in self.constants.items()}
        return safetensors.numpy.save(arrays)


@dataclass(repr=False, eq=False)
class ModelResult(_Result):
    """A migrated model."""

    weights_file: str = ""
    modules: dict[str, str] = field(default_factory=dict)
    """The text of each file that `code` imports, where the source has several files."""
    companions: dict[str, bytes] = field(default_factory=dict)
    """The parity test and its data."""
    recipe: dict[str, Any] = field(default_factory=dict)
    """How to load the source again, for `verify` on the saved folder."""

    @property
    def weights_path(self) -> Path:
        """The converted weights, in a private folder until they are saved."""
        return self.private_folder / self.weights_file

    @cached_property
    def module(self) -> types.ModuleType:
        """`code`, imported."""
        for name, text in self.modules.items():
            (self.private_folder / name).write_bytes(text.encode())
        return self._import(CODE_FILE)

    @cached_property
    def model(self) -> Any:
        """The generated model with its weights, in inference mode."""
        return self.load()

    def load(self) -> Any:
        """A new instance from the written files, as the target's runner takes it."""
        return self.module.load_model()

    def _model_files(self) -> dict[str, saving.Content]:
        texts = {CODE_FILE: self.code, **self.modules}
        files: dict[str, saving.Content] = {name: text.encode() for name, text in texts.items()}
        return {**files, self.weights_file: self.weights_path}

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Writes the code, weights, reports and parity test. Only `force` replaces an edit."""
        files = {**self._model_files(), **self.companions}
        return _save_folder(Path(folder), files, self.report, self.recipe, force)


class GraphModelResult(ModelResult):
    """A model that was migrated to ONNX. Its `code` is the graph as text, only to be read."""

    @cached_property
    def module(self) -> types.ModuleType:
        raise UsageError("a graph has no Python code", help="use `model`, which runs it")

    @cached_property
    def model(self) -> Any:
        """An inference session of the graph."""
        session = installed.graph_runner(self.target).open_session(self.weights_path)
        session.scratch = self._scratch  # Weights beside the file are read as they are needed.
        return session

    def load(self) -> Any:
        return installed.graph_runner(self.target).open_model(self.weights_path)

    def _model_files(self) -> dict[str, saving.Content]:
        return {path.name: path for path in self.private_folder.glob(f"{self.weights_file}*")}


@dataclass(repr=False, eq=False)
class ScriptResult(_Result):
    """A migrated training script. Its `name` is that of its file."""

    siblings: dict[str, Path] = field(default_factory=dict)
    """The user's other files that `code` imports as they are."""
    recipe: dict[str, Any] = field(default_factory=dict)

    @property
    def marked(self) -> list[Note]:
        """The parts without a translation. Each raises where it stands in `code`."""
        return [note for note in self.report.notes if note.kind == "untranslated"]

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Writes the script and the reports. Only `force` replaces an edit."""
        if Path(folder, self.name).resolve() == self.recipe["script"]:
            raise UsageError("this would replace the source", help="name another folder")
        files = {name: path.read_bytes() for name, path in self.siblings.items()}
        files[self.name] = self.code.encode()
        return _save_folder(Path(folder), files, self.report, self.recipe, force)


def _save_folder(
    folder: Path,
    own: Mapping[str, saving.Content],
    report: Report,
    recipe: Mapping[str, Any],
    force: bool,
) -> Path:
    if folder.is_file():
        raise UsageError(f"{folder} is a file", help="a migration is saved as a folder; name one")
    files = {**own, "report.html": report.to_html().encode()}
    # Relative, so that the folder and its source can move together.
    recipe = {
        key: os.path.relpath(value, folder.resolve()) if isinstance(value, Path) else value
        for key, value in recipe.items()
    }
    digests = {name: saving.digest(content) for name, content in files.items()}
    files[REPORT_FILE] = _sealed({**report.to_dict(), "recipe": recipe, "files": digests})
    written = _written_before(folder)
    saving.save(
        folder, files, force=force, is_ours=lambda p: written.get(p.name) == saving.digest(p)
    )
    return folder


def _sealed(content: dict[str, Any]) -> bytes:
    """The report with a digest of itself, since it cannot list its own among the files'."""
    body = {key: value for key, value in content.items() if key != "digest"}
    digest = saving.digest(json.dumps(body).encode())
    return json.dumps({**body, "digest": digest}, indent=2).encode() + b"\n"


def _written_before(folder: Path) -> dict[str, str]:
    """The digests of the files that an earlier `save` left in `folder`."""
    try:
        content = json.loads((folder / REPORT_FILE).read_bytes())
        return {**content["files"], REPORT_FILE: saving.digest(_sealed(content))}
    except (OSError, ValueError, KeyError, TypeError):
        return {}
