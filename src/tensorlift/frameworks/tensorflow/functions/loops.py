"""Loops that run eagerly as they stand, and under `tf.function` too."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from tensorlift.frameworks.tensorflow.functions.table import dtype_name, tf
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, builtin, to_node, variable
from tensorlift.pivot.info import TensorType, clone
from tensorlift.pivot.statements import assign
from tensorlift.printing.eager.dtypes import is_constant
from tensorlift.printing.eager.loops import UNUSED, Head, Loops


class UnrolledLoops(Loops):
    """Loops over lists, for code with generators, which AutoGraph leaves as it is."""

    def counter(self, bounds: tuple[Any, ...], dtype: str | None) -> Code:
        steps = builtin("range")(*bounds)
        return (
            tf.unstack(tf.constant(builtin("list")(steps), dtype_name(dtype))) if dtype else steps
        )

    def rows(self, x: Code, reverse: bool) -> Code:
        return tf.unstack(x)[::-1] if reverse else tf.unstack(x)


class GraphLoops(Loops):
    """Loops over tensors, of which AutoGraph makes one `tf.while_loop` each."""

    def forever(self) -> Any:
        return tf.constant(True)  # AutoGraph goes by the first value of the test.

    def counter(self, bounds: tuple[Any, ...], dtype: str | None) -> Code:
        *start, stop = bounds
        first = start[0] if start else 0
        if not all(isinstance(bound, int) for bound in (first, stop)) or first > stop:
            # `tf.range` raises where the bounds cross.
            first = clone(first) if isinstance(first, ast.AST) else first
            both_known = is_constant(first) and is_constant(stop)
            stop = builtin("max")(stop, first) if both_known else ops.maximum(stop, first)
        if dtype in (None, "int32", "int64"):
            return tf.range(*start, stop, dtype=dtype_name(dtype) if dtype == "int64" else OMIT)
        wide = [tf.cast(bound, tf.int64) for bound in (*start, stop)]
        return tf.cast(tf.range(*wide), dtype_name(dtype))

    def storage(self, kind: TensorType | None, length: Any) -> Code | None:
        assert kind is not None, "the results of a scan have types"
        row = OMIT if None in kind.shape[1:] else kind.shape[1:]
        return tf.TensorArray(dtype_name(kind.dtype), length, element_shape=row)

    def store(self, name: str, step: Code, value: ast.expr) -> ast.stmt:
        return assign(name, variable(name).write(step, value))

    def stored(self, storage: Code) -> Code:
        return storage.stack()

    def head(
        self,
        rows: dict[str, Code],
        step: str | None,
        length: Any,
        reverse: bool,
        fresh: Callable[[str], str],
    ) -> Head:
        if not rows and not step:
            return UNUSED, tf.range(length), [], []
        step, before, opening = step or fresh("i"), list[ast.stmt](), list[ast.stmt]()
        for name, x in rows.items():
            if not isinstance(to_node(x), ast.Name):
                whole = fresh(f"{name}_steps")
                before.append(assign(whole, x))
                x = variable(whole)
            opening.append(assign(name, x[variable(step)]))
        return step, tf.range(length - 1, -1, -1) if reverse else tf.range(length), before, opening
