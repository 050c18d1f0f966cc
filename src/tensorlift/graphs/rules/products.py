"""Contractions. The canonical form is `einsum`; the polished one is `@` wherever it fits."""

from __future__ import annotations

import itertools
import string

from tensorlift.graphs.graph import Value
from tensorlift.graphs.rules.stages import polishes, simplifies
from tensorlift.graphs.values import expanded, make
from tensorlift.pivot import ops

LETTERS = "ijklmnopqrstuvwxyzabcdefgh" + string.ascii_uppercase


def subscripts(node: Value) -> tuple[list[str], str]:
    inputs, output = node["equation"].split("->")
    return inputs.split(","), output


def equation_for(inputs: list[str], output: str) -> str:
    """The equation with its letters in order of appearance, so that equal ones compare equal."""
    text = f"{','.join(inputs)}->{output}"
    return text.translate(dict(zip(map(ord, dict.fromkeys("".join(inputs))), LETTERS)))


def _shuffles_stack(product: Value, transpose: Value) -> bool:
    """Whether taking in `transpose` would cost a product of stacks of matrices its `@`."""
    inputs, output = subscripts(product)
    stack = output[:-2]
    stacked = len(stack) > 1 and all(letters[:-2] == stack for letters in inputs)
    return stacked and tuple(transpose["perm"][:-2]) != tuple(range(len(stack)))


@simplifies(ops.transpose)
def transpose_result(node: Value) -> Value | None:
    (x,) = node.operands
    if x.op not in (ops.einsum, ops.contract) or x.uses > 1 or x.name:
        return None
    if _shuffles_stack(x, node):
        return None
    inputs, output = subscripts(x)
    equation = equation_for(inputs, "".join(output[axis] for axis in node["perm"]))
    return make(x.op, *x.operands, **{**x.attributes, "equation": equation})


@simplifies(ops.einsum)
def absorb_transposes(node: Value) -> Value | None:
    inputs, output = subscripts(node)
    operands = [*node.operands]
    for position, x in enumerate(operands):
        if x.op is ops.transpose and not x.name and not _shuffles_stack(node, x):
            operands[position] = x.operands[0]
            inputs[position] = "".join(
                letter for _, letter in sorted(zip(x["perm"], inputs[position]))
            )
    if tuple(operands) == node.operands:
        return None
    return make(ops.einsum, *operands, equation=equation_for(inputs, output))


@simplifies(ops.einsum)
def multiply_elementwise(node: Value) -> Value | None:
    """Without a sum or a change of order, a contraction is a product."""
    inputs, output = subscripts(node)
    if len(inputs) != 2 or node.dtype == "bool" or max(map(len, inputs)) != len(output):
        return None
    if any(letters != "".join(filter(letters.__contains__, output)) for letters in inputs):
        return None
    factors = [
        expanded(x, [axis for axis, letter in enumerate(output) if letter not in letters])
        for x, letters in zip(node.operands, inputs)
    ]
    return make(ops.multiply, *factors)


@polishes(ops.einsum)
def recognize_matmul(node: Value) -> Value | None:
    inputs, output = subscripts(node)
    if len(inputs) != 2 or any(len(set(letters)) < len(letters) for letters in inputs):
        return None
    pairs = [*zip(node.operands, inputs)]
    for flips in ((False, False), (False, True), (True, False), (True, True)):
        for (x, left), (y, right) in itertools.permutations(pairs):
            if flips == (False, False) and len(left) == len(right) == 1 and left + right == output:
                return make(ops.outer, x, y)
            if any(flip and len(letters) < 2 for flip, letters in zip(flips, (left, right))):
                continue
            left, right = (
                letters[:-2] + letters[-2:][::-1] if flip else letters
                for flip, letters in zip(flips, (left, right))
            )
            if _is_matmul(left, right, output):
                return make(ops.matmul, _swapped(x, flips[0]), _swapped(y, flips[1]))
    return None


def _is_matmul(left: str, right: str, output: str) -> bool:
    if not left or not right:
        return False
    summed, columns = (right[-2], right[-1]) if len(right) > 1 else (right, "")
    if left[-1] != summed or summed in output or (columns and columns in left):
        return False
    return (len(right) <= 2 or left[:-2] == right[:-2]) and output == left[:-1] + columns


def _swapped(x: Value, flip: bool) -> Value:
    perm = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    return make(ops.transpose, x, perm=perm) if flip else x
