"""The rules for the layers of models, and for the ops that only models use."""

from tensorlift.frameworks.onnx.models.rules import (  # noqa: F401
    activations,
    arrays,
    attention,
    layers,
    patterns,
    recurrence,
    spatial,
    transformers,
)
