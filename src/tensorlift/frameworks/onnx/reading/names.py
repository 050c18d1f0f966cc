"""Reads from the names that exporters leave which module each node ran in."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Sequence
from typing import Any

from tensorlift.fallback.nodes import Frame
from tensorlift.fallback.sketching.hoisting import Scope, common_scope

_GENERATED = re.compile(r"(onnx::|val_|const(ant)?(_|$)|\d|/|_v_|ortshared).*|.*:\d+|.*__\d+", re.I)
_LATER_CALL = re.compile(r"(?<![^.]\d)(?<=\d)_\d+$")
_UNNAMEABLE = re.compile(r"[^.\w]", re.ASCII)
_CONTAINERS = "torch.nn."


def is_generated(name: str) -> bool:
    """Whether an exporter made the name up."""
    return _GENERATED.fullmatch(name) is not None


def short_name(name: str) -> str | None:
    """What the author called a stored tensor inside its module."""
    last = re.split(r"[./]", name)[-1]
    return last if last.isidentifier() and not is_generated(name) else None


def scopes_of(nodes: Sequence[Any], producer: str) -> list[Scope]:
    """A node that tells nothing, as one that an optimizer added, is where its neighbours are."""
    if producer == "tensorlift":
        return _from_own_names(nodes)
    stated = [_from_metadata(node) for node in nodes]
    if all(scope is None for scope in stated):
        stated = _from_names([node.name or "" for node in nodes])
    following: list[Scope] = [()]
    for scope in reversed(stated):
        following.append(following[-1] if scope is None else scope)
    scopes: list[Scope] = [()]
    for scope, after in zip(stated, reversed(following)):
        scopes.append(common_scope([scopes[-1], after]) if scope is None else scope)
    return scopes[1:]


def _from_metadata(node: Any) -> Scope | None:
    """`torch.onnx.export` lists the paths and the classes, from the model down to the op."""
    keys = (f"pkg.torch.onnx.{key}" for key in ("name_scopes", "class_hierarchy"))
    with contextlib.suppress(KeyError, ValueError, SyntaxError, TypeError):
        paths, classes = (ast.literal_eval(node.metadata_props[key])[1:-1] for key in keys)
        return tuple(
            Frame(path, "" if kind.startswith(_CONTAINERS) else kind.rpartition(".")[2], "")
            for path, kind in zip(paths, classes)
        )
    return None


def _from_own_names(nodes: Sequence[Any]) -> list[Scope]:
    """`encoder.0/scores` is a variable of a module, and `encoder.0` is that module's result."""
    names = [node.name or "" for node in nodes]
    stored = (x.name for node in nodes for x in node.inputs if x and x.is_initializer())
    paths = [name.rpartition("/")[0] for name in names] + [x.rpartition(".")[0] for x in stored]
    modules = {frame.path for path in paths for frame in _around(path)}
    scopes = []
    for name in names:
        path = name.partition("/")[0]
        path = path if path in modules else re.sub(r"_\d+$", "", path)
        scopes.append(_around(path) if path in modules or "." in path else ())
    return scopes


def _around(path: str) -> Scope:
    parts = _UNNAMEABLE.sub("_", path).split(".") if path else []
    return tuple(Frame(".".join(parts[:end]), "", "") for end in range(1, len(parts) + 1))


def _from_names(names: Sequence[str]) -> list[Scope | None]:
    """`/encoder/layer.0/fc/MatMul`, as PyTorch's tracer and TensorFlow write it."""
    parts = [name.lstrip("/").split("/")[:-1] if "/" in name else None for name in names]
    told = [own for own in parts if own is not None]
    # TensorFlow starts each name with that of the model.
    while told and all(told) and len({own[0] for own in told}) == 1 and names[-1][:1] != "/":
        for own in told:
            del own[0]
    return [None if own is None else _frames(own) for own in parts]


def _frames(parts: Sequence[str]) -> Scope:
    """The tracer repeats the name of a chain before the number of each of its items."""
    frames, path, call, outer = [], "", "", None
    for part in parts:
        name = part.removeprefix(f"{outer}.") if outer else part
        first_call = _LATER_CALL.sub("", name)
        call += name.removeprefix(first_call)
        path, outer = f"{path}.{_UNNAMEABLE.sub('_', first_call)}".lstrip("."), part
        frames.append(Frame(path, "", call))
    return tuple(frames)
