"""The pivot to Flax NNX source."""

from tensorlift.frameworks.flax.writing.models import (
    CHANNELS_LAST,
    EXPLICIT_SIZES,
    retreat,
    write_model,
)

__all__ = ["CHANNELS_LAST", "EXPLICIT_SIZES", "retreat", "write_model"]
