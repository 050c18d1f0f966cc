"""Python's branches and loops, where they depend on values or on sizes that stay free."""

import textwrap
from dataclasses import dataclass

import numpy as np
import pytest

import tensorlift


def floats(*shape, shift=0.0):
    return (np.random.default_rng(sum(shape)).normal(size=shape) + shift).astype("float32")


def module(forward):
    return (
        "import math\n"
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)\n"
        "        self.cell = nn.LSTMCell(4, 3)\n"
        "    def forward(self, x):\n" + textwrap.indent(textwrap.dedent(forward), " " * 8)
    )


@dataclass
class Case:
    forward: str
    op: str | None
    """What the control flow becomes."""
    steps: int | str = "sequence"
    """The second size of the graph's input."""


CASES = {
    "both-arms": Case("""
        scale, parts = 2, [x]
        if x.mean() > 0:
            y, scale = self.a(x), 0.5
            parts.append(y)
        elif x.mean() < -1 and not x.max() > 100:
            y = self.b(x)
            parts.append(-y)
        else:
            y, unused = x, None
            parts.append(x * x)
        return y * scale, torch.cat(parts, 1)
    """, "If"),
    "early-return": Case("""
        for layer in (self.a, self.b):
            if x.mean() > 1:
                return x
            if x.mean() < -1:
                break
            x = layer(x)
        return x.tanh()
    """, "If"),
    "expression-and-item": Case("""
        level = x.mean().item()
        return (self.a(x) if level > 0 else self.b(x)) * abs(level)
    """, "If"),
    "test-of-a-size": Case("""
        assert x.size(1) < 99 and x.dim() == 3
        if x.size(1) > 50:
            raise ValueError("too long")
        if x.size(1) % 2 == 1 or len(x) == 1:
            x = F.pad(x, (0, 0, 0, 1))
        return self.a(x)
    """, "If"),
    "arithmetic-on-sizes": Case("""
        n = x.shape[1]
        kept = self.a(x)[:, : max(1, int(n * 0.5))] / math.sqrt(n) + n**-0.5
        return kept, x[:, -min(n, 4) :], x[:, : math.ceil(n / 3)] * isinstance(n, int)
    """, None),
    "loop-over-steps": Case("""
        h = c = x.new_zeros(x.size(0), 3)
        steps, wide, count = [], [h], 0
        for t in range(x.size(1)):
            h, c = self.cell(x[:, t], (h, c))
            count += 1
            steps.append(h / count)
            wide.append(c)
        return torch.stack(steps, dim=1), torch.cat(wide, dim=1), h
    """, "Scan"),
    "state-that-starts-as-none": Case("""
        state = None
        for t, step in enumerate(reversed(x.unbind(1))):
            state = self.cell(step * t, state)
        return state
    """, "If"),  # The first round stands alone, and the others are a `Scan` if there are any.
    "loop-over-the-batch": Case("""
        rows = []
        for row in x:
            rows.append(self.a(row) if row.sum() > 0 else row)
        return torch.stack(rows)
    """, "Scan"),
    "while": Case("""
        rounds = 0
        while x.abs().max() > 0.5:
            x = x / 2
            rounds += 1
        return self.a(x) * rounds
    """, "Loop"),
    "list-that-is-read-back": Case("""
        sums = [x[:, 0]]
        for t in range(1, x.size(1)):
            sums.append(self.a(sums[-1]) + x[:, t])
        return torch.stack(sums)
    """, None, steps=5),
    "tensor-that-grows": Case("""
        y = x[:, :1]
        for _ in range(x.size(1)):
            y = torch.cat([y, self.a(y[:, -1:])], 1)
        return y
    """, None, steps=5),
    "constants-that-python-reads": Case("""
        for rate in torch.linspace(0, 1, 3):
            if rate.item() > 0.2:
                x = self.a(x) * float(rate)
        return x
    """, None),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_every_way_through_the_code_agrees(to_onnx, case):
    saved = to_onnx("torch", module(case.forward), floats(2, 5, 4, shift=0.4))
    assert saved.input_shapes == [("batch", case.steps, 4)]
    assert {*saved.ops} & {"If", "Scan", "Loop"} == {case.op} - {None}
    fixed = [note for note in saved.result.report.notes if note.topic == "size"]
    assert len(fixed) == isinstance(case.steps, int)
    for batch, steps, shift in ((2, 5, 3), (1, 8, -3), (3, 2, -0.5), (3, 7, 0.5)):
        saved.agrees_on(floats(batch, 5 if fixed else steps, 4, shift=shift))


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        ("return x if x.sum() > 0 else x[0]", "different kinds"),
        ("return torch.stack([x[i] for i in range(len(x))])", "size of the batch"),
        ("if x.sum() < -99:\n    x = torch.fft.fft(x).real\nreturn x", "only when it runs"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(to_onnx, forward, words):
    with pytest.raises(tensorlift.UnsupportedError, match=words):
        to_onnx("torch", module(forward), floats(2, 5, 4))
