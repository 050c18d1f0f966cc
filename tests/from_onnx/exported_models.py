"""PyTorch models whose exports hold many kinds of node each, with their inputs."""

import warnings

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.norm = nn.GroupNorm(2, width)
        self.gate = nn.Conv2d(width, width, 1)

    def forward(self, x):
        y = F.silu(self.norm(self.conv(x)))
        return x + y * F.hardsigmoid(self.gate(F.adaptive_avg_pool2d(y, 1)))


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.BatchNorm2d(8), nn.MaxPool2d(3, 1, 1)
        )
        self.blocks = nn.ModuleList(Residual(8) for _ in range(3))
        self.up = nn.ConvTranspose2d(8, 8, 4, 2, 1)
        self.act = nn.PReLU(8)
        self.head = nn.Linear(10, 4)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        y = F.pixel_shuffle(self.act(self.up(x)), 2)
        y = F.interpolate(F.pad(y, (1, 0, 0, 1), "reflect"), x.shape[2:], mode="bilinear")
        x = F.avg_pool2d(F.interpolate(torch.cat([x, y], 1), scale_factor=2), 2)
        return F.normalize(self.head(x.mean((2, 3))))


class CausalAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)
        self.register_buffer("allowed", torch.ones(40, 40).tril())

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = (t.view(batch, length, 2, 8).transpose(1, 2) for t in self.qkv(x).split(16, 2))
        scores = (q @ k.transpose(-2, -1)) * 0.35
        scores = scores.masked_fill(self.allowed[:length, :length] == 0, float("-inf"))
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, width))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(16), CausalAttention()
        self.mlp = nn.Sequential(nn.Linear(16, 32), nn.GELU("tanh"), nn.Linear(32, 16), nn.GELU())

    def forward(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.mlp(x)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(20, 16), nn.Embedding(40, 16)
        self.blocks = nn.Sequential(Block(), Block())
        self.scale = nn.Parameter(torch.ones(16))

    def forward(self, ids):
        x = self.blocks(self.tokens(ids) + self.positions(torch.arange(ids.shape[1])))
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.scale


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 4, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(8, 4, batch_first=True)
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        steps, (hidden, _) = self.lstm(x)
        return self.head(self.gru(steps, hidden[-1:])[0][:, -1]), steps


class Patches(nn.Module):
    """It is exported for one batch size."""

    def __init__(self):
        super().__init__()
        self.patch = nn.Conv2d(3, 8, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x):
        x = self.patch(x).flatten(2).transpose(1, 2)
        return self.encoder(torch.cat([self.token.expand(len(x), -1, -1), x], 1))[:, 0]


class Shared(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 6)
        self.tower = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6))

    def forward(self, first, second):
        gap = self.tower(self.table(first)) - self.tower(self.table(second))
        return gap @ self.table.weight.T


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.up, self.down = nn.Linear(4, 4), nn.Linear(4, 2), nn.Linear(4, 2)

    def forward(self, x):
        state = x[:, 0]
        for step in range(x.size(1)):
            state = torch.tanh(self.cell(state) + x[:, step])
        return self.up(state) if bool(x.sum() > 0) else self.down(state)


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def ids(*shape):
    return np.random.default_rng(0).integers(0, 20, shape)


def export(model, inputs, path, *, free=(0,), opset=17):
    """`free` are the axes of each input that take any size."""
    names = ["x", "y"][: len(inputs)]
    axes = {name: {axis: f"size{axis}" for axis in free} for name in names}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(), tuple(map(torch.tensor, inputs)), path, input_names=names,
            dynamic_axes=axes, opset_version=opset, dynamo=False,
        )  # fmt: skip
    return path


CASES = {
    "images": (Images, [floats(2, 3, 8, 8)], {"free": (0, 2, 3), "opset": 11}),
    "language": (Language, [ids(2, 6)], {"free": (0, 1), "opset": 14}),
    "recurrent": (Recurrent, [floats(2, 6, 5)], {"free": (0, 1)}),
    "patches": (Patches, [floats(1, 3, 8, 8)], {"free": (), "opset": 20}),
    "shared": (Shared, [ids(2, 3), ids(2, 3)], {}),
    "scripted": (lambda: torch.jit.script(Scripted()), [floats(2, 3, 4)], {"free": (0, 1)}),
}


def exported(name, folder):
    build, inputs, options = CASES[name]
    torch.manual_seed(0)
    return export(build(), inputs, folder / f"{name}.onnx", **options)
