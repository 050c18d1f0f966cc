"""A live NNX model as source code, for when it cannot be told how it was built.

Each class keeps its methods, and gets a constructor that takes its attributes as they are.
"""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from tensorlift.errors import UnsupportedError
from tensorlift.fallback.transcripts import Counterpart, Transcript
from tensorlift.frameworks.flax import runner
from tensorlift.frameworks.flax.runner import stated_inputs
from tensorlift.frameworks.jax.modes import MODE_ATTRIBUTES
from tensorlift.migrating import construction
from tensorlift.pivot.statements import fresh_name, read_names
from tensorlift.pivot.text import snake_case

__all__ = ["stated_inputs"]

_WAY_ON = "migrate the class or function that builds the model, with `weights=model`"
_HEADER = "import jax.numpy as jnp\nfrom flax import nnx\n\n\n"


def private_copy(model: Any) -> Any:
    return nnx.clone(model)


def makes_models(value: Any) -> bool:
    return False


def constructor_arguments(model: Any, inputs: Sequence[np.ndarray]) -> dict[str, Any] | None:
    """Its attributes of the same names, if they build a model with the same settings."""
    listed = [*inspect.signature(type(model).__init__).parameters][1:]
    held = _attributes(model)
    plain = (name for name in listed if name in held and name not in MODE_ATTRIBUTES)
    init = {name: held[name] for name in plain if not _holds_state(held[name])}
    try:
        fresh = construction.build(type(model), init)
        return init if _Writer(fresh).text == _Writer(model).text else None
    except Exception:  # It needs other arguments.
        return None


def transcriptions(model: Any, inputs: Sequence[np.ndarray]) -> list[Callable[[], Transcript]]:
    return [functools.partial(_transcribe, model)]


def _transcribe(model: Any) -> Transcript:
    writer = _Writer(model)
    return Transcript(
        writer.entry,
        writer.text,
        lambda instance: {name: Counterpart(name) for name in runner.weights(instance)},
        writer.borrowed,
        ["the constructors take the model's parts, as their own arguments are not known"],
    )


def _attributes(module: Any) -> dict[str, Any]:
    return {name: x for name, x in vars(module).items() if not name.startswith("_pytree_")}


def _holds_state(value: Any) -> bool:
    kinds = (nnx.Module, nnx.Variable, nnx.Rngs, nnx.RngStream)
    leaves = jax.tree.leaves(value, is_leaf=lambda leaf: isinstance(leaf, kinds))
    return any(isinstance(leaf, kinds) for leaf in leaves)


def _is_native(value: Any) -> bool:
    return value.__module__.startswith("flax.")


