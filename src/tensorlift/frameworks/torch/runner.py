"""Runs live PyTorch models, and reads and writes their weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from tensorlift import trees
from tensorlift.frameworks.checkpoints import checkpoint_path, require_same_tensors
from tensorlift.frameworks.running import arguments_from
from tensorlift.frameworks.spilling import Store, store_for
from tensorlift.frameworks.torch import checkpoints

WEIGHTS_FILE = "model.safetensors"


def is_model(value: Any) -> bool:
    return isinstance(value, torch.nn.Module)


def is_built(model: Any) -> bool:
    return not any(map(torch.nn.parameter.is_lazy, [*model.parameters(), *model.buffers()]))


def call(model: Any, inputs: Sequence[np.ndarray], *, training: bool = False) -> Any:
    with torch.no_grad():
        output = apply(model, to_tensors(model, inputs), training=training)
    # An output may be a view of a weight, which a later `write` would change.
    return trees.map_leaves(lambda leaf: np.array(to_numpy(leaf)), output)


def as_received(model: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return list(inputs)


def apply(model: Any, tensors: Sequence[Any], *, training: bool) -> Any:
    with mode(model, training=training):
        return model(*arguments_from(tensors))


def weights(model: Any) -> dict[str, Any]:
    first: dict[int, tuple[str, Any]] = {}
    for name, tensor in _stored(model).items():
        first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


def read(weight: Any) -> np.ndarray:
    return to_numpy(weight)


def write(weight: Any, value: np.ndarray) -> None:
    if tuple(weight.shape) != np.shape(value):  # `copy_` would broadcast.
        raise ValueError(f"cannot write {np.shape(value)} into {tuple(weight.shape)}")
    _assign(weight, to_tensor(value))


def _assign(weight: Any, value: Any) -> None:
    """While weights are spilled, a large `value` lies in a file already, and nothing changes it."""
    if store := store_for(weight):
        fits = value.dtype == weight.dtype
        weight.data = value if fits else _mapped(value.to(weight.dtype), store)
    else:
        weight.data.copy_(value)


def _mapped(tensor: Any, store: Store) -> Any:
    raw = tensor.contiguous().view(torch.uint8).numpy()
    return torch.from_numpy(store.copy(raw)).view(tensor.dtype)


def load(model: Any, weights: Any) -> None:
    if is_model(weights):
        found, what = weights.state_dict(), "the model given as `weights`"
    elif isinstance(weights, Mapping):
        found, what = weights, "the dict given as `weights`"
    else:
        what = f"the checkpoint {checkpoint_path(weights, 'PyTorch')}"
        found = checkpoints.read(weights)
    stored = _stored(model)
    state = checkpoints.match(found, stored, what)
    require_same_tensors(_shapes(stored), _shapes(state), what)
    for name, tensor in stored.items():
        value = state[name]
        _assign(tensor, value.detach() if torch.is_tensor(value) else to_tensor(value))


def save(model: Any, path: Path) -> None:
    # Each tensor once and in memory of its own: recurrent layers keep theirs in one buffer.
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights(model).items()}
    try:
        safetensors.torch.save_file(tensors, str(path))
    except RuntimeError:
        safetensors.torch.save_file({name: t.clone() for name, t in tensors.items()}, str(path))


def layers(model: Any) -> dict[str, Any]:
    return dict(model.named_modules())


def given_name(layer: Any) -> str | None:
    return None


def stated_inputs(model: Any) -> list[tuple[tuple[int | None, ...], str]]:
    return []


@contextmanager
def mode(model: Any, *, training: bool) -> Iterator[None]:
    """Switches `model` to training or inference, then gives each module its own flag back."""
    flags = [(module, module.training) for module in model.modules()]
    model.train(training)
    try:
        yield
    finally:
        for module, flag in flags:
            module.training = flag


def to_tensors(model: Any, inputs: Sequence[np.ndarray]) -> list[Any]:
    """Copies of `inputs` on the model's device. A model may change its inputs in place."""
    device = next((weight.device for weight in model.parameters()), "cpu")
    return [to_tensor(array).to(device, copy=True) for array in inputs]


def to_tensor(array: np.ndarray) -> Any:
    """`array` as a tensor, in the same memory where PyTorch allows that."""
    array = np.asarray(array)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    if not array.flags.writeable or any(stride < 0 for stride in array.strides):
        array = array.copy(order="K")
    return torch.from_numpy(array)


def to_numpy(value: Any) -> np.ndarray:
    if not torch.is_tensor(value):
        return np.asarray(value)
    if value.dtype == torch.bfloat16:
        import ml_dtypes

        return value.detach().cpu().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    array: np.ndarray = value.numpy(force=True)
    return array


def _stored(model: Any) -> dict[str, Any]:
    state = model.state_dict(keep_vars=True)
    return {name: value for name, value in state.items() if torch.is_tensor(value)}


def _shapes(state: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in state.items()}
