"""Flax NNX source to the pivot. Linen's reader builds on the modules of this package."""

from tensorlift.frameworks.flax.reading.dialect import DIALECT

__all__ = ["DIALECT"]
