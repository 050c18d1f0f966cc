"""Names for the values that the user did not name, from what they are."""

from __future__ import annotations

import builtins
import keyword
import re
import unicodedata
from typing import Any

from tensorlift.graphs.graph import CALL, DATA, ITEM, LITERAL, OUTPUT, Value, flatten
from tensorlift.graphs.values import number_of
from tensorlift.pivot import ops

_NOUNS = {
    "add": "total",
    "subtract": "difference",
    "multiply": "product",
    "divide": "ratio",
    "floor_divide": "quotient",
    "truncated_divide": "quotient",
    "truncated_remainder": "remainder",
    "maximum": "larger",
    "minimum": "smaller",
    "where": "chosen",
    "clip": "clipped",
    "einsum": "product",
    "contract": "product",
    "matmul": "product",
    "outer": "outer",
    "eye": "identity",
    "concatenate": "joined",
    "stack": "stacked",
    "arange": "positions",
    "lookup": "picked",
    "dynamic_slice": "window",
    "update": "updated",
    "dynamic_update_slice": "updated",
    "pad": "padded",
    "sort": "ordered",
    "argsort": "order",
    "general_convolution": "convolved",
    "convolution_input_gradient": "convolved",
    "window_reduce": "pooled",
    "window_fold": "pooled",
    "window_select": "picked",
    "window_route": "unpooled",
    "take_along": "picked",
    "apply_at": "updated",
    "fold": "total",
    "fourier": "spectrum",
    "cholesky": "factor",
    "random_uniform": "sample",
    "random_normal": "sample",
    "triangular_solve": "solution",
    "solve": "solution",
    "linear_solve": "solution",
    "integrate": "solution",
    "softmax": "probabilities",
    "log_softmax": "log_probabilities",
    "split_key": "keys",
    "seed_key": "key",
    "fold_key": "key",
    "wrap_key": "key",
    "random_bits": "bits",
    "device_index": "device",
    "shift_left": "shifted",
    "shift_right_logical": "shifted",
    "shift_right_arithmetic": "shifted",
    "bitwise_and": "bits",
    "bitwise_or": "bits",
    "bitwise_xor": "bits",
    "cond": "chosen",
    "switch": "chosen",
}
_PATTERNS = {
    "reduce_sum": ("{}_sum", "total"),
    "reduce_mean": ("{}_mean", "mean"),
    "reduce_max": ("{}_max", "largest"),
    "reduce_min": ("{}_min", "smallest"),
    "reduce_prod": ("{}_product", "product"),
    "variance": ("{}_variance", "variance"),
    "negative": ("minus_{}", "negated"),
    "absolute": ("abs_{}", "magnitude"),
    "square": ("{}_squared", "squared"),
    "power": ("{}_power", "power"),
    "sqrt": ("sqrt_{}", "root"),
    "rsqrt": ("rsqrt_{}", "inverse_root"),
    "exp": ("exp_{}", "exponential"),
    "log": ("log_{}", "logarithm"),
    "sin": ("sin_{}", "sine"),
    "cos": ("cos_{}", "cosine"),
    "tanh": ("tanh_{}", "activation"),
    "relu": ("relu_{}", "activation"),
    "sigmoid": ("sigmoid_{}", "gate"),
    "index": ("{}_part", "part"),
    "transpose": ("{}_t", "transposed"),
    "rotate": ("{}_rolled", "rolled"),
    "flip": ("{}_reversed", "flipped"),
}
_TRANSPARENT = frozenset(
    {"cast", "reshape", "expand_dims", "squeeze", "broadcast_to", "stop_gradient", "mark_varying"}
)
_OUTPUTS = {
    "top_k": ("values", "positions"),
    "approximate_top_k": ("values", "positions"),
    "eig": ("eigenvalues", "eigenvectors", "eigenvectors"),
    "generate_bits": ("state", "bits"),
    "eigh": ("eigenvalues", "eigenvectors"),
    "lu": ("factors", "pivots", "permutation"),
    "qr": ("q", "r", "pivots"),
    "svd": ("u", "singular_values", "vh"),
}
_LONGEST_STEM = 14


def identifier(text: Any, default: str = "value") -> str:
    """`text` as a Python name."""
    name = unicodedata.normalize("NFKC", str(text))
    if not name.isidentifier():
        name = re.sub(r"[^0-9A-Za-z]+", "_", name).strip("_")
    if not name or name[0].isdigit():
        name = f"{default}_{name}".rstrip("_")
    return f"{name}_" if keyword.iskeyword(name) else name


