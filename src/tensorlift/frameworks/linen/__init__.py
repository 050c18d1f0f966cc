"""Flax Linen: reading and running."""
