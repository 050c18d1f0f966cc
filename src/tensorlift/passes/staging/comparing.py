"""Decides at construction a test such as `x.shape != y.shape`, which guards a shortcut's layer."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from tensorlift.passes.staging.spelling import Speller, Unspellable
from tensorlift.passes.staging.symbols import Written, settled
from tensorlift.pivot.code import compare, to_node
from tensorlift.pivot.info import clone
from tensorlift.pivot.models import Staged
from tensorlift.pivot.sizes import Dimension, Size, size_of, symbols_in

_USUAL_STRIDES = (2, 3, 4)


def compare_shapes(
    nodes: Collection[ast.AST], speller: Speller
) -> Iterator[tuple[ast.AST, ast.expr]]:
    """Each such test among `nodes`, with its replacement. That names only what can differ."""
    reads = speller.numbers.reads
    for node in filter(nodes.__contains__, speller.references.nodes):
        match node:
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as operator], [right]):
                shapes = [reads.get(left), reads.get(right)]
            case _:
                continue
        if not all(isinstance(shape, tuple) for shape in shapes):
            continue
        first, second = ([*map(settled, shape or ())] for shape in shapes)
        pairs = [_reduced(a, b) for a, b in zip(first, second) if a != b]
        try:
            sides = [
                tuple(speller.spell(x, node) for x in side) for side in zip(*dict.fromkeys(pairs))
            ]
        except Unspellable:
            continue
        test: ast.expr = ast.Constant((len(first) == len(second)) == isinstance(operator, ast.Eq))
        if sides and len(first) == len(second):
            one, other = (side if len(side) > 1 else side[0] for side in sides)
            test = to_node(compare(one, type(operator), other))
        yield node, Staged(test, clone(node))


def _reduced(first: Dimension, second: Dimension) -> tuple[Dimension, Dimension]:
    """A stride changes a size unless it is 1, so the constructor need not know the size.

    The exception is a size of 1. There the source makes no layer, which its weights then show.
    """
    for whole, strided in ((first, second), (second, first)):
        written = (size_of(one) for one in symbols_in(strided) if isinstance(one, Written))
        strides: list[int | Size] = [*written, *_USUAL_STRIDES]
        for stride in strides:
            if strided == (whole + stride - 1) // stride:
                return stride, 1
    return first, second
