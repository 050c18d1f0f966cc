"""Each layer and function of PyTorch that has a rule, run in Keras against the original."""

import numpy as np
import pytest
from source_texts import module, rows

import tensorlift

ROWS, STEPS, IMAGE, VOLUME = (6,), (4, 7), (4, 7, 6), (2, 5, 4, 6)

LAYERS = {
    "activations": (IMAGE, """
        ReLU() | ReLU6() | SiLU() | SELU() | Mish() | Hardswish() | Hardsigmoid() | Sigmoid()
        Tanh() | Softsign() | LogSigmoid() | GELU() | GELU("tanh") | LeakyReLU() | ELU(0.5)
        Softplus() | Softplus(2) | Hardtanh() | Hardtanh(-0.5, 0.3) | CELU(0.7) | Tanhshrink()
        Threshold(0.1, -2.0) | Hardshrink() | Softshrink(0.3) | GLU(1) | Softmax(1) | Softmax2d()
        LogSoftmax(-1) | PReLU() | PReLU(4) | Identity() | AlphaDropout() | Dropout() | Dropout2d()
    """),
    "convolutions": (IMAGE, """
        Conv2d(4, 3, 3, 2, 1) | Conv2d(4, 3, 2, padding="same") | Conv2d(4, 2, 3, dilation=2)
        Conv2d(4, 6, 3, groups=2) | Conv2d(4, 4, 3, groups=4) | LazyConv2d(3, 1)
        Conv2d(4, 3, 3, padding=1, padding_mode="reflect")
        Conv2d(4, 3, 3, padding=(1, 2), padding_mode="circular")
        ConvTranspose2d(4, 3, 3, 2, 1, 1) | ConvTranspose2d(4, 3, 4, 2, 1)
    """),
    "pools": (IMAGE, """
        MaxPool2d(3, 2, 1) | MaxPool2d(2, ceil_mode=True) | AvgPool2d(3, 2, 1)
        AvgPool2d(3, 2, 1, ceil_mode=True) | AvgPool2d(3, 1, 1, count_include_pad=False)
        AdaptiveAvgPool2d(3) | AdaptiveMaxPool2d((3, 2)) | AdaptiveAvgPool2d(1)
    """),
    "resizing": (IMAGE, """
        Upsample(scale_factor=2) | Upsample((9, 4)) | Upsample((9, 4), mode="nearest-exact")
        Upsample((5, 11), mode="bilinear") | Upsample((9, 13), mode="bicubic") | PixelShuffle(2)
        UpsamplingBilinear2d(scale_factor=2) | UpsamplingNearest2d(scale_factor=2)
        ZeroPad2d((1, 0, 2, 1)) | ConstantPad2d(1, 3.5) | ReflectionPad2d((2, 1, 0, 1))
        ReplicationPad2d(2) | CircularPad2d(1) | Flatten() | Flatten(2) | Unflatten(3, (2, -1))
    """),
    "rare": (IMAGE, """
        Conv2d(4, 3, 2, 2, 1, 2) | ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2) | ChannelShuffle(2)
        ConvTranspose2d(4, 2, (2, 3), dilation=2) | Unfold(2, 2, 1, (1, 2)) | LPPool2d(2, 2)
        ZeroPad2d((1, -1, -2, 0)) | AdaptiveAvgPool2d((None, 1)) | Upsample((3, 4), mode="area")
        Upsample(scale_factor=0.5, mode="bilinear") | Upsample(scale_factor=(1.5, 0.7))
        LazyBatchNorm2d() | LazyConvTranspose2d(2, 2) | Linear(6, 2, device=None, dtype=None)
        MaxPool2d(2, 2, 0, 1, False, True) | RMSNorm(6, 0.1, False) | GroupNorm(2, 4, bias=False)
    """),
    "squares": ((2, 4, 6), "PixelUnshuffle(2)"),
    "norms": (IMAGE, """
        BatchNorm2d(4) | GroupNorm(2, 4) | InstanceNorm2d(4) | InstanceNorm2d(4, affine=True)
        LayerNorm(6) | LayerNorm((7, 6), bias=False) | RMSNorm(6) | Softmin(1)
        LocalResponseNorm(2, 0.5) | LocalResponseNorm(3, 0.5, k=2)
    """),
    "one_axis": (STEPS, """
        Conv1d(4, 3, 3, 2, 1) | ConvTranspose1d(4, 3, 3, 2) | MaxPool1d(2) | AvgPool1d(3, 2, 1)
        BatchNorm1d(4) | InstanceNorm1d(4) | AdaptiveAvgPool1d(3) | ReflectionPad1d(2)
        Upsample(scale_factor=2, mode="linear") | Dropout1d() | Linear(7, 2) | LazyLinear(2)
    """),
    "three_axes": (VOLUME, """
        Conv3d(2, 3, 3, padding=1) | ConvTranspose3d(2, 3, 2, 2) | MaxPool3d(2) | AvgPool3d(2)
        BatchNorm3d(2) | AdaptiveAvgPool3d(1) | ReplicationPad3d(1) | Dropout3d()
    """),
}  # fmt: skip

