"""Linear algebra in JAX's forms."""

from typing import Any

import torch


def hermitian_part(a: Any) -> Any:
    """The average of `a` and its conjugate transpose."""
    return (a + a.mH) / 2


def cholesky(a: Any) -> Any:
    """The lower Cholesky factor. It is NaN where a matrix is not positive definite."""
    factor, failure = torch.linalg.cholesky_ex(a)
    return torch.where(failure[..., None, None] == 0, factor, torch.nan).tril()


def solve_tridiagonal(below: Any, diagonal: Any, above: Any, b: Any) -> Any:
    """Solves with the matrix of these bands. `below[0]` and `above[-1]` are unused."""
    a = below[..., 1:].diag_embed(-1) + diagonal.diag_embed() + above[..., :-1].diag_embed(1)
    return torch.linalg.solve_ex(a, b).result


def pivots_to_permutation(pivots: Any, size: int) -> Any:
    """The order of the rows after row `i` was swapped with row `pivots[i]`, for each `i`."""
    places = torch.arange(size, device=pivots.device)
    rows = places.expand(*pivots.shape[:-1], size)
    for row, pivot in enumerate(pivots[..., None].unbind(-2)):
        swap = torch.where(places == row, pivot, torch.where(places == pivot, row, places))
        rows = rows.gather(-1, swap)
    return rows.int()


def lu(a: Any) -> Any:
    """Both factors in one matrix, the row swaps, and the permutation that those make."""
    factors, pivots, _ = torch.linalg.lu_factor_ex(a)
    return factors, pivots - 1, pivots_to_permutation(pivots - 1, a.shape[-2])
