"""Flax Linen source to the pivot."""

from tensorlift.frameworks.linen.reading.dialect import DIALECT

__all__ = ["DIALECT"]
