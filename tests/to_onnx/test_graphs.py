"""What the graph of a model looks like, and the folder that holds it."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import tensorlift
from tensorlift.checking.report import Verdict
from tensorlift.cli import commands
from tensorlift.frameworks.onnx.building import files

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def ids(*shape):
    return RANDOM.integers(0, 9, shape)


LANGUAGE_MODEL = """
    import copy

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Embedding(9, 8)
            self.gain = nn.Parameter(torch.ones(8))
            block = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu", batch_first=True)
            self.blocks = nn.ModuleList(copy.deepcopy(block) for _ in range(2))
            self.gru = nn.GRU(8, 4, 2, batch_first=True, bidirectional=True)
            self.head = nn.Linear(8, 9, bias=False)
            self.head.weight = self.tokens.weight
            self.only_in_training = nn.Linear(8, 1)

        def forward(self, ids, padding, extra):
            x = self.tokens(ids) * self.gain
            for block in self.blocks:
                x = block(x, src_key_padding_mask=padding)
            x, _ = self.gru(x)
            if self.training:
                x = x + self.only_in_training(x)
            return {"logits": self.head(x), "pooled": self.tokens(extra).mean(1)}
"""

CLASSIFIER = """
    def Net():
        image = keras.Input((None, None, 3))
        x = layers.Conv2D(4, 3, 2, "same", activation="relu")(image)
        x = layers.Concatenate()([x, layers.BatchNormalization()(x)])
        x = layers.MaxPooling2D(3, 2, "same")(x)
        return keras.Model(image, layers.Conv2DTranspose(2, 3, 2, "same")(x))
"""

SMALL = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(40, 30)

        def forward(self, features):
            return torch.sigmoid(self.fc(features))
"""


def test_native_ops_names_and_ties(to_onnx):
    padding = np.arange(5) >= np.array([[5], [3]])
    saved = to_onnx("torch", LANGUAGE_MODEL, ids(2, 5), padding, ids(2, 5), verify=True)
    graph, ops = saved.graph, saved.ops
    assert [ops[name] for name in ("Attention", "LayerNormalization", "Gelu", "GRU")] == [
        2,
        4,
        2,
        2,
    ]
    assert [x.name for x in graph.input] == ["ids", "padding", "extra"]
    assert [x.name for x in graph.output] == ["logits", "pooled"]
    # The example's sizes are equal, but only the first two inputs have to agree.
    assert saved.input_shapes == [("batch", "sequence")] * 2 + [("batch_2", "sequence_2")]
    names = {x.name for x in graph.initializer}
    assert {"gain", "tokens.table", "blocks.1.attention.query.kernel", "gru.1.bias"} <= names
    assert not [name for name in names if name.startswith(("head", "only_in_training"))]
    assert all(node.name for node in graph.node)
    verdicts = {check.name: check for check in saved.result.report.checks}
    assert verdicts["outputs, perturbed weights"].verdict is Verdict.PASSED
    assert verdicts["gradients and training"].verdict is Verdict.NOT_CHECKED
    assert "does not use `only_in_training.weight`" in verdicts["weights"].reason
    saved.agrees_on(ids(3, 4), np.arange(4) >= np.array([[4], [1], [2]]), ids(1, 7))


@pytest.mark.parametrize(("layout", "transposes"), [("keep", 2), ("native", 0)])
def test_channels_move_only_at_the_ends(to_onnx, layout, transposes):
    saved = to_onnx("keras", CLASSIFIER, floats(2, 8, 6, 3), layout=layout, verify=True)
    assert saved.ops["Transpose"] == transposes
    image = floats(1, 11, 13, 3)
    if layout == "keep":
        assert saved.input_shapes == [("batch", "height", "width", 3)]
        saved.agrees_on(image)
    else:
        (found,) = saved.run(image.transpose(0, 3, 1, 2))
        np.testing.assert_allclose(found.transpose(0, 2, 3, 1), saved.source(image), atol=1e-5)


