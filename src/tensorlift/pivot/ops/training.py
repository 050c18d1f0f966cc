"""What training scripts have besides models and tensor code: data, losses, optimizers and files.

An op without a result stands only as a statement.
"""

from __future__ import annotations

from typing import Any

from tensorlift.pivot.code import Code, same
from tensorlift.pivot.definitions import DEFINITIONS, Definition, op
from tensorlift.pivot.ops.elementwise import (
    absolute,
    add,
    divide,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    subtract,
)
from tensorlift.pivot.ops.neural import log_sigmoid
from tensorlift.pivot.ops.reductions import reduce_mean, reduce_sum

# Losses. `reduction` is `"mean"`, `"sum"` or `"none"`.


def reduced(losses: Code, reduction: Any) -> Code:
    if same(reduction, "none"):
        return losses
    return (reduce_mean if reduction == "mean" else reduce_sum)(losses, axis=None)


def logarithm(chances: Code, least: float = 1e-30) -> Code:
    """Finite where a probability is 0, as is its gradient."""
    return log(maximum(chances, least))


@op()
def cross_entropy(
    scores: Code, labels: Code, weights: Code, *, normalized: Any, soft: Any, axis: Any,
    smoothing: Any, ignored: Any, reduction: Any,
) -> None:  # fmt: skip
    """The loss of integer or `soft` labels, whose classes lie on `axis`, which is 1 or -1.

    The scores are logits, or if `normalized` the logarithms of probabilities. The mean of integer
    labels divides by the sum of their classes' `weights`, and skips `ignored` ones.
    """


@op()
def binary_loss(scores: Code, targets: Code, *, logits: Any, weight: Any, reduction: Any) -> Code:
    """The cross-entropy of each element by itself. `weight` scales that of the positive class."""
    if logits:
        yes, no = log_sigmoid(scores), log_sigmoid(negative(scores))
    else:
        yes, no = logarithm(scores), logarithm(subtract(1, scores))
    positive = targets if same(weight, None) else multiply(weight, targets)
    total = add(multiply(positive, yes), multiply(subtract(1, targets), no))
    return reduced(negative(total), reduction)


@op()
def huber_loss(prediction: Code, target: Code, *, delta: Any, reduction: Any) -> Code:
    """Half the squared error up to `delta`, and linear from there."""
    gap = absolute(subtract(prediction, target))
    near = minimum(gap, delta)
    return reduced(multiply(near, subtract(gap, divide(near, 2))), reduction)


@op()
def penalty(model: Code) -> None:
    """What the model's regularizers add to its loss."""


@op()
def from_host(values: Code) -> None:
    """An array that tensor code can take. Doubles become `float32`."""


@op(infer=lambda *, low, high, shape: tuple(shape))
def random_integers(*, low: Any, high: Any, shape: Any) -> None:
    """Uniform draws from `low` to before `high`."""


@op(infer=lambda *, count: (count,))
def random_order(*, count: Any) -> None:
    """The numbers below `count`, shuffled."""


_TENSORS = {*DEFINITIONS}


@op()
def to_host(x: Code) -> None:
    """A tensor as a NumPy array."""


@op()
def for_metric(x: Code) -> Code:
    """A tensor as something that `numpy.asarray` takes."""
    return to_host(x)


@op()
def to_number(x: Code, *, kind: Any) -> None:
    """The one element of a tensor, as the Python type that `kind` names."""


@op()
def set_seed(*, seed: Any, everything: Any) -> None:
    """Seeds the framework, and with `everything` NumPy and Python as well."""


# Data. A dataset has a length and items; batches can be counted and walked through.


@op()
def array_dataset(arrays: Code) -> None:
    """The rows of an array, or of a tuple or a dict of arrays."""


@op()
def image_dataset(folder: Code, *, mode: Any, transform: Any) -> None:
    """Pillow images from a folder per class, each through `transform`, with their classes."""


@op()
def mapped(data: Code, function: Code) -> None:
    """`function` of each example or batch, whose parts it takes as its arguments."""


@op()
def shuffled(data: Code) -> None:
    """A dataset whose batches are to be drawn in a new order each time."""


@op()
def subset(data: Code, positions: Code) -> None:
    """The examples at these positions."""


