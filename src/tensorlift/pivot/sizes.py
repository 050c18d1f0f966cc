"""Symbolic sizes: integer polynomials over symbols and floor divisions.

The form is canonical, so sizes that are equal by algebra compare equal. Sizes that merely have the
same value in one example do not.
"""

from __future__ import annotations

import ast
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

_serials = itertools.count()


class Symbol:
    """An unknown integer, equal only to itself."""

    cost = 1
    """How much code it takes to name the value. Of two equal sizes the cheaper one is kept."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.serial = next(_serials)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Quotient:
    """`numerator // denominator`, where algebra cannot do the division."""

    numerator: Dimension
    denominator: Dimension


Atom = Symbol | Quotient
Product = tuple[Atom, ...]


@dataclass(frozen=True)
class Size:
    """A sum of products with integer coefficients. A constant result is always a plain `int`."""

    terms: tuple[tuple[Product, int], ...]

    def __add__(self, other: Dimension) -> Dimension:
        total = _terms(self)
        for product, coefficient in _terms(other).items():
            total[product] = total.get(product, 0) + coefficient
        return _from_terms(total)

    def __mul__(self, other: Dimension) -> Dimension:
        total: dict[Product, int] = {}
        for (left, first), (right, second) in itertools.product(self.terms, _terms(other).items()):
            product = tuple(sorted(left + right, key=_order))
            total[product] = total.get(product, 0) + first * second
        return _from_terms(total)

    def __neg__(self) -> Dimension:
        return self * -1

    def __sub__(self, other: Dimension) -> Dimension:
        return self + -other

    def __rsub__(self, other: int) -> Dimension:
        return -self + other

    def __floordiv__(self, other: Dimension) -> Dimension:
        return _divide(self, other)

    def __rfloordiv__(self, other: int) -> Dimension:
        return _divide(other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return ast.unparse(size_expression(self, lambda symbol: ast.Name(symbol.name, ast.Load())))


Dimension = int | Size
Shape = tuple[Dimension, ...]


def size_of(atom: Atom) -> Size:
    """The size that is just `atom`."""
    return Size((((atom,), 1),))


def symbols_in(size: Dimension) -> Iterator[Symbol]:
    """Every symbol that `size` mentions, with repeats."""
    for product in _terms(size):
        for atom in product:
            if isinstance(atom, Symbol):
                yield atom
            else:
                yield from symbols_in(atom.numerator)
                yield from symbols_in(atom.denominator)


def substitute(size: Dimension, values: Callable[[Symbol], Dimension | None]) -> Dimension:
    """`size` with each symbol replaced by its value, where `values` has one."""

    def replace(atom: Atom) -> Dimension:
        if isinstance(atom, Quotient):
            return substitute(atom.numerator, values) // substitute(atom.denominator, values)
        value = values(atom)
        return size_of(atom) if value is None else value

    total: Dimension = 0
    for product, coefficient in _terms(size).items():
        total = total + element_count(tuple(map(replace, product))) * coefficient
    return total


def may_be_zero(size: object) -> bool:
    """A free size is at least 1, which a difference or a quotient of one need not be."""
    return isinstance(size, Size) and substitute(size, lambda _: 1) == 0


def element_count(shape: Shape) -> Dimension:
    """The product of the sizes."""
    count: Dimension = 1
    for size in shape:
        count = count * size
    return count


def size_expression(size: Dimension, spell: Callable[[Symbol], ast.expr]) -> ast.expr:
    """Python for `size`; `spell` gives the expression of each symbol."""
    if isinstance(size, int):
        return ast.Constant(size)

    def factor(atom: Atom) -> ast.expr:
        if isinstance(atom, Symbol):
            return spell(atom)
        numerator, denominator = (
            size_expression(part, spell) for part in (atom.numerator, atom.denominator)
        )
        return ast.BinOp(numerator, ast.FloorDiv(), denominator)

    def term(product: Product, coefficient: int) -> ast.expr:
        factors = [ast.Constant(coefficient)] if coefficient != 1 or not product else []
        return functools.reduce(
            lambda left, right: ast.BinOp(left, ast.Mult(), right),
            [*factors, *map(factor, product)],
        )

    if (factors := _factors(size)) is not None:
        left, right = (size_expression(part, spell) for part in factors)
        return _times(left, right)
    for last in size.terms if len(size.terms) > 3 else ():
        rest = size - Size((last,))
        if isinstance(rest, Size) and _factors(rest) and last[1] > 0:
            return ast.BinOp(size_expression(rest, spell), ast.Add(), term(*last))
    first, *others = sorted(size.terms, key=lambda entry: (entry[1] < 0, not entry[0]))
    total = term(*first)
    for product, coefficient in others:
        operator = ast.Sub() if coefficient < 0 else ast.Add()
        total = ast.BinOp(total, operator, term(product, abs(coefficient)))
    return total


def _times(left: ast.expr, right: ast.expr) -> ast.expr:
    if isinstance(right, ast.BinOp) and isinstance(right.op, ast.Mult):
        return ast.BinOp(_times(left, right.left), ast.Mult(), right.right)
    return ast.BinOp(left, ast.Mult(), right)


def _factors(size: Size) -> tuple[Dimension, Dimension] | None:
    """A sum with products in it as `(a + k) * rest` or `a * rest`, where it is one."""
    if len(size.terms) < 2 or all(len(product) < 2 for product, _ in size.terms):
        return None
    common = math.gcd(*(coefficient for _, coefficient in size.terms))
    if common > 1:
        return common, size // common
    for atom in max((product for product, _ in size.terms), key=len):
        holding = {product: value for product, value in size.terms if atom in product}
        rest = _cancel(holding, {(atom,): 1})
        if not isinstance(rest, Size):
            continue
        remainder = _terms(size - _from_terms(holding))
        product, coefficient = rest.terms[-1]
        offset = remainder.get(product, 0) // coefficient
        if rest * offset == _from_terms(remainder):
            return size_of(atom) + offset, rest
    return None


def _terms(size: Dimension) -> dict[Product, int]:
    if isinstance(size, Size):
        return dict(size.terms)
    return {(): size} if size else {}


def _order(atom: Atom) -> tuple[int, str]:
    if isinstance(atom, Symbol):
        return atom.serial, ""
    return min(symbol.serial for symbol in symbols_in(size_of(atom))), repr(atom)


def _from_terms(terms: Mapping[Product, int]) -> Dimension:
    kept = [(product, coefficient) for product, coefficient in terms.items() if coefficient]
    if all(not product for product, _ in kept):
        return sum(coefficient for _, coefficient in kept)
    return Size(tuple(sorted(kept, key=lambda entry: [_order(atom) for atom in entry[0]])))


def _divide(numerator: Dimension, denominator: Dimension) -> Dimension:
    if isinstance(numerator, int) and isinstance(denominator, int):
        return numerator // denominator
    if numerator == denominator:
        return 1
    if isinstance(denominator, int) and denominator > 0:
        return _divide_by_constant(_terms(numerator), denominator)
    exact = _cancel(_terms(numerator), _terms(denominator))
    return size_of(Quotient(numerator, denominator)) if exact is None else exact


def _cancel(numerator: dict[Product, int], denominator: dict[Product, int]) -> Dimension | None:
    """The exact quotient by a single product, if every term contains that product."""
    if len(denominator) != 1:
        return None
    ((factors, divisor),) = denominator.items()
    result: dict[Product, int] = {}
    for product, coefficient in numerator.items():
        rest = list(product)
        for atom in factors:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % divisor:
            return None
        result[tuple(rest)] = coefficient // divisor
    return _from_terms(result)


def _divide_by_constant(terms: dict[Product, int], divisor: int) -> Dimension:
    carry, offset = divmod(terms.pop((), 0), divisor)
    whole = {product: value // divisor for product, value in terms.items() if value % divisor == 0}
    rest = {product: value for product, value in terms.items() if product not in whole}
    outside = _from_terms(whole) + carry
    if not rest:
        return outside
    match list(rest.items()):
        case [((Quotient(inner, int(step)),), 1)] if step > 0:
            return outside + (inner + offset * step) // (step * divisor)
    common = math.gcd(divisor, *rest.values())
    reduced = _from_terms({product: value // common for product, value in rest.items()})
    return outside + size_of(Quotient(reduced + offset // common, divisor // common))
