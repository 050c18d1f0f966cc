"""Models as ONNX graphs. The pivot's constructors and call are run on symbolic tensors."""

from tensorlift.frameworks.onnx.models.graphs import write_graph
from tensorlift.pivot.models import Program

CHANNELS_LAST = False
EXPLICIT_SIZES = True


def write_model(program: Program) -> None:
    """Leaves `program` in the pivot, which is what `write_graph` runs."""


__all__ = ["CHANNELS_LAST", "EXPLICIT_SIZES", "write_graph", "write_model"]
