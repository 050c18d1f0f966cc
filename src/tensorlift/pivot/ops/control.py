"""Ops that take functions: loops, branches and function transformations.

How they stand in the tree:

- The op is the whole right side of an `Assign`. Its target is a name where there is one result and
  a flat tuple of names otherwise, with `_` for an unused one. With no result it is an `Expr`.
- Each function operand is the `Name` of a `FunctionDef` that directly precedes that statement and
  has no other use. It takes arrays as flat positional parameters and reads outer values by
  closure. Its only `return` is its last statement: the result, or a flat tuple of 0 or 2 or more.
- A function binds no name that the op's statement or a later one reads from an earlier one, so its
  body can be pasted in place. It may bind the names of the op's results.
- `carry`, `xs` and `operands` are tuple displays.

Functions that are called, not passed, are top-level `FunctionDef`s under the same convention, and
their calls are plain `ast.Call`s. Rolled-up repetition is a plain `for` over plain lists.
"""

from __future__ import annotations

from typing import Any

from tensorlift.pivot.code import Code
from tensorlift.pivot.definitions import op


@op()
def scan(body: Code, carry: Code, xs: Code, *, length: Any, reverse: Any, unroll: Any = 1) -> None:
    """Runs `body(*carry, *slices) -> (*carry, *ys)` along the first axis of `xs`.

    The results are the last carry, then each of `ys` stacked in the order of `xs`. `length` may be
    zero; the types of the targets then give the shapes.
    """


@op()
def while_loop(condition: Code, body: Code, carry: Code) -> None:
    """Replaces `carry` by `body(*carry)` for as long as the scalar `condition(*carry)` holds."""


@op()
def fori_loop(lower: Code, upper: Code, body: Code, carry: Code, *, unroll: Any = 1) -> None:
    """Replaces `carry` by `body(i, *carry)` for each `i` from `lower` up to before `upper`.

    `i` is a scalar of the dtype that its `ast.arg` carries. The bounds are scalars or numbers.
    """


@op()
def cond(predicate: Code, if_true: Code, if_false: Code) -> None:
    """The results of one of two functions without parameters, by a boolean scalar."""


@op()
def switch(position: Code, *branches: Code) -> None:
    """The results of one function without parameters. `position` is clipped to their range."""


@op()
def define_gradient(function: Code, backward: Code) -> None:
    """A top-level statement, given only to a target that differentiates.

    `backward(*arguments, *cotangents)` returns a gradient or `None` for each argument of
    `function`. For complex numbers both are the conjugates of JAX's.
    """


# What follows is given only to a target that keeps transformations.


@op()
def compiled() -> None:
    """A decorator: the function is compiled as a unit."""


@op()
def checkpointed(*, policy: Any, prevent_cse: Any) -> None:
    """A decorator: the backward pass recomputes the function. `policy` is a name or `None`."""


@op()
def custom_jvp() -> None:
    """A decorator: the function's derivative is the one that `define_jvp` gives."""


@op()
def define_jvp(function: Code, rule: Code) -> None:
    """A top-level statement. `rule(primals, tangents)` returns the results and their tangents."""


@op()
def custom_vjp() -> None:
    """A decorator: the function's gradient is the one that `define_vjp` gives."""


@op()
def define_vjp(function: Code, forward: Code, backward: Code) -> None:
    """A top-level statement. `backward(residuals, cotangents)` follows `forward(*arguments)`."""


@op()
def linear_solve(multiply: Code, solve: Code, solve_transposed: Code, b: Code) -> None:
    """`solve(*b)`, differentiated as the inverse of `multiply`. The third may be `None`."""


@op()
def integrate(rate: Code, start: Code, times: Code, *args: Code, options: Any) -> None:
    """The solution of `y' = rate(y, t, *args)` at `times`, by the source framework's own solver."""


@op()
def native(arguments: Code, keywords: Code, *, function: Any) -> None:
    """A call of the source framework's own function, by its dotted name."""


@op()
def native_dtype(*, dtype: Any) -> None:
    """A dtype, as an argument of `native`."""


@op()
def barrier(*operands: Code) -> None:
    """The operands, with no compiler optimization across this point."""
