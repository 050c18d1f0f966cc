"""Functions that a printed TensorFlow function may need. The printer copies in those it uses.

Each works eagerly and under `tf.function`, and keeps the static shapes that its callers read.
"""
