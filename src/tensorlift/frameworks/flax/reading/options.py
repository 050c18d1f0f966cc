"""The keywords that nearly every layer of Flax takes, and the registering of a layer's rule."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from typing import Any

from tensorlift.errors import UnsupportedError
from tensorlift.frameworks.jax.lifting import dtype_name
from tensorlift.lifting.custom import Rule
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.rules import declare_initializers, require
from tensorlift.pivot.code import is_static, to_node
from tensorlift.pivot.evidence import examples, known
from tensorlift.pivot.info import info
from tensorlift.pivot.nodes import NewLayer
from tensorlift.pivot.notes import note
from tensorlift.pivot.ops.layers import TUNABLE

_IDLE = (
    "name", "parent", "rngs", "keep_rngs", "precision", "use_fast_variance", "unroll", "split_rngs",
    "force_float32_reductions", "force_fp32_for_softmax", "rng_collection",
)  # fmt: skip
_TUNED = {
    "kernel_init": "weight", "embedding_init": "weight", "scale_init": "weight", "bias_init": "bias"
}  # fmt: skip


def read_layer(
    dialect: Dialect, kind: type, rule: Rule, names: Mapping[str, str | None] | None = None
) -> None:
    """Registers `rule`, which names only what it translates, with all the parameters of `kind`.

    `names` gives the class's own word for a parameter of the rule, or `None` for a size that the
    class takes from its input.
    """
    names = names or {}
    theirs = dict([*inspect.signature(kind.__init__).parameters.items()][1:])  # type: ignore[misc]
    ours = {names.get(name, name): p for name, p in inspect.signature(rule).parameters.items()}
    listed = [entry.replace(name=name) for name, entry in ours.items() if name in theirs]
    listed += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in theirs
        if name not in ours
    ]
    signature = inspect.Signature(listed)

    def read(*args: Any, **keywords: Any) -> Any:
        given = signature.bind(*args, **keywords).arguments
        own = {ours[name].name: given.pop(name) for name in [*given] if name in ours}
        made = to_node(rule(**own, **{size: None for size, name in names.items() if name is None}))
        for name, value in given.items():
            _read_option(name, value, theirs[name].default, made)
        if isinstance(given.get("name"), str):
            info(made).label = given["name"]
        return made

    vars(read)["__signature__"] = signature
    dialect.calls(kind)(read)


def _read_option(name: str, value: Any, default: Any, made: ast.expr) -> None:
    if known(value) is None or name in _IDLE or name.endswith("_metadata"):
        return
    if name in ("dtype", "param_dtype"):
        require_float32(value)
    elif name.endswith("_init") and name != "carry_init":
        _tune(made, _TUNED.get(name), known(value))
    elif name in ("axis_name", "axis_index_groups"):
        note("changed", "devices", "statistics are those of one device's batch, and are not synced")
    elif not all(seen is default for seen in examples(value) if callable(default)) or not (
        callable(default) or default is None or isinstance(default, int | float | str | tuple)
    ):
        raise UnsupportedError(f"the argument `{name}` has no translation", help="leave it out")
    elif not callable(default):
        require(name, value, default)


def require_float32(dtype: Any) -> None:
    for seen in examples(dtype):
        name = seen if isinstance(seen, str | None) else dtype_name(seen) or seen.__name__
        require("dtype", name, None, "float32")
    if not is_static(known(dtype)):
        note("fixed", "dtype", "this layer computes in float32, whatever `dtype` it is given")


def _tune(made: ast.expr, weight: str | None, initializer: Any) -> None:
    layers = [n for n in ast.walk(made) if isinstance(n, NewLayer) and n.definition in TUNABLE]
    if weight is None or not layers or not isinstance(initializer, str | tuple):
        declare_initializers()
        return
    for layer in layers:
        if all(entry.arg != "tuning" for entry in layer.attributes):
            layer.attributes.append(ast.keyword("tuning", to_node(())))
        layer.get("tuning").elts.append(to_node(("initializer", weight, initializer)))  # type: ignore[attr-defined]


def setting(layer: Any, name: str) -> Any:
    """What all the live layers behind an expression hold in an attribute. `None`: none ran."""
    seen = {repr(value := vars(one).get(name)): value for one in examples(layer)}
    if len(seen) > 1:
        raise UnsupportedError(
            f"the layers that are called here differ in their `{name}`",
            help="call each kind in a statement of its own",
        )
    return next(iter(seen.values()), None)
