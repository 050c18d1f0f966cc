"""Products, solvers and decompositions."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.tensorflow.tracing.rules.table import Call, reads
from tensorlift.graphs.algebra import indexing, linalg, products
from tensorlift.graphs.algebra.arrays import Array, apply, stack
from tensorlift.graphs.rules.products import LETTERS
from tensorlift.pivot import ops


@reads("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def read_product(
    call: Call, x: Array, y: Array, *,
    transpose_a: bool = False, transpose_b: bool = False, adj_x: bool = False, adj_y: bool = False,
) -> Array:  # fmt: skip
    x, y = x.astype(call.dtype), y.astype(call.dtype)
    return products.matmul(
        x.swap() if transpose_a or adj_x else x, y.swap() if transpose_b or adj_y else y
    )


@reads("Einsum")
def read_einsum(call: Call, *operands: Array, equation: str) -> Any:
    left, output = equation.replace(" ", "").split("->")
    inputs = left.split(",")
    unnamed = [x.rank - len(letters.replace("...", "")) for x, letters in zip(operands, inputs)]
    spare = "".join(letter for letter in LETTERS if letter not in equation)[: max(unnamed)]
    inputs = [x.replace("...", spare[len(spare) - count :]) for x, count in zip(inputs, unnamed)]
    output = output.replace("...", spare)
    if len({*output}) < len(output):
        return NotImplemented
    if len(inputs) == 1 and sorted(inputs[0]) == sorted(output):
        return operands[0].transpose(map(inputs[0].index, output))
    return products.contract(operands, inputs, output)


@reads("Cross")
def read_cross(call: Call, x: Array, y: Array) -> Array:
    left, right = indexing.rows(x, -1), indexing.rows(y, -1)
    return stack([left[i] * right[j] - left[j] * right[i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)


@reads("Cholesky")
def read_cholesky(call: Call, a: Array) -> Array:
    return apply(ops.cholesky, a, symmetrize=False)


@reads("MatrixInverse")
def read_inverse(call: Call, a: Array, *, adjoint: bool) -> Array:
    return linalg.inverse(a.swap() if adjoint else a)


@reads("MatrixSolve")
def read_solve(call: Call, a: Array, b: Array, *, adjoint: bool) -> Array:
    return linalg.solve(a.swap() if adjoint else a, b)


@reads("MatrixTriangularSolve")
def read_triangular_solve(call: Call, a: Array, b: Array, *, lower: bool, adjoint: bool) -> Array:
    return linalg.triangular_solve(a, b, lower=lower, transpose=adjoint)


@reads("MatrixDeterminant", "LogMatrixDeterminant")
def read_determinant(call: Call, a: Array) -> Any:
    return linalg.log_determinant(a) if call.name.startswith("Log") else linalg.determinant(a)


@reads("SelfAdjointEigV2")
def read_eigh(call: Call, a: Array, *, compute_v: bool) -> list[Array]:
    return linalg.eigh(a, lower=True)[: 1 + compute_v]


@reads("Svd")
def read_svd(call: Call, a: Array, *, compute_uv: bool, full_matrices: bool) -> list[Array]:
    u, values, vh = linalg.svd(a, full_matrices=full_matrices)
    return [values, u, vh.swap()] if compute_uv else [values]


@reads("Qr")
def read_qr(call: Call, a: Array, *, full_matrices: bool) -> list[Array]:
    return linalg.qr(a, full_matrices=full_matrices)
