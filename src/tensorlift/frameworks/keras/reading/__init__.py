"""Keras and TensorFlow source to the pivot. Importing the rules fills the dialect's tables."""

from tensorlift.frameworks.keras.reading import (  # noqa: F401
    arrays,
    layers,
    legacy,
    masks,
    own_functions,
    own_layers,
    pooling,
    preprocessing,
    sequences,
    spatial,
    tensors,
    training,
    weights,
)
from tensorlift.frameworks.keras.reading.dialect import DIALECT

__all__ = ["DIALECT"]