def plural(name: str) -> str:
    last = name.rpartition("_")[2]
    if last == "leaf":
        return f"{name[:-1]}ves"
    if name.endswith(("ss", "ch", "sh")) or (name.endswith(("as", "x")) and len(last) > 3):
        return f"{name}es"
    if len(last) > 3 and last[-1] == "y" and last[-2] not in "aeiou":
        return f"{name[:-1]}ies"
    awkward = (
        name.endswith(("s", "ed")) or not last[-1:].isalpha() or len(last) == 1 < len(name) - 2
    )
    return f"all_{name}" if awkward or hasattr(builtins, f"{name}s") else f"{name}s"


def singular(name: str) -> str:
    if name.startswith("all_"):
        return name[4:]
    if name.endswith("ies"):
        return f"{name[:-3]}y"
    if name.endswith(("sses", "ches", "shes", "ases", "xes")):
        return name[:-2]
    return name[:-1] if name.endswith("s") and len(name) > 1 else f"{name}_i"


def given_name(value: Any) -> str | None:
    """The name or hint of a value, or of the one that it merely rearranges."""
    while type(value) is Value:
        if value.name or value.hint:
            return value.name or value.hint
        if value.op is ITEM:
            return value["key"] if isinstance(value["key"], str) else None
        if value.op.name not in _TRANSPARENT:
            return None
        value = value.operands[0]
    return None


def wanted_name(value: Value) -> str:
    """The best name for `value`, whether or not it is free."""
    return identifier(value.name or value.hint or _describe(value))


def _describe(value: Value) -> str:
    if value.op is OUTPUT:
        return _describe_output(value)
    if value.op is ITEM and isinstance(value["key"], str):
        return value["key"]
    if value.op is CALL:
        return _result_name(value["function"], 0)
    if value.op is LITERAL and number_of(value) is None:
        return "size"
    if value.op is DATA:
        return "constant"
    if value.type is not None and value.dtype == "bool":
        return "mask" if value.rank else "flag"
    if (number := number_of(value)) is not None:
        return {0: "zeros", 1: "ones"}.get(number, "filled")
    kind = value.op.name
    first = next(iter(flatten(value.operands)), None)
    if (
        kind == "reshape"
        and type(first) is Value
        and first.name
        and value.rank < min(first.rank, 3)
    ):
        return f"{first.name}_flat"
    if kind in _TRANSPARENT | {"all_reduce", "key_data"} and type(first) is Value:
        return wanted_name(first)
    if value.provenance.backward and kind not in ("arange", "relu", "tanh", "exp"):
        return "grad"
    if kind == "update" and type(first) is Value:
        while first.op is ops.update and not first.name:
            first = first.operands[0]
        return first.name or _NOUNS[kind]
    if kind in _PATTERNS:
        stem = given_name(first)
        pattern, noun = _PATTERNS[kind]
        if kind == "power" and number_of(value.operands[1]) == 2:
            pattern, noun = _PATTERNS["square"]
        return pattern.format(stem) if stem and len(stem) <= _LONGEST_STEM else noun
    if kind == "subtract" and number_of(first) == 1:
        return "complement"
    return _NOUNS.get(kind, "value" if kind in ("host", "item", "parameter", "literal") else kind)


def _describe_output(value: Value) -> str:
    (node,) = value.operands
    position = node.results.index(value)
    if node.op is CALL:
        return _result_name(node["function"], position)
    if node.op is ops.scan:
        body, carry, _ = node.operands
        if position >= len(carry):
            return plural(_result_name(body, position))
        return wanted_name(body.parameters[position])
    if node.op is ops.while_loop:
        return wanted_name(node.operands[1].parameters[position])
    if node.op is ops.fori_loop:
        return wanted_name(node.operands[2].parameters[position + 1])
    if node.op in (ops.shard_map, ops.device_map):
        return _result_name(node.operands[0], position)
    if node.op in (ops.cond, ops.switch):
        # What one arm keeps for its way back is a constant in the others.
        results = [arm.results[position] for arm in node.operands[1:]]
        computed = [result for result in results if number_of(result) is None]
        zeros = all(number_of(result) in (None, 0) for result in results)
        if len(computed) == 1 and zeros and not node.provenance.backward:
            return wanted_name(computed[0])
    if node.op is ops.unstack:
        whole = wanted_name(node.operands[0])
        return f"{singular(whole) if whole.endswith('s') else whole}_{position}"
    names = _OUTPUTS.get(node.op.name, ())
    return names[position] if position < len(names) else _NOUNS.get(node.op.name, "part")


def _result_name(function: Any, position: int) -> str:
    result = flatten(function.results)[position]
    node = result.operands[0] if result.op is OUTPUT else result
    recursive = node.op is CALL and not result.name
    return "result" if recursive else wanted_name(result)
