"""Reads PyTorch checkpoints as people save them."""

from __future__ import annotations

import json
import os
import pickle
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from tensorlift.errors import SourceError
from tensorlift.frameworks.checkpoints import TrustedCheckpoint, shard_index

_NESTS = ("state_dict", "model_state_dict", "model", "model_state", "net", "module", "weights")
# A checkpoint often holds its best score as a NumPy number, which is data and runs no code.
_NUMBERS = [
    np.float64(0).__reduce__()[0],
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
]


def read(source: str | os.PathLike[str]) -> Any:
    """The content of a checkpoint file. Only a trusted one may run code."""
    if index := shard_index(source):
        return _read_shards(index, type(source) if isinstance(source, TrustedCheckpoint) else str)
    path = Path(source)
    try:
        with path.open("rb") as file:
            start = file.read(64)
        if start.startswith(b"version https://git-lfs"):
            raise ValueError("it is only a Git LFS pointer; run `git lfs pull`")
        if path.suffix == ".safetensors" or start[8:10] == b'{"':
            return safetensors.torch.load_file(path)
        trusted = isinstance(source, TrustedCheckpoint)
        with torch.serialization.safe_globals(_NUMBERS):
            return torch.load(path, map_location="cpu", weights_only=not trusted)
    except Exception as error:
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and needed:
            raise SourceError(
                f"the checkpoint {path} holds a pickled `{needed[1]}`; loading it could run code",
                help="save `model.state_dict()` alone, or pass `--trust-pickle` "
                "(`trust_pickle=True`) if you trust the file",
            ) from None
        reason = str(error).split(". ")[0] or type(error).__name__
        raise SourceError(
            f"the checkpoint {path} cannot be read: {reason}",
            help="it may be cut short or not be a PyTorch checkpoint; copy or save it again",
        ) from error


def _read_shards(index: Path, kind: Any) -> dict[str, Any]:
    try:
        files = {Path(name).name for name in json.loads(index.read_bytes())["weight_map"].values()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise SourceError(
            f"{index} does not list shards: {error}", help="it needs a `weight_map`"
        ) from error
    if nested := [name for name in files if shard_index(index.with_name(name))]:
        raise SourceError(f"{index} lists {nested[0]}, which is no shard", help="save it again")
    shards = (read(kind(str(index.with_name(name)))) for name in sorted(files))
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def match(content: Any, stored: Mapping[str, Any], what: str) -> dict[str, Any]:
    """The tensors in `content` under the names of the model's `stored` tensors."""
    state = _without_prefixes(_unnest(content, stored, what), stored)
    aliases = defaultdict(list)
    for name, tensor in stored.items():
        aliases[id(tensor)].append(name)
        if name.endswith("num_batches_tracked"):  # Old checkpoints predate this counter.
            state.setdefault(name, tensor)
    for names in aliases.values():
        present = [name for name in names if name in state]
        for name in present[1:]:
            if not torch.equal(torch.as_tensor(state[name]), torch.as_tensor(state[present[0]])):
                raise SourceError(
                    f"the model ties `{present[0]}` to `{name}`, but {what} holds two values",
                    help="build the model without the tie, as it was when it was trained",
                )
        if present:  # A safetensors file holds a tied tensor under one name only.
            state.update(dict.fromkeys(names, state[present[0]]))
    return state


def _unnest(content: Any, stored: Mapping[str, Any], what: str) -> dict[str, Any]:
    if isinstance(content, torch.nn.Module):
        content = content.state_dict()
    if isinstance(content, Mapping):
        for key in _NESTS:
            if isinstance(content.get(key), Mapping | torch.nn.Module):
                return _unnest(content[key], stored, what)
        fitting = [
            key
            for key, inner in content.items()
            if isinstance(inner, Mapping)
            and stored.keys() & _without_prefixes(inner, stored).keys()
        ]
        if len(fitting) == 1:
            return _unnest(content[fitting[0]], stored, what)
        tensors = {
            str(name): value
            for name, value in content.items()
            if isinstance(value, torch.Tensor | np.ndarray)
        }
        if tensors or not content:
            return tensors
    keys = f" with the keys {list(content)[:8]}" if isinstance(content, Mapping) else ""
    raise SourceError(
        f"{what} holds a {type(content).__name__}{keys}, and no state dict",
        help="save `model.state_dict()`, by itself or under the key `state_dict`",
    )


def _without_prefixes(state: Mapping[Any, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Takes off what a wrapper such as `DataParallel` or `torch.compile` put before all names."""
    bare = {str(name): value for name, value in state.items()}
    while bare and stored.keys().isdisjoint(bare):
        parts = [name.partition(".") for name in bare]
        if len({head for head, _, _ in parts}) > 1 or not all(rest for _, _, rest in parts):
            return {str(name): value for name, value in state.items()}
        bare = {rest: value for (_, _, rest), value in zip(parts, bare.values())}
    return bare
