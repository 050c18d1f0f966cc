"""From PyTorch to Keras, and from the saved Keras code back to PyTorch."""

import ast

import numpy as np
import pytest
import torch
from model_cases import Case, check_case, define, import_path, make_inputs, trained

import tensorlift
from tensorlift import trees
from tensorlift.frameworks import installed

CASES = {
    "images": Case(
        """
        class Net(nn.Module):
            def __init__(self, width=4):
                super().__init__()
                self.body = nn.Sequential(
                    nn.Conv2d(3, width, 3, 2, 1), nn.BatchNorm2d(width), nn.PReLU(width),
                    nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.ReplicationPad2d(1),
                    nn.ConvTranspose2d(width, 8, 3, 2, 1, 1), nn.PixelShuffle(2),
                    nn.ConvTranspose2d(2, 2, 2, groups=2), nn.LocalResponseNorm(2),
                )
                self.head = nn.Linear(8, 5)
                self.gain = nn.Parameter(torch.ones(5))
                for module in self.modules():
                    if isinstance(module, nn.Conv2d):
                        nn.init.kaiming_normal_(module.weight, mode="fan_out")

            def forward(self, x):
                for stage in self.body:
                    x = stage(x)
                x = F.interpolate(x, (5, 7), mode="bicubic", align_corners=True)
                x = F.avg_pool2d(F.interpolate(x, scale_factor=2), 3, 2, 1)
                x = self.head(F.adaptive_max_pool2d(x, 2).flatten(1))
                return F.layer_norm(x, (5,), self.gain), x.topk(2).values, x.var(1), x.norm(dim=1)
        """,
        [(3, 9, 9)],
        expect=("stride=2, padding=1)", "output_padding=1", "kaiming_normal_", "nn.PReLU(width)"),
    ),
    "language": Case(
        """
        import copy

        class Net(nn.Module):
            def __init__(self, width=8):
                super().__init__()
                self.tokens = nn.Embedding(9, width)
                block = nn.TransformerEncoderLayer(width, 2, 12, batch_first=True, norm_first=True)
                self.encoder = nn.TransformerEncoder(block, 2, nn.LayerNorm(width))
                self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
                mixer = nn.Linear(width, width)
                self.mixers = nn.ModuleList([copy.deepcopy(mixer) for _ in range(2)])
                self.head = nn.Linear(width, 9, bias=False)
                self.head.weight = self.tokens.weight

            def forward(self, ids):
                padding = ids == 0
                padding[:, 0] = False
                x = self.encoder(self.tokens(ids), src_key_padding_mask=padding)
                x, _ = self.attention(x, x, x, key_padding_mask=padding)
                for mixer in self.mixers:
                    x = mixer(F.scaled_dot_product_attention(x, x, x, is_causal=True))
                logits = self.head(x)
                return logits, F.cross_entropy(logits.transpose(1, 2), ids, label_smoothing=0.1)
        """,
        [(5,)],
        dtype="int64",
        expect=("self.head.weight = self.tokens.weight", "padding[:, 0] = False"),
    ),
    "sequences": Case(
        """
        class Net(nn.Module):
            def __init__(self, units=3):
                super().__init__()
                self.lstm = nn.LSTM(4, units, 2, batch_first=True, bidirectional=True)
                self.cell = nn.GRUCell(2 * units, units)
                self.frozen = nn.Linear(units, units)
                self.both = nn.Transformer(4, 2, 1, 1, 6, batch_first=True)
                self.frozen.requires_grad_(False)

            def forward(self, x):
                lengths = (x[..., 0] > 0).sum(1).clamp(min=1)
                packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, False)
                steps, _ = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], True)
                state = self.cell(steps[:, 0], self.cell(steps[:, -1]))
                return self.frozen(state) + self.frozen.bias, self.both(x, x[:, :2])
        """,
        [(5, 4)],
        expect=("nn.LSTM(", "nn.GRUCell(", "nn.Transformer(4, 2, 1, 1", "requires_grad_(False)"),
    ),
}


def round_trip(case, folder, edit=lambda code: code):
    entry, inputs = define("torch", case.source, folder), make_inputs(case.shapes, case.dtype)
    source = trained("torch", entry, {}, inputs).eval()
    there = tensorlift.migrate(entry, *inputs, to="keras", weights=source, verify=False)
    there.save(folder / "there")
    (folder / "there" / "model.py").write_text(edit(there.code))
    ported = import_path(folder / "there" / "model.py")
    weights = ported.load_model()
    back = tensorlift.migrate(ported.Net, *inputs, to="torch", weights=weights, verify=False)
    assert not [note for note in back.report.notes if note.topic in ("graph", "definition")]
    return source, weights, back


def outputs(framework, model, case):
    inputs = make_inputs(case.shapes, case.dtype, batch=3)
    return trees.leaves(installed.model_runner(framework).call(model, inputs))


def definitions(code):
    kinds = ast.ClassDef | ast.FunctionDef
    return {node.name for node in ast.parse(code).body if isinstance(node, kinds)}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_a_round_trip_agrees_and_leaves_no_helper(case, tmp_path):
    source, _, back = round_trip(case, tmp_path)
    assert definitions(back.code) == {"Net", "load_model"}, back.code
    assert all(text in back.code for text in case.expect), back.code
    for got, want in zip(*(outputs("torch", m, case) for m in (back.model, source)), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max())


SMALL = Case(
    """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 4, 3)

        def forward(self, x):
            return F.normalize(self.conv(x).flatten(1), dim=1)

        def predict(self, x):
            return self(x).argmax(1)
    """,
    [(3, 5, 4)],
)


def test_a_helper_that_was_edited_is_translated_as_it_stands(tmp_path):
    _, ported, back = round_trip(
        SMALL, tmp_path, lambda code: code.replace("return x /", "return 2 * x /")
    )
    assert "normalize" in definitions(back.code)
    (got,), (want,) = outputs("torch", back.model, SMALL), outputs("keras", ported, SMALL)
    np.testing.assert_allclose(np.linalg.norm(want, axis=1), 2, rtol=1e-5)
    np.testing.assert_allclose(got, want, atol=2e-6)


def test_a_method_that_calls_the_model_passes_the_array_as_it_is(tmp_path):
    source, ported, back = round_trip(SMALL, tmp_path)
    (x,) = make_inputs(SMALL.shapes)
    want = source.predict(torch.tensor(x))
    assert np.array_equal(ported.predict_(x), want)
    assert torch.equal(back.model.predict_(torch.tensor(x)), want)
    compiled = torch.compile(back.model, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(torch.tensor(x)), source(torch.tensor(x)))


def test_positions_in_a_keras_chain_with_an_input_are_refused(tmp_path):
    source = """
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                steps = [layers.Dense(4, "relu"), layers.Dense(4, "tanh")]
                self.body = keras.Sequential([keras.Input((4,)), *steps])

            def call(self, x):
                return self.body.layers[1](x), self.body.layers[0](x), self.body(x)
    """
    with pytest.raises(tensorlift.UnsupportedError, match="starts with an `Input`"):
        check_case("keras", Case(source, [(4,)]), tmp_path)
