"""Keras's training scripts: reading them, writing them, and watching their first steps."""
