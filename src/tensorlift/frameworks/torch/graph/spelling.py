"""Each op of a graph as the expression that a PyTorch user would write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn import functional

from tensorlift.fallback.bodies import Step, Syntax
from tensorlift.fallback.nodes import Node
from tensorlift.fallback.spelling import (
    ATOM,
    OPERATORS,
    PREFIXES,
    PRODUCT,
    SUM,
    UNARY,
    Operand,
    Spelled,
    Speller,
)
from tensorlift.frameworks.torch.reading import DIALECT

_SPREAD = ("reshape", "expand", "permute", "repeat")
_METHODS = ("transpose", "flatten", "squeeze", "split", "chunk", "masked_fill", "detach", "unbind")
_RENAMED = {
    "split_with_sizes": "split",
    "feature_dropout": "dropout2d",
    "log_sigmoid": "logsigmoid",
    "im2col": "unfold",
    "weight_norm": "_weight_norm",
}
_RENAMED_ARGUMENTS = {"train": "training"}
_ATTENTION_ROLES = {"query": "query", "key": "key", "value": "value", "attn_mask": "mask"}
_HINTS = ("cudnn_enable", "cudnn_enabled", "implicit")


def spell(node: Node, operand: Operand) -> Spelled:
    return _Speller(node, operand).spell()


def dtype_argument(dtype: str, usual: str = "float32") -> str:
    return "" if dtype == usual else f"dtype=torch.{dtype}"


class _Speller(Speller):
    DTYPE = "torch.{}"
    VARYING = ("size", "shape", "split_size", "split_sizes", "normalized_shape", "end", "repeats")

    def spell(self) -> Spelled:
        op, args = self.node.op, self.args
        plain = args.get("alpha", 1) == 1 and args.get("rounding_mode") is None
        if op == "rsub" and plain:
            return self.binary("sub", args["other"], args["self"])
        if op in OPERATORS and plain:
            return self.binary(op, *[*args.values()][:2])
        if op in PREFIXES:
            return PREFIXES[op] + self.text(args["self"], binding=UNARY), UNARY
        if op == "addmm" and plain and args["beta"] == 1:
            left, right = self.text(args["mat1"], "", PRODUCT), self.text(args["mat2"], "", UNARY)
            return f"{left} @ {right} + {self.text(args['self'], binding=PRODUCT)}", SUM
        if op.startswith("upsample_"):
            return self.interpolation(), ATOM
        special = getattr(self, f"spell_{op}", None)
        return special() if special else self.call(), ATOM

    def call(self) -> str:
        """ATen names its arguments as the Python functions do."""
        op = _RENAMED.get(self.node.op, self.node.op)
        given = {name: value for name, value in self.args.items() if name not in _HINTS}
        if op == "embedding":
            given = {"indices": given["indices"]} | given
        if op in (*_SPREAD, *_METHODS):
            callee, known = f"{self.receiver()}.{op}", DIALECT.calls.get(op)
            del given["self"]
        else:
            callee, known = _function(op)
        if known is None:
            raise self.node.refusal(f"the op `{op}` has no translation")
        arguments = []
        for name, value in given.items():
            if op in _SPREAD and value:
                arguments += [self.text(item, name) for item in value]
            elif name not in self.node.defaults and name not in _RENAMED_ARGUMENTS:
                arguments.append(self.text(value, name))
            elif not _is_default(value, self.node.defaults.get(name)):
                arguments.append(f"{_RENAMED_ARGUMENTS.get(name, name)}={self.text(value, name)}")
        return f"{callee}({', '.join(arguments)})"

    def interpolation(self) -> str:
        mode = self.node.op.removeprefix("upsample_")[:-2].replace("_", "-")
        names = {"output_size": "size", "scale_factors": "scale_factor", "align_corners": None}
        given = {new or old: self.args.get(old) for old, new in names.items()}
        if "input" not in self.args:
            raise self.node.refusal(f"the op `{self.node.op}` has no translation in this form")
        arguments = [f"{name}={self.text(value, name)}" for name, value in given.items() if value]
        return (
            f"F.interpolate({self.text(self.args['input'])}, {', '.join(arguments)}, mode={mode!r})"
        )

    def spell_rand(self) -> str:
        if self.node.dtype != "float32":
            raise self.node.refusal(f"noise of type `{self.node.dtype}` has no translation")
        return f"torch.{self.node.op}({self.text(self.args['size'], 'size')})"

    spell_randn = spell_rand

    def spell_state(self) -> str:
        return f"{self.receiver()}[1][{self.args['index']}]"

    def spell_index(self) -> str:
        receiver = self.receiver()
        entries = (":" if index is None else self.text(index) for index in self.args["indices"])
        return f"{receiver}[{', '.join(entries)}]"

    def spell_to(self) -> str:
        return f"{self.receiver()}.to(torch.{self.node.dtype})"

    def spell_full(self) -> str:
        value, arguments = self.args["fill_value"], [self.text(self.args["size"], "size")]
        name = "zeros" if value == 0 else "ones" if value == 1 else "full"
        if name == "full":
            arguments += [self.text(value, "fill_value"), dtype_argument(self.node.dtype, "")]
        else:
            arguments.append(dtype_argument(self.node.dtype))
        return f"torch.{name}({', '.join(filter(None, arguments))})"

    def spell_ramp(self) -> str:
        start, axis, shape = self.args["start"], self.args["axis"], self.args["shape"]
        stop = self.text(shape[axis], "size", SUM)
        bounds = [f"{start}, {stop} + {start}" if start else stop]
        dtype = dtype_argument(self.node.dtype, "int64")
        text = f"torch.arange({', '.join(filter(None, [*bounds, dtype]))})"
        key = [":" if at == axis else "None" for at in range(-len(shape), 0)]
        if len(key) > 1:
            text += f"[{', '.join(key).removesuffix(', :')}]"
        sizes = [-1 if entry == ":" else size for entry, size in zip(key, shape)]
        if any(size not in (1, -1) for size in sizes):
            text += f".expand({', '.join(self.text(size, 'size') for size in sizes)})"
        return text


def _function(op: str) -> tuple[str, Any]:
    """The function's name and the lifter's rule for it."""
    homes = [("F", functional), ("torch", torch)]
    if op.startswith(("linalg_", "special_")):
        package, _, op = op.partition("_")
        homes = [(f"torch.{package}", getattr(torch, package))]
    for prefix, module in homes:
        function = getattr(module, op, None)
        if callable(function) and (rule := DIALECT.calls.get(function)) is not None:
            return f"{prefix}.{op}", rule
    return op, None


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is not Node and (value == default or (value == [] and default is None))


def _roles(steps: Sequence[Step]) -> Iterator[tuple[Node, str]]:
    for node in (step.outputs[0] for step in steps if step.is_op):
        if node.op == "scaled_dot_product_attention":
            for name, role in _ATTENTION_ROLES.items():
                if isinstance(source := node.args[name], Node):
                    yield source, role
                    while source.op in ("reshape", "transpose", "permute"):
                        source = source.args["self"]
                    if source.op == "getitem":
                        yield source, role


SYNTAX = Syntax(spell, _roles, frozenset([*dir(torch.nn.Module), "training"]))
