"""The Transformer's blocks and stacks, from the rules for attention, dense layers and norms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorlift.frameworks.onnx.building import Tensor, build, cast, current_builder
from tensorlift.frameworks.onnx.models.modules import Layer, Settings, writes_layer
from tensorlift.frameworks.onnx.models.rules.activations import activated
from tensorlift.frameworks.onnx.models.rules.attention import split_attention
from tensorlift.frameworks.onnx.models.rules.layers import normalized, projected
from tensorlift.frameworks.onnx.models.weights import Weights
from tensorlift.pivot import ops


def _parts(block: Settings) -> dict[str, int]:
    """The inner layers in the order of their weights, each with how many arrays it has."""
    one, cross = 1 + bool(block.bias), {"cross_attention": 4} if block.decoder else {}
    norms = dict.fromkeys((f"norm{at + 1}" for at in range(2 + bool(block.decoder))), 1)
    sizes = {"attention": 4, **cross, "expand": 1, "contract": 1, **norms}
    return {name: size * one for name, size in sizes.items()}


def _block_count(block: Settings) -> int:
    return sum(_parts(block).values())


def _dealt(weights: Weights, sizes: dict[str, int]) -> dict[str, Weights]:
    dealt, start = {}, 0
    for name, size in sizes.items():
        dealt[name] = weights.part(name, start, size)
        start += size
    return dealt


def _norm(block: Settings, weights: Weights, x: Tensor) -> Any:
    with current_builder().scope(weights.path):
        return normalized(block.changed(weights=weights, axes=1, scale=True), x)


@writes_layer(ops.transformer_block, count=_block_count)
def _block(
    block: Settings, x: Tensor, *, memory: Any = None, attn_mask: Any = None,
    key_padding_mask: Any = None, cross_mask: Any = None, cross_padding_mask: Any = None,
) -> Tensor:  # fmt: skip
    own = _dealt(block.weights, _parts(block))

    def attend(name: str, y: Tensor, source: Tensor, mask: Any, padding: Any) -> Any:
        layer = block.changed(weights=own[name])
        with current_builder().scope(own[name].path):
            masks = {"attn_mask": mask, "key_padding_mask": padding}
            return split_attention(layer, y, source, source, **masks, need_weights=False)[0]

    def feed_forward(y: Tensor) -> Tensor:
        with current_builder().scope(own["expand"].path):
            y = activated(projected(own["expand"], y), function=block.activation)
        with current_builder().scope(own["contract"].path):
            return projected(own["contract"], y)

    steps: list[Callable[[Tensor], Tensor]] = [
        lambda y: attend("attention", y, y, attn_mask, key_padding_mask),
        lambda y: attend("cross_attention", y, memory, cross_mask, cross_padding_mask),
        feed_forward,
    ]
    for number, step in enumerate(steps if block.decoder else steps[::2], 1):
        norm = own[f"norm{number}"]
        x = x + step(_norm(block, norm, x)) if block.norm_first else _norm(block, norm, x + step(x))
    return x


def _stacked(block: Settings, weights: Weights, x: Tensor, skips: bool, **inputs: Any) -> Any:
    size = _block_count(block)
    for depth in range(len(weights) // size):
        own = weights.part(f"layers.{depth}", depth * size, size)
        with current_builder().scope(own.path):
            x = _block(block.changed(weights=own), x, **inputs)
    # PyTorch's encoder leaves padded steps out, if each row's padding is at its end.
    fast = block.batch_first and block.bias and not block.norm_first and block.heads % 2 == 0
    fast = fast and block.activation in ("relu", "gelu") and inputs.get("attn_mask") is None
    if not (skips and fast) or inputs.get("key_padding_mask") is None:
        return x
    padded = cast(inputs["key_padding_mask"], "bool")
    holes = build.reduce_sum(cast(padded[:, :-1] & ~padded[:, 1:], "int64"), axis=None)
    return build.where(padded[..., None] & (holes == 0), 0, x)


def _template(stack: Settings) -> Settings:
    assert isinstance(stack.block, Layer)
    return Settings(**stack.block.attributes)


@writes_layer(ops.transformer_stack, count=lambda x: x.depth * _block_count(_template(x)))
def _stack(stack: Settings, x: Tensor, **inputs: Any) -> Any:
    x = _stacked(_template(stack), stack.weights, x, stack.skips_padding, **inputs)
    return x if stack.norm is None else stack.norm(x)


def _halves(whole: Settings) -> dict[str, int]:
    sizes = {}
    for name, depth in (("encoder", whole.encoder_depth), ("decoder", whole.decoder_depth)):
        sizes[name] = depth * _block_count(whole.changed(decoder=name == "decoder"))
        sizes[f"{name}.norm"] = 1 + bool(whole.bias)
    return sizes


@writes_layer(ops.encoder_decoder, count=lambda whole: sum(_halves(whole).values()))
def _encoder_decoder(
    whole: Settings, source: Tensor, target: Tensor, *, source_attn_mask: Any = None,
    source_padding_mask: Any = None, **masks: Any,
) -> Any:  # fmt: skip
    own = _dealt(whole.weights, _halves(whole))
    encoder, decoder = (whole.changed(decoder=flag) for flag in (False, True))
    first = {"attn_mask": source_attn_mask, "key_padding_mask": source_padding_mask}
    memory = _norm(
        whole, own["encoder.norm"], _stacked(encoder, own["encoder"], source, True, **first)
    )
    result = _stacked(decoder, own["decoder"], target, False, memory=memory, **masks)
    return _norm(whole, own["decoder.norm"], result)
