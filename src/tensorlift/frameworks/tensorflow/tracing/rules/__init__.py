"""The rules that turn TensorFlow's ops into pivot ops."""

from tensorlift.frameworks.tensorflow.tracing.rules import (  # noqa: F401
    elementwise,
    indexing,
    linalg,
    lists,
    neural,
    shapes,
    windows,
)
from tensorlift.frameworks.tensorflow.tracing.rules.table import RULES, Call

__all__ = ["RULES", "Call"]
