"""Generated models go on to their framework's own deployment formats."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from model_cases import define

import tensorlift

KERAS = """
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.conv = layers.Conv1D(4, 3, strides=2, padding="same", activation="relu")
        self.norm = layers.BatchNormalization()
        self.attention = layers.MultiHeadAttention(2, 2)
        self.lstm = layers.Bidirectional(layers.LSTM(3))
        self.head = layers.Dense(2)

    def call(self, x):
        x = self.norm(self.conv(x))
        return self.head(self.lstm(x + self.attention(x, x)))
"""
TORCH = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(6, 4, 3, stride=2, padding=1)
        self.norm = nn.BatchNorm1d(4)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.gru = nn.GRU(4, 3, batch_first=True)

    def forward(self, x):
        x = self.block(self.norm(self.conv(x)).transpose(1, 2))
        return self.gru(x)[0].reshape(x.size(0), -1)
"""
EXAMPLE, OTHER = (np.random.default_rng(0).normal(size=(n, 6, 8)).astype("float32") for n in (2, 5))


@pytest.fixture(scope="module")
def in_torch(tmp_path_factory):
    source = define("keras", KERAS, tmp_path_factory.mktemp("keras"))()
    expected = keras.ops.convert_to_numpy(source(OTHER))
    return tensorlift.migrate(source, EXAMPLE, to="torch", verify=False).model.eval(), expected


def test_torchscript_trace(in_torch, tmp_path):
    model, expected = in_torch
    torch.jit.trace(model, torch.tensor(EXAMPLE)).save(tmp_path / "net.pt")
    found = torch.jit.load(tmp_path / "net.pt")(torch.tensor(OTHER))
    np.testing.assert_allclose(found.detach(), expected, rtol=1e-4, atol=1e-5)


def test_exported_program(in_torch, tmp_path):
    model, expected = in_torch
    batch = {0: torch.export.Dim("batch")}
    program = torch.export.export(model, (torch.tensor(EXAMPLE),), dynamic_shapes=(batch,))
    torch.export.save(program, tmp_path / "net.pt2")
    found = torch.export.load(tmp_path / "net.pt2").module()(torch.tensor(OTHER))
    np.testing.assert_allclose(found.detach(), expected, rtol=1e-4, atol=1e-5)


def test_saved_model(tmp_path):
    source = define("torch", TORCH, tmp_path)().eval()
    model = tensorlift.migrate(source, EXAMPLE, to="keras", verify=False).model
    signature = [keras.InputSpec(shape=(None, 6, 8), dtype="float32")]
    model.export(tmp_path / "saved", input_signature=signature, verbose=False)
    loaded = tf.saved_model.load(tmp_path / "saved")
    found = loaded.serve(OTHER)
    np.testing.assert_allclose(found, source(torch.tensor(OTHER)).detach(), rtol=1e-4, atol=1e-5)
