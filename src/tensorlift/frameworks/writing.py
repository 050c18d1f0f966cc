"""What the decompiler needs of a target: the module `frameworks/<target>/functions.py`.

The tree that it is given holds the function, and before it the functions that it calls. In it:

- Every tensor expression, assigned name and `ast.arg` of an array carries `info(node).type`. A size
  there is `None` where the rounds of a rolled-up `for` differ in it.
- The tensor operands of an op have one dtype, unless the op's meaning says otherwise. A Python
  number stands only beside an array of its dtype in an elementwise op, as an index, or as a fill
  value. Any other scalar constant is `full(value, shape=(), dtype=...)`.
- The function's own scalar arguments may arrive as Python numbers.
- A free size is a `Size`, in types and as a constant in attributes. Rules may pass it on or compute
  with it; it is spelled after `lower`.

The module may also have:

- `COMPOSITES`: those of `gelu`, `silu`, `softplus`, Python's `floor_divide` and `remainder`, and
  the two gradients of a convolution that it spells. A reader of coarse ops writes the others out.
- `DIFFERENTIATES = True`, to be given `ops.define_gradient` for each hand-written derivative rule.
- `narrow(program)`, which brings another framework's program down to the dtypes that it has.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    import numpy as np

    from tensorlift.graphs.programs import Program


class FunctionWriter(Protocol):
    def lower(self, tree: ast.Module) -> ast.Module:
        """`tree` without ops, ready for the printer. It may be changed in place."""


class Exported(Protocol):
    """A function in an exchange format."""

    @property
    def suffix(self) -> str:
        """That of the format's files."""

    @property
    def text(self) -> str:
        """The function for people to read."""

    def write(self, path: Path) -> list[Path]:
        """Writes the file at `path`, and returns it with any that it needs beside it."""

    def load(self, path: Path) -> Callable[..., Any]:
        """The written file as a function of the original's arguments, with NumPy's results."""


@runtime_checkable
class FunctionExporter(Protocol):
    """What a target provides in place of a `FunctionWriter` if its output is not Python."""

    def export(
        self,
        tree: ast.Module,
        constants: Mapping[str, np.ndarray],
        program: Program,
        plain: Callable[[Any], Any],
    ) -> Exported:
        """The function of `program`, which `tree` defines. `plain` is the source runner's."""
