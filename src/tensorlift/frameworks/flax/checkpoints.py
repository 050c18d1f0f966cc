"""Reads the weights of Flax models as people keep them: trees, Orbax folders and msgpack files."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax import nnx, serialization
from flax.core import meta

from tensorlift.errors import SourceError

Tensors = dict[str, np.ndarray]

_ORBAX_MARKS = ("_METADATA", "manifest.ocdbt")
_COLLECTIONS = ("params", "batch_stats")
# What a trainer keeps beside the weights, and what a model makes anew.
_NO_WEIGHTS = {"opt_state", "optimizer", "rngs", "intermediates", "perturbations", "cache"}
NOT_STORED = (nnx.RngState, nnx.Intermediate, nnx.Perturbation, nnx.Cache)


def tensors_in(
    weights: Any, wanted: Collection[str], collections: Collection[str] = ()
) -> tuple[Tensors, str]:
    """The model's part of a tree or a checkpoint, by dotted path, and words for where it is from.

    Linen's `collections`, besides the usual two, are merged into one tree.
    """
    if isinstance(weights, str | os.PathLike):
        content, what = _read(Path(weights)), f"the checkpoint {os.fspath(weights)}"
    else:
        content, what = weights, "the state given as `weights`"
    if _members(content) is None:
        raise SourceError(
            f"{what} is a {type(content).__name__}, and no tree of Flax weights",
            help="pass a live NNX model, a state, Linen's variables, or the path of a checkpoint",
        )
    groups = {*_COLLECTIONS, *collections}
    found = {path: dict(_own_tensors(tree, groups)) for path, tree in _subtrees(content, groups)}
    scores = {path: len(tensors.keys() & wanted) for path, tensors in found.items()}
    best = [path for path, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and max(scores.values()):
        raise SourceError(
            f"{what} holds the model's weights more than once: under {' and '.join(best)}",
            help="restore it yourself, and pass the part that you want as `weights`",
        )
    return found[best[0]], what


def _read(path: Path) -> Any:
    if not path.exists():
        raise SourceError(f"the checkpoint {path} does not exist", help="check the path")
    try:
        if path.is_dir():
            return _read_folder(path)
        data = path.read_bytes()
        if data.startswith(b"version https://git-lfs"):
            raise ValueError("it is only a Git LFS pointer; run `git lfs pull`")
        if data[8:10] == b'{"':
            return safetensors.numpy.load(data)
        return serialization.msgpack_restore(data)
    except SourceError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise SourceError(
            f"the checkpoint {path} cannot be read: {reason}",
            help="it may be cut short, or be neither an Orbax folder nor a msgpack or "
            "safetensors file; copy or save it again",
        ) from error


def _read_folder(folder: Path) -> Any:
    """One Orbax item, the items of one step, or the latest of a run's steps."""
    if any((folder / mark).exists() for mark in _ORBAX_MARKS):
        return _restore(folder)
    entries = sorted(folder.iterdir())
    steps = {int(n): x for x in entries if (n := x.name.rpartition("_")[2]).isdecimal()}
    if steps:
        return _read(steps[max(steps)])
    items = [x for x in entries if any((x / mark).exists() for mark in _ORBAX_MARKS)]
    if not items:
        raise SourceError(
            f"the folder {folder} holds no Orbax checkpoint",
            help="name the folder of a run, of one of its steps, or of one item",
        )
    return {item.name: _restore(item) for item in items if item.name not in _NO_WEIGHTS}


def _restore(folder: Path) -> Any:
    """As NumPy arrays, so that it does not matter on which devices they were saved."""
    import orbax.checkpoint as orbax

    with orbax.PyTreeCheckpointer() as reader:
        stored = reader.metadata(folder.absolute()).item_metadata.tree

        def how(leaf: Any) -> Any:
            return orbax.RestoreArgs(restore_type=np.ndarray if hasattr(leaf, "shape") else None)

        return reader.restore(folder.absolute(), restore_args=jax.tree.map(how, stored))


def _members(tree: Any) -> dict[str, Any] | None:
    """The parts of a container, without those that hold no weights. `None` for a leaf."""
    if isinstance(tree, nnx.Module):
        tree = nnx.state(tree)
    if isinstance(tree, Mapping):
        items = [*tree.items()]
    elif isinstance(tree, list | tuple):
        items = [*enumerate(tree)]
    elif dataclasses.is_dataclass(tree) and not isinstance(tree, type | meta.AxisMetadata):
        items = [(field.name, getattr(tree, field.name)) for field in dataclasses.fields(tree)]
    else:
        return None
    return {str(key): item for key, item in items if key not in _NO_WEIGHTS}


def _subtrees(
    tree: Any, groups: Collection[str], path: str = "", depth: int = 3
) -> Iterator[tuple[str, Any]]:
    """Where a model's weights may start: a trainer nests them under names of its own."""
    if (members := _members(tree)) is not None:
        yield f"`{path}`" if path else "its top", tree
        for name, item in members.items() if depth else ():
            # `state.params` may be all the variables, with their own `params`.
            if name not in groups or not (_members(item) or {}).keys().isdisjoint(groups):
                yield from _subtrees(item, groups, f"{path}/{name}".lstrip("/"), depth - 1)


def _own_tensors(tree: Any, groups: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    members = _members(tree) or {}
    held = [item for name, item in members.items() if name in groups and _members(item) is not None]
    for part in held or [tree]:
        yield from _flattened(part, ())


def _arrays(members: Mapping[str, Any]) -> Iterator[Any]:
    return (leaf for leaf in jax.tree.leaves(members) if hasattr(leaf, "shape"))


def _flattened(tree: Any, path: tuple[str, ...]) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(tree, NOT_STORED):
        return
    if (members := _members(tree)) is not None:
        # A variable of NNX, or a box of Linen's, is saved as a dict around its value.
        boxed = [name for name in ("value", "raw_value") if hasattr(members.get(name), "shape")]
        if boxed and path and sum(1 for _ in _arrays(members)) == 1:
            members = {"": members[boxed[0]]}
        for name, item in members.items():
            yield from _flattened(item, (*path, name) if name else path)
        return
    value = tree.get_value() if isinstance(tree, nnx.Variable) else meta.unbox(tree)
    if hasattr(value, "shape") and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield ".".join(path).replace("/", "."), np.asarray(value)
