"""Equinox: reading and running."""
