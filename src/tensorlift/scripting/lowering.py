"""Spells a script's ops for a target. A statement that it cannot spell is marked."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any, Protocol

from tensorlift.errors import UnsupportedError
from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, Helpers, builtin, module, same, to_node, type_of, unless
from tensorlift.pivot.definitions import is_op
from tensorlift.pivot.evidence import examples, was
from tensorlift.pivot.info import inherit, placed
from tensorlift.pivot.nodes import Apply, Op
from tensorlift.printing.lowering import Rules, unshared
from tensorlift.printing.models import ModelLowering
from tensorlift.scripting.script import Script

np = module("numpy", alias="np")
data, images, metrics, rates = (
    Helpers(Path(__file__).with_name("helpers") / f"{name}.py")
    for name in ("data", "images", "metrics", "rates")
)
"""The helpers that need nothing but NumPy, or Pillow, and so serve every target."""


class ScriptWriter(Protocol):
    """The module `frameworks/<target>/scripts/writing.py`."""

    CHANNELS_LAST: bool

    def write_script(self, script: Script) -> None:
        """Lowers the script to plain Python."""


def script_rules(for_models: Rules) -> Rules:
    """A target's rules for tensor code, and those for scripts that name no framework."""
    rules = Rules(for_models.target)
    rules.table.update(for_models.table)
    rules(ops.mapped)(lambda source, function: data.Mapped(source, function))
    rules(ops.image_dataset)(
        lambda folder, mode, transform: images.ImageFolder(
            folder, transform, mode=unless(mode, "RGB")
        )
    )
    return rules


def numpy_rules(rules: Rules) -> None:
    """For a target that takes NumPy's arrays for its own: data stays on the host."""
    rules(ops.from_host)(lambda values: values)
    rules(ops.for_metric)(lambda x: x)
    rules(ops.to_host)(lambda x: x if is_op(to_node(x), ops.tensor) else np.asarray(x))
    rules(ops.to_number)(
        lambda x, kind: builtin(kind)(x if _is_scalar(x) else np.asarray(x).item())
    )
    rules(ops.array_dataset)(lambda arrays: data.Arrays(arrays))
    rules(ops.subset)(lambda source, positions: data.Subset(source, positions))
    rules(ops.random_order)(lambda count: np.random.permutation(count))
    rules(ops.random_integers)(lambda low, high, shape: np.random.randint(low, high, shape))
    rules(ops.noise_like)(
        lambda x, distribution: ops.noise(shape=x.shape, distribution=distribution)
    )

    @rules(ops.noise)
    def _noise(*, shape: Any, distribution: str) -> Any:
        return getattr(np.random, distribution)(size=shape).astype("float32")

    @rules(ops.batches)
    def _batches(source: Code, *, size: Any, shuffle: Any, drop_last: Any, collate: Any) -> Any:
        options = {"shuffle": unless(shuffle, False), "drop_last": unless(drop_last, False)}
        return data.Batches(source, size, **options, collate=unless(collate, None))

    @rules(ops.tensor)
    def _array(values: Code, *, dtype: Any) -> Any:
        kinds = {getattr(getattr(x, "dtype", None), "name", None) for x in examples(values)}
        if dtype is None and (was(values, float) or was(values, list | tuple)):
            return data.as_array(values)
        fits = None not in kinds and kinds and (dtype is None or same([*kinds], [dtype]))
        return values if fits else np.asarray(values, unless(dtype, None))


def _is_scalar(x: Code) -> bool:
    seen = type_of(x)
    return seen is None or seen.rank == 0


class ScriptLowering(ModelLowering):
    """The rule of an op that stands as a statement may return a list of statements."""

    def __init__(
        self, script: Script, rules: Rules, layer_rules: Rules, function_layer: Any
    ) -> None:
        super().__init__(rules, layer_rules, function_layer)
        self.script = script

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.stmt):
            return super().visit(node)
        try:
            made = super().visit(node)
        except UnsupportedError as error:
            return [self.script.marked(node, error)]
        return [one for part in made for one in (part if isinstance(part, list) else [part])]

    def visit_Expr(self, node: ast.Expr) -> Any:
        if not isinstance(node.value, Op):
            return self.generic_visit(node)
        made = self.spell(node.value)
        if not isinstance(made, list):
            node.value = self.visit(inherit(unshared(to_node(made)), node.value))
            return node
        statements = [
            x if isinstance(x, ast.stmt) else ast.Expr(unshared(to_node(x))) for x in made
        ]
        return [one for statement in statements for one in self.visit(placed(statement, node))]

    def visit_With(self, node: ast.With) -> Any:
        idle = [
            item
            for item in node.items
            if getattr(item.context_expr, "definition", 0) is ops.without_gradients
        ]
        if ops.without_gradients not in self.rules.table:
            node.items = [item for item in node.items if item not in idle]
        self.generic_visit(node)
        return node if node.items else node.body

    def visit_Apply(self, node: Apply) -> ast.expr:
        self.generic_visit(node)
        return inherit(ast.Call(node.callee, node.args, node.keywords), node)

    def lower(self) -> None:
        top = self.script.top
        top.body = [made for node in top.body for made in self.visit(node)]
