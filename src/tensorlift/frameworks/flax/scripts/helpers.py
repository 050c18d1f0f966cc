"""What generated Flax scripts may need. Each is copied in where it is used."""

import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
from flax import nnx


@nnx.jit
def infer(model: Any, *inputs: Any) -> Any:
    return model(*inputs)


def weighted_cross_entropy(
    scores: Any,
    labels: Any,
    weights: Any,
    smoothing: float = 0.0,
    ignored: Any = None,
    reduction: str = "mean",
) -> Any:
    """The loss of integer labels, with the classes last. Its mean is over the labels' weights."""
    kept, hot = (
        labels != (-1 if ignored is None else ignored),
        nnx.one_hot(labels, scores.shape[-1]),
    )
    losses = kept * optax.softmax_cross_entropy(
        scores, weights * optax.smooth_labels(hot, smoothing)
    )
    if reduction == "none":
        return losses
    return losses.sum() / ((kept[..., None] * weights * hot).sum() if reduction == "mean" else 1)


def clip_each_norm(gradients: Any, limit: float) -> Any:
    """Bounds the norm of each gradient by itself."""
    return jax.tree.map(lambda x: x * limit / jnp.maximum(jnp.linalg.norm(x), limit), gradients)


def stepped_rate(boundaries: Any, values: Any) -> Any:
    """A rate that takes its next value after each of the `boundaries`."""
    return lambda step: jnp.asarray(values)[jnp.searchsorted(jnp.asarray(boundaries), step)]


def grouped(model: Any, *groups: Any) -> Any:
    """A transformation for each of some layers of `model`. The other weights stay as they are."""
    owners = {
        id(weight): number
        for number, (_, *layers) in enumerate(groups)
        for layer in layers
        for _, weight in nnx.iter_graph(layer)
    }
    labels = {path: owners.get(id(node), len(groups)) for path, node in nnx.iter_graph(model)}

    def label(weights: Any) -> Any:
        return nnx.map_state(lambda path, _: labels[path], weights)

    transformations = [*(group[0] for group in groups), optax.set_to_zero()]
    return optax.partition(dict(enumerate(transformations)), label)


class Rate:
    """The learning rate that `optax.inject_hyperparams` keeps in an optimizer's state."""

    def __init__(self, variable: Any) -> None:
        self.variable = variable

    def numpy(self) -> float:
        return float(self.variable[...])

    def assign(self, value: float) -> None:
        self.variable[...] = jnp.float32(value)


def rates_of(optimizer: Any) -> list[Rate]:
    leaves = jax.tree.leaves_with_path(optimizer.opt_state, lambda x: isinstance(x, nnx.Variable))
    return [Rate(x) for path, x in leaves if getattr(path[-1], "key", "") == "learning_rate"]


def set_rate(optimizer: Any, value: float) -> None:
    for rate in rates_of(optimizer):
        rate.assign(value)


def stored_variables(owner: Any) -> dict[str, Any]:
    state = nnx.state(owner, nnx.All(nnx.Variable, nnx.Not(nnx.RngState)))
    return {".".join(map(str, path)): variable for path, variable in nnx.to_flat_state(state)}


def get_state(owner: Any) -> dict[str, np.ndarray]:
    return {name: np.array(variable[...]) for name, variable in stored_variables(owner).items()}


def set_state(owner: Any, values: Any) -> None:
    for name, variable in stored_variables(owner).items():
        variable[...] = jnp.asarray(values[name])


def save_weights(model: Any, path: Any) -> None:
    Path(path).write_bytes(safetensors.numpy.save(get_state(model)))


def load_weights(model: Any, path: Any) -> None:
    set_state(model, safetensors.numpy.load(Path(path).read_bytes()))


def count_weights(model: Any) -> int:
    return sum(weight.size for weight in jax.tree.leaves(nnx.state(model, nnx.Param)))


def start_like(model: Any, framework: str) -> None:
    """Draws the weights from the distributions that the script's old framework has by default."""
    layers = [layer for _, layer in nnx.iter_modules(model)]
    cells = [layer for layer in layers if hasattr(layer, "dense_h")]
    units = {id(x): cell.hidden_features for cell in cells for x in (cell.dense_i, cell.dense_h)}
    for layer in layers:
        if isinstance(layer, nnx.Embed):
            if framework == "torch":
                layer.embedding[...] = layer.embedding[...] * layer.features**0.5
            else:
                redraw(layer.embedding, 0.05)
        elif isinstance(layer, nnx.Linear | nnx.Conv):
            *window, inputs, outputs = layer.kernel.shape
            if framework == "torch":
                bound = units.get(id(layer), np.prod([*window, inputs])) ** -0.5
                for weight in (layer.kernel, layer.bias) if layer.use_bias else (layer.kernel,):
                    redraw(weight, bound)
            elif not any(layer is cell.dense_h for cell in cells):
                redraw(layer.kernel, (6 / np.prod([*window, inputs + outputs])) ** 0.5)
    if framework == "keras":
        for cell in (
            x for x in cells if isinstance(x, nnx.OptimizedLSTMCell) and x.dense_h.use_bias
        ):
            cell.dense_h.bias[cell.hidden_features : 2 * cell.hidden_features] = (
                1  # The forget gate.
            )


def redraw(weight: Any, bound: float) -> None:
    """Uniform values up to `bound`, which follow from the model's own seed."""
    seed = zlib.crc32(np.asarray(weight[...]).tobytes())
    weight[...] = jnp.asarray(
        np.random.default_rng(seed).uniform(-bound, bound, weight.shape), "float32"
    )
