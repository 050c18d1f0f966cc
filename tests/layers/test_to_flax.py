"""Where Flax means something else by the same name. `make flax` sends it every other layer too."""

import numpy as np
import pytest
from source_texts import chain, model, module, rows

TORCH_LAYERS = {
    # An integer kernel is one axis in Flax, "SAME" its default, and a transposed kernel flipped.
    "convolutions": ((2, 8, 6), """
        Conv2d(2, 2, 3) | Conv2d(2, 2, 3, 2, 1) | Conv2d(2, 2, 3, 2, 1, 2)
        ConvTranspose2d(2, 2, 3, 2, 1, 1) | ConvTranspose2d(2, 2, 3, 4)
        ConvTranspose2d(2, 4, 3, 2, groups=2) | ConvTranspose2d(2, 2, 3, dilation=2)
    """),
    # Flax's pools step by one, and JAX's resizing smooths, samples at centres and is another cubic.
    "windows": ((4, 7, 6), """
        MaxPool2d(2) | MaxPool2d(3, 2, 1) | MaxPool2d(2, ceil_mode=True) | AvgPool2d(3, 2, 1)
        AvgPool2d(3, 2, 1, ceil_mode=True) | AvgPool2d(3, 1, 1, count_include_pad=False)
        AdaptiveAvgPool2d(3) | Upsample((3, 4), mode="bilinear") | Upsample((9, 4))
        Upsample((9, 4), mode="nearest-exact") | Upsample((9, 13), mode="bicubic") | Flatten()
        UpsamplingBilinear2d(scale_factor=2) | Upsample(scale_factor=2) | PixelShuffle(2)
        ZeroPad2d((1, -1, 2, 0)) | Unfold(2)
    """),
    "norms_and_activations": ((4, 3, 6), """
        BatchNorm2d(4) | GroupNorm(2, 4) | InstanceNorm2d(4) | LayerNorm((3, 6)) | RMSNorm(6)
        GELU() | LeakyReLU() | Hardsigmoid() | PReLU() | PReLU(4) | Softmax(1)
    """),
}  # fmt: skip
KERAS_LAYERS = {
    "images": ((8, 6, 2), """
        Conv2D(2, 3, 2, "same") | DepthwiseConv2D(3, depth_multiplier=2) | Activation("gelu")
        Conv2DTranspose(2, 3, 2, "same") | AveragePooling2D(3, 2, "same") | LeakyReLU() | PReLU()
    """),
    # Flax's LSTM state is (c, h), and its GRU has no second bias.
    "recurrent": ((5, 3), """
        LSTM(3, return_state=True) | GRU(3) | GRU(3, reset_after=False, go_backwards=True)
        Bidirectional(layers.LSTM(3)) | Bidirectional(layers.SimpleRNN(3, return_state=True))
    """),
}  # fmt: skip


def layer_model(build, prefix, table):
    made = "; ".join(f"self.layer_{at} = {prefix}.{row}" for at, row in enumerate(rows(table)))
    calls = ", ".join(f"self.layer_{at}(x)" for at in range(len(rows(table))))
    return build(f"return {calls}", made)


@pytest.mark.parametrize("name", TORCH_LAYERS)
def test_pytorchs_layers(migrated, name):
    shape, table = TORCH_LAYERS[name]
    migrated("torch", layer_model(module, "nn", table), shape, to="flax")


@pytest.mark.parametrize("name", KERAS_LAYERS)
def test_kerass_layers(migrated, name):
    shape, table = KERAS_LAYERS[name]
    migrated("keras", layer_model(model, "layers", table), shape, to="flax")


def test_tensor_operations(migrated):
    table = """
        x.std(1) | x.median(1) | x.split(2, 2) | x.split([2, 5], 2) | x.chunk(4, 2) | x.max(1)
        x.repeat(1, 2, 1) | x.squeeze(1) | (x * 9).long() // 2 | (x * 9).long() % 2 | x.fmod(0.7)
        (x * 9).long() / 2 | x[:, [0, 2]] | x[[1, 0]] | x.topk(2, 1) | F.pad(x, (1, 2, 0, 1))
        x.scatter_add(1, x.argmax(1, keepdim=True), x) | F.normalize(x * 1e-8, dim=1)
        F.scaled_dot_product_attention(x, x, x, x[..., :4] > 0.8)
    """
    migrated("torch", module(f"return {', '.join(rows(table))}"), (4, 7), to="flax")


def test_a_norm_keeps_its_digits_at_a_large_mean(migrated):
    source = module("return self.norm(x)", "self.norm = nn.LayerNorm(16)")
    flax_model = migrated("torch", source, (16,), to="flax").model
    x = np.random.default_rng(0).normal(size=(2, 16)).astype("float32")
    np.testing.assert_allclose(flax_model(x + 1000), flax_model(x), atol=2e-3)


def test_attention_is_flaxs_own_unless_a_mask_means_something_else(migrated):
    source = module(
        "y, _ = self.plain(x, x * 2, x + 1); blocked = x[..., 0] > 0.5; blocked[:, 0] = False; "
        "return self.masked(y, x, x, blocked), self.encoder(x, src_key_padding_mask=blocked)",
        "self.plain = nn.MultiheadAttention(4, 2, 0.1, batch_first=True); "
        "self.masked = nn.MultiheadAttention(4, 2, batch_first=True); "
        "block = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True, norm_first=True); "
        "self.encoder = nn.TransformerEncoder(block, 2, enable_nested_tensor=False)",
    )
    code = migrated("torch", source, (5, 4), to="flax").code
    assert "self.plain = nnx.MultiHeadAttention(" in code
    assert "broadcast_dropout=False" in code


def test_kerass_attention_takes_the_value_before_the_key(migrated):
    source = model(
        "kept = x[..., :1] + x[:, None, :, 1] > 0.5; "
        "return (self.plain(x, x * 2, x * x, attention_mask=ops.logical_not(kept)), "
        "self.dropping(x, x, attention_mask=kept, use_causal_mask=True))",
        "self.plain = layers.MultiHeadAttention(2, 2); "
        "self.dropping = layers.MultiHeadAttention(2, 2, dropout=0.1)",
    )
    code = migrated("keras", source, (5, 4), to="flax").code
    assert "self.plain = nnx.MultiHeadAttention(" in code


def test_packed_steps_and_given_states(migrated):
    source = module(
        "lengths = (x[..., 0] > 0).sum(1).clamp(min=1); "
        "packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, False); "
        "start = x[None, :, 0].repeat(2, 1, 1); "
        "steps, state = self.lstm(packed, (start, start * 2)); "
        "return nn.utils.rnn.pad_packed_sequence(steps, total_length=5), state",
        "self.lstm = nn.LSTM(3, 3, bidirectional=True)",
    )
    migrated("torch", source, (5, 3), to="flax")


def test_masked_steps_in_a_chain(migrated):
    tokens = "layers.Embedding(9, 3, mask_zero=True)"
    both_ways = "layers.Bidirectional(layers.GRU(3, return_sequences=True))"
    migrated("keras", chain(tokens, both_ways), [8], to="flax")


def test_a_layer_replaces_one_that_became_a_function(migrated):
    source = module(
        "return self.shortcut(x) + self.gate(x)",
        "self.shortcut = nn.Identity(); self.gate = nn.ReLU(); "
        "self.shortcut = nn.Sequential(nn.Linear(4, 4), nn.Tanh()); self.gate = nn.Linear(4, 4)",
    )
    assert migrated("torch", source, (4,), to="flax").code.count("nnx.data(") == 2