@op()
def batches(data: Code, *, size: Any, shuffle: Any, drop_last: Any, collate: Any) -> None:
    """The examples, `size` at a time: stacked, or else as `collate` joins a list of them."""


# Optimizers


@op()
def optimizer(
    *layers: Code, kind: Any, rate: Any, decay: Any, decoupled: Any, settings: Any
) -> None:
    """Trains the weights of `layers`. `rate` is a number, or a function of the step.

    `decay` adds to the gradients, or if `decoupled` shrinks the weights in step with the rate.
    `settings` are pairs of a name and a value. By `kind`, the names are:

    - `sgd`: `momentum`, `nesterov`, and `inside` where the velocity holds the rate.
    - `adam`: `betas`, `epsilon`, `amsgrad`, and `inside` where epsilon comes before the correction.
    - `rmsprop`: `rho`, `epsilon`, `momentum`, `centered`, and `inside` for epsilon under the root.
    - `adadelta`: `rho` and `epsilon`.
    - `adagrad`: `initial`, `epsilon`, and `inside` for epsilon under the root.
    """


@op()
def optimizer_groups(*optimizers: Code) -> None:
    """One optimizer out of an `optimizer` for each part of a model."""


@op()
def clipping(optimizer: Code, *, how: Any, limit: Any) -> None:
    """Bounds the gradients' `"norm"`, that of `"each"` tensor, or each `"value"`.

    Around a new optimizer it holds for all its steps, and as a statement for the next one.
    """


@op()
def clear_gradients(owner: Code) -> None:
    """Forgets what `backward` has gathered."""


@op()
def backward(loss: Code, *layers: Code) -> None:
    """Adds the gradients of `loss`, for the weights of `layers` if any are named."""


@op()
def apply_gradients(optimizer: Code) -> None:
    """One step along the gathered gradients."""


@op()
def train_step(optimizer: Code, loss: Code, *layers: Code, clip: Any) -> None:
    """One whole step on `loss`. `clip` lists pairs of `clipping`'s attributes."""


@op()
def get_rate(optimizer: Code, *, group: Any) -> None:
    """The learning rate, as a number."""


@op()
def set_rate(optimizer: Code, rate: Code) -> None:
    """Changes the learning rate of every group."""


@op()
def rate_handles(optimizer: Code) -> None:
    """For each group, its learning rate as an object that has `numpy` and `assign`."""


@op()
def exponential_rate(*, initial: Any, steps: Any, factor: Any, staircase: Any) -> None:
    """The function `initial * factor ** (step / steps)`."""


@op()
def cosine_rate(*, peak: Any, steps: Any, floor: Any, warmup: Any, initial: Any) -> None:
    """A line from `initial` to `peak`, and then `steps` of a cosine down to `floor * peak`."""


@op()
def polynomial_rate(*, initial: Any, end: Any, steps: Any, power: Any) -> None:
    """From `initial` to `end` in `steps`, and constant from there."""


@op()
def stepped_rate(*, boundaries: Any, values: Any) -> None:
    """The next of `values` after each step that is in `boundaries`."""


# Models


@op()
def new_model(call: Code) -> None:
    """The model that a call of its class or builder gives."""


@op()
def start_like(model: Code, *, framework: Any) -> None:
    """Draws the weights of the usual layers again, as `framework` does where nothing is said."""


@op()
def set_mode(model: Code, *, training: Any) -> None:
    """Holds for the later calls. A source without modes gives each call a `training` keyword."""


@op()
def without_gradients() -> None:
    """The context of a `with` block that nothing is differentiated through."""


@op()
def get_weights(model: Code) -> None:
    """A copy of the weights or of an optimizer's state, for `set_weights`."""


@op()
def set_weights(model: Code, weights: Code) -> None:
    """Puts back what `get_weights` gave."""


@op()
def save_weights(model: Code, path: Code) -> None:
    """Writes the weights, in a format of the target's."""


@op()
def load_weights(model: Code, path: Code) -> None:
    """Reads what `save_weights` wrote for the same path."""


@op()
def count_weights(model: Code) -> None:
    """The number of learned values."""


@op()
def show_model(model: Code) -> None:
    """Prints the layers."""


NO_TENSORS: set[Definition] = {DEFINITIONS[name] for name in DEFINITIONS.keys() - _TENSORS}
"""The ops of this module whose result is no tensor."""
