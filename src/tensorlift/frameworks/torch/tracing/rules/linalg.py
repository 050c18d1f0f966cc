"""Products, solvers and decompositions."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.torch.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import indexing, linalg, products
from tensorlift.graphs.algebra.arrays import Array, apply, full
from tensorlift.graphs.values import number_of
from tensorlift.pivot import ops

_EQUATIONS = {"mv": (["ij", "j"], "i"), "dot": (["i", "i"], ""), "vdot": (["i", "i"], "")}


@reads("mm", "bmm", *_EQUATIONS)
def read_product(call: Call, x: Array, y: Array) -> Array:
    equation = _EQUATIONS.get(call.name)
    return products.contract([x, y], *equation) if equation else products.matmul(x, y)


@reads("addmm", "baddbmm", "addmv", "addbmm")
def read_biased_product(
    call: Call, bias: Array, x: Array, y: Array, beta: Any = 1, alpha: Any = 1
) -> Array:
    product = products.contract([x, y], *_EQUATIONS["mv"]) if y.rank == 1 else products.matmul(x, y)
    product = product.sum(0) if call.name.startswith("addbmm") else product
    product = product if alpha == 1 else alpha * product
    if beta == 0:  # The bias is then not read, even where it is NaN.
        return product
    return products.add_to_rows(product, bias if beta == 1 else beta * bias)


@reads("_trilinear")
def read_trilinear(call: Call, *arguments: Any) -> Array:
    operands, added, summed = arguments[:3], arguments[3:6], arguments[6]
    letters = "abcdefgh"[: operands[0].rank + len(added[0])]

    def without(axes: Any) -> str:
        return "".join(letter for axis, letter in enumerate(letters) if axis not in axes)

    inputs = [*map(without, added)]
    both = "".join(letter for letter in letters if letter in inputs[0] + inputs[1])
    kept = "".join(letter for letter in both if letter in inputs[2] + without(summed))
    first = products.contract(operands[:2], inputs[:2], kept)
    return products.contract([first, operands[2]], [kept, inputs[2]], without(summed))


@reads("trace")
def read_trace(call: Call, x: Array) -> Array:
    return indexing.diagonal(x).astype(call.dtype).sum()


def _no_pivots() -> Array:
    """Marks factors that are the matrix itself, with which `linalg_lu_solve` solves anew."""
    return full(0, (), "int32")


@reads("linalg_cholesky_ex")
def read_cholesky(call: Call, a: Array, upper: bool = False, check_errors: bool = False) -> Any:
    factor = apply(ops.cholesky, a.swap() if upper else a, symmetrize=False)
    return factor.swap() if upper else factor, None


@reads("linalg_inv_ex")
def read_inverse(call: Call, a: Array, check_errors: bool = False) -> Any:
    return linalg.inverse(a), None


@reads("_linalg_solve_ex")
def read_solve(
    call: Call, a: Array, b: Array, left: bool = True, check_errors: bool = False
) -> Any:
    if b.rank == 1 or b.shape == a.shape[:-1]:
        solution = linalg.solve(a, b.expand(-1)).squeeze(-1)
    else:
        solution = linalg.solve(a, b) if left else linalg.solve(a.swap(), b.swap()).swap()
    return solution, a, _no_pivots(), None


@reads("linalg_lu_solve")
def read_factored_solve(
    call: Call, a: Array, pivots: Array, b: Array, left: bool = True, adjoint: bool = False
) -> Any:
    if number_of(pivots.value) != 0:  # Real pivots count from 1.
        return NotImplemented
    a = a.swap() if adjoint == left else a
    return linalg.solve(a, b) if left else linalg.solve(a, b.swap()).swap()


def _factored(call: Call, a: Array) -> Array:
    """For a determinant, PyTorch factors the transpose where that spares it a copy."""
    return a.swap() if call.args[0].is_contiguous() else a


@reads("_linalg_det")
def read_determinant(call: Call, a: Array) -> Any:
    return linalg.determinant(a), _factored(call, a), _no_pivots()


@reads("_linalg_slogdet")
def read_log_determinant(call: Call, a: Array) -> Any:
    return *linalg.log_determinant(a), _factored(call, a), _no_pivots()


@reads("linalg_solve_triangular")
def read_triangular_solve(
    call: Call, a: Array, b: Array, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    return linalg.triangular_solve(a, b, lower=not upper, left=left, unit_diagonal=unitriangular)


@reads("cholesky_solve")
def read_cholesky_solve(call: Call, b: Array, factor: Array, upper: bool = False) -> Array:
    halfway = linalg.triangular_solve(factor, b, lower=not upper, transpose=upper)
    return linalg.triangular_solve(factor, halfway, lower=not upper, transpose=not upper)


@reads("_linalg_eigh")
def read_eigh(call: Call, a: Array, triangle: str = "L", compute_v: bool = True) -> list[Array]:
    return linalg.eigh(a, lower=triangle.upper() == "L")


@reads("_linalg_svd")
def read_svd(call: Call, a: Array, full_matrices: bool = False, *_: Any, driver: Any = None) -> Any:
    return linalg.svd(a, full_matrices=full_matrices)


@reads("linalg_qr")
def read_qr(call: Call, a: Array, mode: str = "reduced") -> list[Array]:
    return linalg.qr(a, full_matrices=mode == "complete")
