"""Flax NNX: reading, writing and running."""
