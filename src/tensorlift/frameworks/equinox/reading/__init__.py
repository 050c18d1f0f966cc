"""Equinox source to the pivot. Importing the rules fills the dialect's tables."""

from tensorlift.frameworks.equinox.reading import layers, sequences, spatial  # noqa: F401
from tensorlift.frameworks.equinox.reading.dialect import DIALECT

__all__ = ["DIALECT"]
