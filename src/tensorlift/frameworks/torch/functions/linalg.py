"""Decompositions, solvers and Fourier transforms."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.torch.functions.table import helpers_in, torch, writes
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, unless
from tensorlift.printing.eager.composites import note_one_triangle
from tensorlift.printing.operands import fourier_call

linalg = helpers_in("linalg")

writes.table.update(
    {
        # Unlike `solve` and `inv`, these do not raise for a singular matrix.
        ops.solve: lambda a, b: torch.linalg.solve_ex(a, b).result,
        ops.inverse: lambda a: torch.linalg.inv_ex(a).inverse,
        ops.lu: linalg.lu,
        ops.pivots_to_permutation: lambda pivots, size: linalg.pivots_to_permutation(pivots, size),
        ops.singular_values: lambda a, algorithm: torch.linalg.svdvals(a),
        ops.qr_reflectors: torch.geqrf,
        ops.householder_product: torch.linalg.householder_product,
    }
)


def _symmetrized(a: Code, symmetrize: bool) -> Code:
    note_one_triangle(symmetrize)
    return linalg.hermitian_part(a) if symmetrize else a


@writes(ops.cholesky)
def write_cholesky(a: Code, *, symmetrize: bool) -> Code:
    return linalg.cholesky(_symmetrized(a, symmetrize))


@writes(ops.triangular_solve)
def write_triangular_solve(
    a: Code, b: Code, *, left: bool, lower: bool, transpose: bool, conjugate: bool, **unit: bool
) -> Code:
    a = a.conj() if conjugate else a
    return torch.linalg.solve_triangular(
        a.mT if transpose else a,
        b,
        upper=lower == transpose,
        left=unless(left, True),
        unitriangular=unless(unit["unit_diagonal"], False),
    )


@writes(ops.tridiagonal_solve)
def write_tridiagonal_solve(*operands: Code, perturb: bool) -> Any:
    return NotImplemented if perturb else linalg.solve_tridiagonal(*operands)


@writes(ops.qr)
def write_qr(a: Code, *, full_matrices: bool, pivoting: bool) -> Any:
    mode = "complete" if full_matrices else OMIT
    return NotImplemented if pivoting else torch.linalg.qr(a, mode=mode)


@writes(ops.svd)
def write_svd(a: Code, *, full_matrices: bool, algorithm: str | None) -> Code:
    return torch.linalg.svd(a, full_matrices=unless(full_matrices, True))


@writes(ops.eigh)
def write_eigh(a: Code, *, lower: bool, symmetrize: bool, algorithm: str | None) -> Code:
    return torch.linalg.eigh(_symmetrized(a, symmetrize), UPLO=OMIT if lower else "U")


@writes(ops.eig)
def write_eig(a: Code, *, left: bool, right: bool, differentiable: bool) -> Any:
    return NotImplemented if left else (torch.linalg.eig if right else torch.linalg.eigvals)(a)


@writes(ops.householder_multiply)
def write_householder_multiply(*operands: Code, left: bool, transpose: bool) -> Code:
    return torch.ormqr(*operands, left=unless(left, True), transpose=unless(transpose, False))


@writes(ops.fourier)
def write_fourier(x: Code, *, kind: str, lengths: Any) -> Code:
    if len(lengths) < 3:
        return fourier_call(torch.fft, x, kind, lengths)
    return getattr(torch.fft, f"{kind}n")(x, lengths)
