"""ONNX graphs as sketches; see `fallback.sketching`. Importing the rule modules fills the table."""

from tensorlift.frameworks.onnx.reading import (  # noqa: F401
    control,
    elementwise,
    indexing,
    norms,
    reductions,
    sequences,
    shapes,
    spatial,
)
from tensorlift.frameworks.onnx.reading.inputs import examples
from tensorlift.frameworks.onnx.reading.models import readings
from tensorlift.frameworks.onnx.reading.preparing import keep_weights, private_copy

__all__ = ["examples", "keep_weights", "private_copy", "readings"]