def test_a_folder_is_verified_again_and_an_edit_shows(to_onnx, tmp_path, capsys):
    to_onnx("torch", SMALL, floats(2, 40))
    folder = tmp_path / "from_command"
    arguments = ["migrate", str(tmp_path / "net.py"), "--to", "onnx", "--input", "2x40"]
    assert commands.run(arguments) == 0
    assert 'Gemm (features, "fc.kernel", "fc.bias")' in capsys.readouterr().out
    assert commands.run([*arguments, "-o", str(folder)]) == 0
    names = {"model.onnx", "report.json", "report.html", "test_parity.py", "parity.npz"}
    assert {path.name for path in folder.iterdir()} == names
    assert json.loads((folder / "report.json").read_text())["ok"]
    report = tensorlift.verify(folder)
    assert report.ok
    assert "outputs, perturbed weights" in [check.name for check in report.checks]
    model = onnx.load(folder / "model.onnx")
    model.graph.node[-1].op_type = "HardSigmoid"
    onnx.save(model, folder / "model.onnx")
    assert commands.run(["verify", str(folder)]) == 1


def test_large_weights_lie_beside_the_graph(to_onnx, monkeypatch):
    monkeypatch.setattr(files, "EXTERNAL_BYTES", 1000)
    saved = to_onnx("torch", SMALL, floats(2, 40), verify=True)
    sizes = [(saved.folder / name).stat().st_size for name in ("model.onnx", "model.onnx.data")]
    assert sizes[0] < 40 * 30 * 4 <= sizes[1]
    (found,) = saved.result.model.run(None, {"features": floats(3, 40)})
    assert found.shape == (3, 30)
    # The parity test needs neither tensorlift nor the source's framework.
    hidden = "import sys; sys.modules.update(torch=None, tensorlift=None, onnx=None)"
    script = f"{hidden}; import pytest; sys.exit(pytest.main(['-p', 'no:cacheprovider']))"
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=saved.folder, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stdout


def test_outputs_below_the_runtimes_sigmoid_are_not_called_checked(to_onnx):
    source = SMALL.replace("self.fc(features)", "self.fc(features).tanh() - 14")
    report = to_onnx("torch", source, floats(2, 40), verify=True).result.report
    assert report.checks[0].verdict is Verdict.NOT_CHECKED


def test_a_model_that_cannot_be_lifted_goes_through_its_graph(to_onnx):
    source = SMALL.replace(
        "nn.Linear(40, 30)", "nn.utils.parametrizations.weight_norm(nn.Linear(40, 3))"
    )
    to_onnx("torch", source, floats(2, 40), graph=True, verify=True).agrees_on(floats(5, 40))


def test_random_values_of_the_constructor_are_not_drawn_again(to_onnx):
    source = SMALL.replace("self.fc = nn.Linear(40, 30)", "self.fc = torch.randn(40, 3)")
    source = source.replace("self.fc(features)", "features @ self.fc")
    assert "RandomNormalLike" not in to_onnx("torch", source, floats(2, 40), graph=True).ops


@pytest.mark.parametrize("batch", [1, 2])
def test_a_bare_squeeze_keeps_the_batch(to_onnx, batch):
    source = SMALL.replace("self.fc(features)", "self.fc(features)[:, :1].squeeze()")
    saved = to_onnx("torch", source, floats(batch, 40), verify=True)
    assert Verdict.DECLARED in [check.verdict for check in saved.result.report.checks]
    assert saved.run(floats(1, 40))[0].shape == (1,)


@pytest.mark.parametrize("kind", ["Avg", "Max"])
@pytest.mark.parametrize("size", [(3,), (3, 5), (2, 3, 4)])
def test_an_adaptive_pool_serves_every_size(to_onnx, kind, size):
    source = f"""
        def Net():
            return nn.Sequential(nn.Adaptive{kind}Pool{len(size)}d({size}))
    """
    saved = to_onnx("torch", source, floats(2, 4, *[7] * len(size)))
    for length in (2, 6, 11):
        x = floats(3, 4, *range(length, length + len(size)))
        x.flat[0] = np.inf  # It must reach only the bins that hold it.
        saved.agrees_on(x)
