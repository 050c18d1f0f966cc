"""PyTorch source to the pivot. Importing the rule modules fills the dialect's tables."""

from tensorlift.frameworks.torch.reading import (  # noqa: F401
    activations,
    arrays,
    attention,
    layers,
    losses,
    pooling,
    sequences,
    spatial,
    tensors,
    weights,
)
from tensorlift.frameworks.torch.reading.dialect import DIALECT

__all__ = ["DIALECT"]