EXPRESSIONS = {
    "elementwise": """
        x.tan().clamp(-3, 3) | x.sinh() | x.cosh() | x.tanh().asin() | x.tanh().acos() | x.atan()
        x.asinh() | torch.atan2(x, x + 1) | x.round() | x.isnan() | x.isinf() | x.isfinite()
        (x.abs() + 1).log2() | (x.abs() + 1).log10() | (x.abs() + 1).reciprocal() | x // 0.7
        x % 0.7 | torch.div(x, 0.7, rounding_mode="floor") | x.clamp_min(0.2) | x.clamp_max(0.2)
        torch.lerp(x, x * x, 0.3) | torch.logical_and(x > 0, x < 1) | x.where(x > 0, 2.0)
        (x > 0).type(torch.float32) | x.data | (x * 3).long() / 2 | (x * 3).long() * 0.5
        (x > 0) + 1 | (x * 3).long() > x | (x * 3).long() < 0.5 | (x > 0) * (x < 1) | (x > 0) == 0
        x.erf() | x.abs().sqrt() | x.pow(2) | x.masked_fill(x > 0, -1.0) | x * x.numel()
    """,
    "axes": """
        x.cumsum(1) | x.cumprod(2) | (x > 0).cumsum(1) | (x > 0).sum(1) | x.logsumexp(1)
        x.norm(dim=1) | x.norm(1, -1, True) | torch.linalg.norm(x, dim=-1) | (x * 0).norm(dim=1)
        x.std(1) | x.var(2, unbiased=False) | x.median(1) | x.median(2, keepdim=True) | x.median()
        x.max(1) | x.argmin(2) | x.sort(1) | x.sort(descending=True) | x.argsort() | x.topk(2, 1)
        x.gather(2, x.argsort()[..., :3]) | x.index_select(1, torch.tensor([2, 0]))
        F.normalize(x * 1e-8, dim=1) | F.cosine_similarity(x, x.flip([1]))
    """,
    "shapes": """
        x.roll(2, 1) | x.roll((1, -2), (1, 2)) | x.repeat_interleave(2, 1) | x.repeat(1, 2, 1)
        x.unbind(1) | x.unflatten(1, (2, -1)) | x.movedim(1, -1) | x.select(-1, 2) | x.squeeze(1)
        x.narrow(2, -3, 3) | x.split(2, 2) | x.split([2, 5], 2) | x.chunk(4, 2) | x.triu(1)
        F.pad(x, (1, 2)) | F.pad(x, (1, 2), "replicate") | F.pad(x, (1, 0, 0, 2), value=2.0)
        torch.einsum("bij,bkj->bik", x, x) | torch.baddbmm(x, x @ x.mT, x)
    """,
    "picks": """
        x[torch.arange(len(x)), x[:, 0, :4].argmax(1)] | x[:, [0, -1], [1, 2]] | x[x > 0.5]
        x[torch.arange(len(x)), 1:3, x[:, 0].argmax(1)] | x[..., None, x[0, 0] > 0] | x[0, [2, 1]]
        torch.zeros_like(x).scatter(2, x.argsort()[..., :2], 1.0) | x.masked_select(x < 0)
        x.scatter_add(1, x.argmax(1, keepdim=True), x) | x.diagonal(1, 1, 2) | x[0, 0].diag()
    """,
    "spellings": """
        x.sum(axis=1, keepdims=True) | x.split(split_size=[2, 5], dim=-1) | x.add(x, alpha=2)
        torch.reshape(x, shape=(-1, 7)) | x.softmax(dim=1, dtype=None) | torch.var_mean(x, 1)
        torch.autograd.Variable(x) | x.clone().fill_(2) | torch.addcmul(x, x, x, value=0.5)
        (x * 3).trunc() | x.fmod(0.7) | x.log().nan_to_num() | torch.cdist(x, x * 2)
        F.group_norm(x, 2, x[0, :, 0], x[0, :, 1]) | F.instance_norm(x) | F.huber_loss(x, x * x)
        F.smooth_l1_loss(x, x * x, beta=0.5) | F.pairwise_distance(x, x * x)
        F.binary_cross_entropy(x.sigmoid(), x.cos().abs()) | x * isinstance(x, torch.Tensor)
    """,
    "new_tensors": """
        x.new_zeros(2, 3) | x.new_ones((2,)) | x.new_full((2,), 3) | torch.full((2,), 3)
        torch.full_like(x, 2.5) | torch.zeros_like(x, dtype=torch.long) | torch.eye(3)
        torch.linspace(0, 1, 5) | torch.outer(x[0, 0], x[0, 1]) | F.one_hot(x.argmax(1), 4)
        torch.meshgrid(x[0, 0], x[0, :, 0], indexing="ij") | torch.Tensor([1, 2])
        nn.Transformer.generate_square_subsequent_mask(3).exp()
    """,
    "functions": """
        F.linear(x, x[0], x[0, :, 0]) | F.layer_norm(x, (7,), x[0, 0], x[0, 1])
        F.layer_norm(x, x.shape[1:]) | F.rms_norm(x, (7,), x[0, 0]) | F.embedding(x.argmax(1), x[0])
        F.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.3)
        F.scaled_dot_product_attention(x, x, x, x[..., :4] > 0.5)
        F.scaled_dot_product_attention(x, x, x, x[..., :4])
        F.cross_entropy(x, x.argmin(1), ignore_index=1, label_smoothing=0.1)
        F.nll_loss(x, x.argmin(1), reduction="none") | F.mse_loss(x, x * x, reduction="sum")
        F.conv1d(x, x[0, :, :6].reshape(2, 4, 3), x[0, 0, :2], 2, 1)
        F.conv1d(x, x[0, :, :2].reshape(2, 2, 2), groups=2)
        x.flip(1, 2) | x.masked_fill(x > 1, torch.finfo(x.dtype).min).softmax(-1)
        F.l1_loss(x, x * x) | F.binary_cross_entropy_with_logits(x, x.sigmoid())
    """,
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(migrated, name):
    shape, table = LAYERS[name]
    made = "; ".join(f"self.layer_{at} = nn.{row}" for at, row in enumerate(rows(table)))
    calls = ", ".join(f"self.layer_{at}(x)" for at in range(len(rows(table))))
    migrated("torch", module(f"return {calls}", made), shape)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(migrated, name):
    migrated("torch", module(f"return {', '.join(rows(EXPRESSIONS[name]))}"), STEPS)


SEQUENCE = (5, 8)
PADDING = "padding = x[..., 0] > 0.5; padding[:, 0] = False"
FUTURE = "future = torch.ones(5, 5).triu(1).bool()"
PACK = (
    "lengths = (x[..., 0] > 0).sum(1).clamp(min=1); "
    "packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)"
)
PROGRAMS = {
    "attention_with_masks": (
        "self.attention = nn.MultiheadAttention(8, 2, 0.1, batch_first=True)",
        f"{PADDING}; {FUTURE}; return self.attention(x, x * 2, x + 1, padding, attn_mask=future)",
    ),
    "attention_time_first": (
        "self.attention = nn.MultiheadAttention(8, 2, bias=False)",
        "x = x.transpose(0, 1); return self.attention(x[:3], x, x, average_attn_weights=False)",
    ),
    "encoder": (
        "block = nn.TransformerEncoderLayer(8, 2, 12, activation=F.gelu, norm_first=True); "
        "self.encoder = nn.TransformerEncoder(block, 2, nn.LayerNorm(8))",
        f"{PADDING}; {FUTURE}; "
        "return self.encoder(x.transpose(0, 1), mask=future, src_key_padding_mask=padding)",
    ),
    "encoder_of_a_stored_layer": (
        "self.block = nn.TransformerEncoderLayer(8, 2, 12); "
        "self.encoder = nn.TransformerEncoder(self.block, 2)",
        "return self.encoder(x)",
    ),
    "other_widths": (
        "self.attention = nn.MultiheadAttention(8, 2, kdim=3, vdim=2, batch_first=True); "
        "self.bag = nn.EmbeddingBag(8, 3, mode='max')",
        "return self.attention(x, x[..., :3], x[..., :2]), self.bag(x.argmax(2))",
    ),
    "decoder_layer": (
        "self.block = nn.TransformerDecoderLayer(8, 2, 12, batch_first=True)",
        f"{PADDING}; {FUTURE}; "
        "return self.block(x, x * x, future, memory_key_padding_mask=padding)",
    ),
    "transformer": (
        "self.both = nn.Transformer(8, 2, 1, 1, 12, batch_first=True)",
        "return self.both(x, x[:, :3], tgt_mask=self.both.generate_square_subsequent_mask(3))",
    ),
    "recurrent_states": (
        "self.lstm = nn.LSTM(8, 3, 2, bidirectional=True); self.gru = nn.GRU(8, 3); "
        "self.rnn = nn.RNN(8, 3, nonlinearity='relu')",
        "x = x.transpose(0, 1); _, state = self.lstm(x); _, h = self.gru(x); "
        "return self.lstm(x, state), self.gru(x, hx=h), self.rnn(x)",
    ),
    "cells": (
        "self.lstm = nn.LSTMCell(8, 3); self.gru = nn.GRUCell(8, 3); self.rnn = nn.RNNCell(8, 3)",
        "h, c = self.lstm(x[:, 0]); "
        "return self.lstm(x[:, 1], (h, c)), self.gru(x[:, 2], h), self.rnn(x[:, 3])",
    ),
    "packed": (
        "self.gru = nn.GRU(8, 3, bidirectional=True)",
        f"{PACK}; steps, h = self.gru(packed); "
        "return nn.utils.rnn.pad_packed_sequence(steps, padding_value=2.0), h",
    ),
    "slice_assignment": (
        "pass",
        "y = x * 2; y[:, 0::2] = x[:, :3].sin(); y[..., -1] = 3; y[:, 1] += x[:, 2]; "
        "y[x > 1] = 0; y[:, [0, 2], [1, 1]] = 5; return y",
    ),
    "weights_that_are_read": (
        "self.table = nn.Embedding(9, 8); self.fc = nn.Linear(8, 3)",
        "y = F.linear(x + self.table.weight[:5], self.fc.weight, self.fc.bias); "
        "return y + self.fc(x)",
    ),
    "two_inputs": ("self.both = nn.Bilinear(8, 3, 2)", "return self.both(x, x[..., :3])"),
    "settings_that_are_read": (
        "width = 2 + len('ab'); self.conv = nn.Conv1d(5, width, 3); "
        "self.head = nn.Linear(self.conv.out_channels, 2)",
        "y = self.conv(x).to(self.head.weight.dtype); "
        "return self.head(y.mT) * self.conv.kernel_size[0] / self.conv.out_channels",
    ),
    "checkpointed": (
        "self.fc = nn.Linear(8, 2).to('cpu')",
        "with torch.autocast('cpu', enabled=False):; "
        "    return torch.utils.checkpoint.checkpoint(self.fc, x, use_reentrant=False)",
    ),
    "named_at_run_time": (
        "for i in range(2):;     self.add_module(f'fc{i}', nn.Linear(8, 8))",
        "for i in range(2):;     x = getattr(self, f'fc{i}')(x); return x",
    ),
    "cached_mask": (
        "self.fc = nn.Linear(8, 5); self.mask = None",
        "if self.mask is None:;     self.mask = torch.ones(5, 5).tril(); "
        "return self.fc(x) * self.mask",
    ),
    "one_row": ("self.fc = nn.Linear(8, 8)", "return x + self.fc(input=x[0, 0])"),
    "replaced_at_once": (
        "self.fc = nn.Linear(8, 3); self.fc = nn.Linear(8, 2)",
        "return self.fc(x)",
    ),
    "counted_in_the_constructor": (
        "self.fc = nn.Linear(8, 3); total = sum(p.numel() for p in self.parameters()); "
        "print(total / 1e6)",
        "return self.fc(x)",
    ),
    "losses_as_modules": (
        "self.criterion = nn.CrossEntropyLoss(ignore_index=0)",
        "return self.criterion(x, x.argmin(1))",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(migrated, name):
    constructor, forward = PROGRAMS[name]
    migrated("torch", module(forward, constructor), SEQUENCE)


def test_plain_attention_is_the_native_layer(migrated):
    source = module(
        "y, _ = self.attention(x, x * 2, x + 1); return y",
        "self.attention = nn.MultiheadAttention(8, 2, 0.1, batch_first=True)",
    )
    assert "layers.MultiHeadAttention(" in migrated("torch", source, SEQUENCE, verify=True).code


def test_an_encoder_gives_zeros_for_the_padding_that_pytorch_skips(migrated):
    source = module(
        "padding = torch.arange(5) > (x[:, :1, 0] > 0) + 1; "
        "return self.encoder(x, src_key_padding_mask=padding)",
        "block = nn.TransformerEncoderLayer(8, 2, 12, activation=nn.GELU(), batch_first=True); "
        "self.encoder = nn.TransformerEncoder(block, 2)",
    )
    model = migrated("torch", source, SEQUENCE, verify=True).model
    assert not np.asarray(model(np.ones((1, *SEQUENCE), "float32")))[:, 3:].any()


def test_einops(migrated):
    source = "from einops import rearrange, repeat\nfrom einops.layers.torch import Rearrange\n"
    source += module(
        "x = self.patches(self.conv(x)); "
        "return rearrange(x, 'b n (h d) -> b h n d', h=2), "
        "repeat(self.token, 'd -> b d', b=len(x))",
        "self.conv = nn.Conv2d(2, 3, 1); self.token = nn.Parameter(torch.randn(3)); "
        "self.patches = Rearrange('b c (h p) w -> b (h w) (p c)', p=2)",
    )
    migrated("torch", source, (2, 4, 3))


@pytest.mark.parametrize("bias", [False, True])
def test_tied_weights_stay_one(migrated, bias):
    source = module(
        "return self.head(self.parts.tokens(x))",
        "self.parts = nn.ModuleDict(dict(tokens=nn.Embedding(9, 4))); "
        f"self.head = nn.Linear(4, 9, bias={bias}); self.parts.tokens.weight = self.head.weight",
    )
    result = migrated("torch", source, [5], verify=True)
    assert len(result.model.trainable_weights) == 1 + bias


def test_embeddings_that_share_a_table_become_one(migrated):
    source = module(
        "return self.head(self.first(x) * self.second(x.flip(1)))",
        "self.first, self.second = nn.Embedding(9, 4), nn.Embedding(9, 4); "
        "self.head = nn.Linear(4, 9, bias=False); self.head.weight = self.second.weight; "
        "self.first.weight = self.second.weight",
    )
    assert len(migrated("torch", source, [5], verify=True).model.trainable_weights) == 1


def test_frozen_weights_and_stopped_gradients(migrated):
    source = module(
        "with torch.no_grad():;     y = self.teacher(x); return self.head(self.base(x) + y)",
        "self.base, self.teacher = nn.Linear(6, 3), nn.Linear(6, 3); self.head = nn.Linear(3, 2); "
        "for p in self.base.parameters():;     p.requires_grad = False",
    )
    assert len(migrated("torch", source, ROWS, verify=True).model.trainable_weights) == 4


def test_stochastic_depth(migrated):
    source = module(
        "if not self.training:;     return x; "
        "return x * x.new_empty((x.shape[0], 1)).bernoulli_(0.75) / 0.75"
    )
    rows = migrated("torch", source, ROWS).model(np.ones((2000, 6), "float32"), training=True)
    assert (np.ptp(rows, axis=1) == 0).all()
    assert np.mean(np.asarray(rows) > 0) == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize(
    ("constructor", "forward"),
    [
        ("self.a = nn.utils.parametrizations.weight_norm(nn.Linear(6, 2))", "return self.a(x)"),
        ("pass", "y = x * 2; z = y[:, :2]; z[:, 0] = 1; return y"),
        ("pass", "y = x * 2; z = y[:, :2]; z.add_(1); return y"),
    ],
)  # fmt: skip
def test_what_cannot_be_lifted_is_read_from_its_graph(migrated, constructor, forward):
    result = migrated("torch", module(forward, constructor), ROWS, graph=True, verify=True)
    assert "cannot be lifted" in result.report.notes[0].message


@pytest.mark.parametrize(
    ("constructor", "forward", "words"),
    [
        ("self.a = nn.Linear(6, 6); self.b = nn.Linear(6, 6); self.a.weight = self.b.weight",
         "return self.a(self.b(x))", "share their `weight`"),
        ("self.a = nn.BatchNorm1d(6); self.a.requires_grad_(False)", "return self.a(x)",
         "frozen batch norm"),
        ("pass", "y = x * 2; z = y.t(); z[0] = 1; return y", "changed in place"),
        ("pass", "y = x * 2; z = y[:, :2]; y.add_(1); return z", "changed in place"),
        ("pass", "return x.gather(1, x.argsort()[:1])", "index is smaller"),
    ],
)  # fmt: skip
def test_refusals(migrated, constructor, forward, words):
    with pytest.raises(tensorlift.UnsupportedError, match=words):
        migrated("torch", module(forward, constructor), ROWS)
