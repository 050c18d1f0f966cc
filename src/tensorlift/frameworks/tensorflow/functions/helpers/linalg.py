"""Linear algebra in JAX's forms."""

from typing import Any

import tensorflow as tf


def hermitian_part(a: Any) -> Any:
    """The average of `a` and its conjugate transpose."""
    return (a + tf.linalg.adjoint(a)) / 2


def with_unit_diagonal(a: Any) -> Any:
    """`a` with ones on its diagonal."""
    return tf.linalg.set_diag(a, tf.ones(a.shape[:-1], a.dtype))


def svd(a: Any, full_matrices: bool = True) -> Any:
    """`u`, the singular values in descending order, and `vh`."""
    values, u, v = tf.linalg.svd(a, full_matrices=full_matrices)
    return u, values, tf.linalg.adjoint(v)


def complex_eigh(a: Any) -> Any:
    """`tf.linalg.eigh`, with the eigenvalues as real numbers."""
    values, vectors = tf.linalg.eigh(a)
    return tf.math.real(values), vectors


def exchanged(size: int, row: int, pivot: Any) -> Any:
    """The positions of `size` rows, with `row` and each `pivot` exchanged."""
    places, pivot = tf.range(size), pivot[..., None]
    return tf.where(places == row, pivot, tf.where(places == pivot, row, places))


def pivots_to_permutation(pivots: Any, size: int) -> Any:
    """The order of the rows after row `i` was swapped with row `pivots[i]`, for each `i`."""
    rows = tf.broadcast_to(tf.range(size), [*pivots.shape[:-1], size])
    for row, pivot in enumerate(tf.unstack(pivots, axis=-1)):
        rows = tf.gather(rows, exchanged(size, row, pivot), batch_dims=pivot.shape.rank)
    return rows


def lu(a: Any) -> Any:
    """Both factors in one matrix, the row swaps, and the permutation that those make.

    `tf.linalg.lu` has no gradient, and raises for a matrix that is singular or not square.
    """
    height, width = a.shape[-2:]
    rows, columns, pivots = tf.range(height)[:, None], tf.range(width), []
    for step in range(min(height, width)):
        column = a[..., step:, step]
        sizes = tf.abs(tf.math.real(column)) + tf.abs(tf.math.imag(column))
        pivots.append(step + tf.argmax(sizes, axis=-1, output_type=tf.int32))
        a = tf.gather(a, exchanged(height, step, pivots[-1]), batch_dims=a.shape.rank - 2)
        lead = a[..., step, step, None, None]
        scales = a[..., step, None] / tf.where(lead == 0, tf.ones_like(lead), lead)
        reduced = tf.where(columns == step, scales, a - scales * a[..., step, None, :])
        a = tf.where((rows > step) & (columns >= step), reduced, a)
    swaps = tf.stack(pivots, axis=-1) if pivots else tf.zeros([*a.shape[:-2], 0], tf.int32)
    return a, swaps, pivots_to_permutation(swaps, height)
