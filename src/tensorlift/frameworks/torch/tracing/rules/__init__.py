"""The rules that turn ATen ops into pivot ops. PyTorch's own decompositions serve for the rest."""

from tensorlift.frameworks.torch.tracing.rules import (  # noqa: F401
    elementwise,
    indexing,
    linalg,
    losses,
    neural,
    reductions,
    shapes,
    windows,
)
from tensorlift.frameworks.torch.tracing.rules.table import RULES, Call

__all__ = ["RULES", "Call"]