class _Writer:
    def __init__(self, model: Any) -> None:
        self.borrowed: dict[str, Any] = {}
        self.classes: dict[type, dict[str, None]] = {}
        self.shared: dict[int, str] = {}
        self.lines = ["rngs = nnx.Rngs(0)"]
        held = (x for layer in runner.layers(model).values() for x in vars(layer).values())
        self.holders = Counter(id(x) for x in held if isinstance(x, nnx.Module | nnx.Variable))
        self.lines.append(f"return {self.value('model', model)}")
        self.entry = f"build_{snake_case(type(model).__name__)}"
        builder = f"def {self.entry}():\n" + textwrap.indent("\n".join(self.lines), "    ")
        self.text = _HEADER + "\n\n\n".join([*map(self.definition, self.classes), builder]) + "\n"

    def value(self, name: str, value: Any) -> str:
        if self.holders[id(value)] < 2:
            return self.written(name, value)
        if id(value) not in self.shared:
            text = self.written(name, value)
            self.shared[id(value)] = fresh_name(f"shared_{name}", self.shared.values())
            self.lines.append(f"{self.shared[id(value)]} = {text}")
        return self.shared[id(value)]

    def written(self, name: str, value: Any) -> str:
        def items(values: Any) -> str:
            return "".join(f"{self.value(name, item)}, " for item in values)

        if isinstance(value, nnx.Rngs | nnx.RngStream):
            return "rngs"
        if isinstance(value, nnx.Variable):
            kind = "Param" if isinstance(value, nnx.Param) else "Variable"
            return f"nnx.{kind}(jnp.zeros({value.shape}, {value.dtype.name!r}))"
        if isinstance(value, nnx.Sequential):
            return f"nnx.Sequential({items(value.layers)})"
        if isinstance(value, nnx.List | list):
            return f"{'nnx.List' * _holds_state(value)}([{items(value)}])"
        if isinstance(value, nnx.Dict | dict):
            pairs = ", ".join(f"{key!r}: {self.value(name, item)}" for key, item in value.items())
            return f"{'nnx.Dict' * _holds_state(value)}({{{pairs}}})"
        if isinstance(value, nnx.Module):
            return self.native(value) if _is_native(type(value)) else self.own(value)
        if type(value) is tuple:
            return f"({items(value)})"
        if isinstance(value, jax.Array):
            return f"jnp.array({np.asarray(value).tolist()}, {value.dtype.name!r})"
        if (
            value is None
            or type(value) in (bool, int, str)
            or (type(value) is float and np.isfinite(value))
        ):
            return repr(value)
        return self.borrow(getattr(value, "__name__", name), value)

    def borrow(self, name: str, value: Any) -> str:
        known = (key for key, held in self.borrowed.items() if held is value)
        wanted = name if name.isidentifier() else "function"
        name = next(known, None) or fresh_name(wanted, {*self.borrowed, "jnp", "nnx", "rngs"})
        self.borrowed[name] = value
        return name

    def own(self, module: Any) -> str:
        held = _attributes(module) | {
            name: False for name in MODE_ATTRIBUTES if name in vars(module)
        }
        given = ", ".join(f"{name}={self.value(name, value)}" for name, value in held.items())
        if self.classes.setdefault(type(module), dict.fromkeys(held)).keys() != held.keys():
            raise UnsupportedError(
                f"the instances of `{type(module).__name__}` differ in their attributes",
                help=_WAY_ON,
            )
        return f"{type(module).__name__}({given})"

    def native(self, layer: Any) -> str:
        """A layer keeps its arguments in attributes of the same names."""
        held = _attributes(layer)
        if isinstance(layer, nnx.GroupNorm):
            held |= {"num_features": layer.num_groups * layer.group_size, "group_size": None}
        if isinstance(layer, nnx.MultiHeadAttention) and layer.num_kv_heads == layer.num_heads:
            held |= {"num_kv_heads": None}
        given = []
        for name, entry in [*inspect.signature(type(layer).__init__).parameters.items()][1:]:
            idle = name.endswith("_init") or name in (*MODE_ATTRIBUTES, "state_axes", "batch_axis")
            if name == "rngs":
                given.append("rngs=rngs")
            elif name in held and not idle and (held[name] == entry.default) is not True:
                given.append(f"{name}={self.value(name, held[name])}")
        return f"nnx.{type(layer).__name__}({', '.join(given)})"

    def definition(self, kind: type) -> str:
        names = self.classes[kind]
        stores = [f"    self.{name} = {name}" for name in names] or ["    pass"]
        parts = ["\n".join([f"def __init__({', '.join(['self', *names])}):", *stores])]
        members = {
            k: v
            for base in kind.__mro__[-2::-1]
            if not _is_native(base)
            for k, v in vars(base).items()
        }
        for name, member in members.items():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if inspect.isfunction(function) and name != "__init__" and not _is_native(function):
                parts.append(self.method(inspect.unwrap(function)))
        return f"class {kind.__name__}(nnx.Module):\n" + textwrap.indent("\n\n".join(parts), "    ")

    def method(self, function: Any) -> str:
        try:
            text = textwrap.dedent(inspect.getsource(function)).rstrip()
        except OSError:
            raise UnsupportedError(
                f"the source of `{function.__qualname__}` cannot be found",
                help="define the model in a file",
            ) from None
        for name in sorted(read_names(ast.parse(text)) & function.__globals__.keys()):
            if (
                self.borrowed.setdefault(name, function.__globals__[name])
                is not function.__globals__[name]
            ):
                raise UnsupportedError(
                    f"`{name}` stands for two things in this model's files",
                    help=_WAY_ON,
                )
        return text
