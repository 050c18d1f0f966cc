"""Contractions, without the reshapes by which a framework brings them down to matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlift.graphs.algebra.arrays import Array, apply
from tensorlift.graphs.assembling import is_own_step
from tensorlift.graphs.rules.products import LETTERS, equation_for
from tensorlift.pivot import ops
from tensorlift.pivot.ops.inference import broadcast

Groups = list[tuple[Any, ...]]


def contract(operands: Sequence[Array], inputs: Sequence[str], output: str) -> Array:
    """Einstein summation. A letter has one size, or is 1 where it broadcasts."""
    sizes: dict[str, Any] = {}
    for x, letters in zip(operands, inputs):
        sizes.update(
            (letter, n) for letter, n in zip(letters, x.shape) if sizes.get(letter, 1) == 1
        )
    terms = []
    for x, letters in zip(operands, inputs):
        spread = [at for at, letter in enumerate(letters) if x.shape[at] != sizes[letter]]
        kept = "".join(letter for at, letter in enumerate(letters) if at not in spread)
        terms.append(_before_transposes(x.squeeze(spread), kept))
    terms, parts = _unfolded(terms)
    spelled = equation_for(
        [letters for _, letters in terms], "".join(parts.get(letter, letter) for letter in output)
    )
    result = apply(ops.einsum, *(x for x, _ in terms), equation=spelled)
    return result.reshape([sizes[letter] for letter in output])


def matmul(x: Array, y: Array) -> Array:
    """`x @ y` of matrices, or of stacks of them that broadcast."""
    batch = LETTERS[3 : 3 + len(broadcast(x.shape[:-2], y.shape[:-2]))]
    left, right = (batch[len(batch) + 2 - each.rank :] for each in (x, y))
    return contract([x, y], [f"{left}ij", f"{right}jk"], f"{batch}ik")


def add_to_rows(product: Array, bias: Array) -> Array:
    """`product + bias`, added before the product's rows are folded."""
    whole, groups = _before_folding(product)
    if bias.rank == 1 and len(groups[-1]) == 1:
        return (whole + bias).reshape(product.shape)
    return product + bias


def total(x: Array, axes: Any, keepdims: bool) -> Array:
    """A sum, taken before the axes of `x` were folded."""
    chosen = x.axes(axes)
    whole, groups = _before_folding(x)
    if whole is x or any(len(group) > 1 for at, group in enumerate(groups) if at not in chosen):
        return x.sum(chosen, keepdims)
    owners = [at for at, group in enumerate(groups) for _ in group]
    summed = whole.sum([axis for axis, owner in enumerate(owners) if owner in chosen])
    return summed.expand(*chosen) if keepdims else summed


def _before_transposes(x: Array, letters: str) -> tuple[Array, str]:
    while x.value.op is ops.transpose and is_own_step(x.value):
        letters = "".join(letter for _, letter in sorted(zip(x.value["perm"], letters)))
        x = Array(x.value.operands[0])
    return x, letters


def _before_folding(x: Array) -> tuple[Array, Groups]:
    """The array whose axes this very expression merged into those of `x`, and their sizes."""
    unchanged = x, [(size,) for size in x.shape]
    source = x.value
    while source.op is ops.reshape and is_own_step(source):
        source = source.operands[0]
    remaining, groups = [*source.shape], []
    for size in x.shape:
        group: list[Any] = []
        count = 1
        while remaining and (not group or count != size):
            group.append(remaining.pop(0))
            count *= group[-1]
        if count != size or not group:
            return unchanged
        groups.append(tuple(group))
    return unchanged if remaining or source is x.value else (Array(source), groups)


def _unfolded(terms: list[tuple[Array, str]]) -> tuple[list[tuple[Array, str]], dict[str, str]]:
    """The terms from before they were folded, and the letters that each folded letter became."""
    found = [_before_folding(x) for x, _ in terms]
    groups: dict[str, tuple[Any, ...]] = {}
    for (_, letters), (_, own) in zip(terms, found):
        if any(groups.setdefault(letter, group) != group for letter, group in zip(letters, own)):
            return terms, {}
    spare = iter(letter for letter in LETTERS if letter not in groups)
    parts = {letter: "".join(next(spare) for _ in group) for letter, group in groups.items()}
    spelled = ["".join(parts[letter] for letter in letters) for _, letters in terms]
    return [(x, letters) for (x, _), letters in zip(found, spelled)], parts
