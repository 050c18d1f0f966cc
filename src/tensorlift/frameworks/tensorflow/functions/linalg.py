"""Decompositions, solvers and Fourier transforms."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.tensorflow.functions.table import helpers_in, tf, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, unless
from tensorlift.printing.eager.composites import note_one_triangle
from tensorlift.printing.eager.dtypes import dtype_in, is_complex
from tensorlift.printing.operands import rank_of

linalg = helpers_in("linalg")

writes.table.update(
    {
        ops.inverse: tf.linalg.inv,
        ops.lu: linalg.lu,
        ops.pivots_to_permutation: lambda pivots, size: linalg.pivots_to_permutation(pivots, size),
        ops.singular_values: lambda a, algorithm: tf.linalg.svd(a, compute_uv=False),
    }
)


def _symmetrized(a: Code, symmetrize: bool) -> Code:
    note_one_triangle(symmetrize)
    return linalg.hermitian_part(a) if symmetrize else a


@writes(ops.cholesky)
def write_cholesky(a: Code, *, symmetrize: bool) -> Code:
    return tf.linalg.cholesky(_symmetrized(a, symmetrize))


@writes(ops.solve)
def write_solve(a: Code, b: Code) -> Code:
    if rank_of(b) != 1:
        return tf.linalg.solve(a, b)
    return tf.linalg.solve(a, b[:, None])[..., 0]


@writes(ops.triangular_solve)
def write_triangular_solve(
    a: Code, b: Code, *, left: bool, lower: bool, transpose: bool, conjugate: bool, **unit: bool
) -> Code:
    # `x @ a == b` is `a.T @ x.T == b.T`, and `adjoint` conjugates as it transposes.
    adjoint, conjugates = transpose == left, is_complex(dtype_in(a))
    a = tf.math.conj(a) if conjugates and conjugate != adjoint else a
    a = linalg.with_unit_diagonal(a) if unit["unit_diagonal"] else a
    b = b if left else tf.linalg.matrix_transpose(b)
    x = tf.linalg.triangular_solve(a, b, lower=unless(lower, True), adjoint=unless(adjoint, False))
    return x if left else tf.linalg.matrix_transpose(x)


@writes(ops.tridiagonal_solve)
def write_tridiagonal_solve(
    below: Code, diagonal: Code, above: Code, b: Code, *, perturb: bool
) -> Any:
    solved = tf.linalg.tridiagonal_solve((above, diagonal, below), b, diagonals_format="sequence")
    return NotImplemented if perturb else solved


@writes(ops.qr)
def write_qr(a: Code, *, full_matrices: bool, pivoting: bool) -> Any:
    return (
        NotImplemented if pivoting else tf.linalg.qr(a, full_matrices=unless(full_matrices, False))
    )


@writes(ops.svd)
def write_svd(a: Code, *, full_matrices: bool, algorithm: str | None) -> Code:
    return linalg.svd(a, full_matrices=unless(full_matrices, True))


@writes(ops.eigh)
def write_eigh(a: Code, *, lower: bool, symmetrize: bool, algorithm: str | None) -> Code:
    function = linalg.complex_eigh if is_complex(dtype_in(a)) else tf.linalg.eigh
    a = _symmetrized(a, symmetrize)
    return function(a if lower or symmetrize else tf.linalg.adjoint(a))


@writes(ops.eig)
def write_eig(a: Code, *, left: bool, right: bool, differentiable: bool) -> Any:
    return NotImplemented if left else (tf.linalg.eig if right else tf.linalg.eigvals)(a)


@writes(ops.fourier)
def write_fourier(x: Code, *, kind: str, lengths: Any) -> Any:
    if not 1 <= len(lengths) <= 3:
        return NotImplemented
    function = getattr(tf.signal, kind if len(lengths) == 1 else f"{kind}{len(lengths)}d")
    return function(x, list(lengths) if kind == "irfft" else OMIT)
