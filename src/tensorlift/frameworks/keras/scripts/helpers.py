"""What generated Keras scripts may need. Each is copied in where it is used."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import initializers, ops


@tf.function
def infer(model: Any, inputs: Any) -> Any:
    return model(inputs)


def weighted_cross_entropy(
    scores: Any,
    labels: Any,
    weights: Any,
    smoothing: float = 0.0,
    ignored: Any = None,
    reduction: str = "mean",
) -> Any:
    """The loss of integer labels, with the classes last. Its mean is over the labels' weights."""
    kept = ops.cast(ops.not_equal(labels, -1 if ignored is None else ignored), "float32")
    hot, weights = ops.one_hot(labels, scores.shape[-1]), ops.cast(weights, "float32")
    wanted = (1 - smoothing) * hot + smoothing / scores.shape[-1]
    losses = -kept * ops.sum(weights * wanted * ops.log_softmax(scores), axis=-1)
    if reduction == "none":
        return losses
    return ops.sum(losses) / (
        ops.sum(kept[..., None] * weights * hot) if reduction == "mean" else 1
    )


def dense(gradients: Any) -> Any:
    """Adds up the gradients of each embedding's row, which Keras would square one by one."""
    return [x if x is None else tf.convert_to_tensor(x) for x in gradients]


def clip_values(gradients: Any, limit: float) -> Any:
    return [x if x is None else ops.clip(x, -limit, limit) for x in gradients]


def clip_each_norm(gradients: Any, limit: float) -> Any:
    return [x if x is None else tf.clip_by_norm(x, limit) for x in gradients]


class Coupled:
    """An optimizer whose weight decay is a part of the gradients. Keras's own bypasses them."""

    def __init__(self, optimizer: Any, decay: float) -> None:
        self.optimizer, self.decay = optimizer, decay

    def __getattr__(self, name: str) -> Any:
        return getattr(self.optimizer, name)

    def apply(self, gradients: Any, weights: Any) -> None:
        pairs = zip(gradients, weights)
        decayed = [x if x is None else x + self.decay * w for x, w in pairs]
        self.optimizer.apply(decayed, weights)


class Groups:
    """An optimizer for each of some layers. The other weights stay as they are."""

    def __init__(self, *groups: Any) -> None:
        self.optimizers = [optimizer for optimizer, *_ in groups]
        self.weights = [
            [w for part in parts for w in part.trainable_weights] for _, *parts in groups
        ]
        for optimizer, weights in zip(self.optimizers, self.weights):
            optimizer.build(weights)
        self.variables = [x for optimizer in self.optimizers for x in optimizer.variables]

    def apply(self, gradients: Any, weights: Any) -> None:
        by_weight = dict(zip(map(id, weights), gradients))
        for optimizer, own in zip(self.optimizers, self.weights):
            optimizer.apply([by_weight[id(weight)] for weight in own], own)


def rates_of(optimizer: Any) -> list[Any]:
    return [own.learning_rate for own in getattr(optimizer, "optimizers", [optimizer])]


def set_rate(optimizer: Any, value: float) -> None:
    for rate in rates_of(optimizer):
        rate.assign(value)


class RMSprop(keras.optimizers.RMSprop):
    """RMSprop with its epsilon outside the root, and its rate outside the momentum."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        at = self._get_variable_index(variable)
        square = self._velocities[at]
        square.assign(self.rho * square + (1 - self.rho) * gradient**2)
        if self.centered:
            mean = self._average_gradients[at]
            mean.assign(self.rho * mean + (1 - self.rho) * gradient)
            square = square - mean**2
        change = gradient / (ops.sqrt(square) + self.epsilon)
        if self.momentum:
            change = self.momentum * self._momentums[at] + change
            self._momentums[at].assign(change)
        variable.assign_sub(learning_rate * change)


def get_state(owner: Any) -> list[np.ndarray]:
    return [np.array(variable) for variable in owner.variables]


def set_state(owner: Any, values: Any) -> None:
    for variable, value in zip(owner.variables, values, strict=True):
        variable.assign(value)


def save_weights(model: Any, path: Any) -> None:
    """Writes the weights under exactly this name, to which Keras would dictate a suffix."""
    with open(path, "wb") as file:
        np.savez(file, *model.get_weights())


def load_weights(model: Any, path: Any) -> None:
    with np.load(path) as stored:
        model.set_weights([*stored.values()])


def start_like(model: Any, framework: str) -> None:
    """Draws the weights from the distributions that the script's old framework has by default."""
    by_layer: dict[str, Any] = {}
    for weight in model.trainable_weights:
        by_layer.setdefault(weight.path.rpartition("/")[0], {})[weight.name] = weight
    for own in by_layer.values():
        if "embeddings" in own:
            spread = 1.0 if framework == "torch" else own["embeddings"].shape[1] ** -0.5
            own["embeddings"].assign(initializers.RandomNormal(0, spread)(own["embeddings"].shape))
        elif "kernel" in own and framework == "torch":
            bound = np.prod(own.get("recurrent_kernel", own["kernel"]).shape[:-1]) ** -0.5
            for weight in own.values():
                weight.assign(initializers.RandomUniform(-bound, bound)(weight.shape))
        elif "kernel" in own:
            own["kernel"].assign(initializers.LecunNormal()(own["kernel"].shape))
