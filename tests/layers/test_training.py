"""What a comparison of outputs misses: initial values, penalties, dropout, statistics."""

import sys

import numpy as np
import pytest

from tensorlift.frameworks import installed


def fresh(result):
    """The weights of a new instance of the printed code, by name."""
    printed = printed_module(result)
    model, runner = printed.Net(), installed.model_runner(result.target)
    if result.target == "keras":
        model(np.zeros((1, 5), "int32"))
    return {name: runner.read(weight) for name, weight in runner.weights(model).items()}


def printed_module(result):
    return sys.modules[type(result.model).__module__]


def test_initializers_reach_keras(migrated):
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.tokens = nn.Embedding(400, 100)
                self.body = nn.Sequential(nn.Linear(100, 100), nn.Linear(100, 100))
                self.wide = nn.Conv1d(100, 100, 5, groups=100)
                self.head = nn.Linear(100, 400)
                self.mix = nn.Parameter(torch.empty(400, 100))
                self.apply(self.reset)
                for m in self.modules():
                    if isinstance(m, nn.Conv1d):
                        nn.init.kaiming_normal_(m.weight)
                nn.init.kaiming_uniform_(self.head.weight, mode="fan_out")
                nn.init.kaiming_normal_(self.mix)

            def reset(self, module):
                if isinstance(module, nn.Linear):
                    nn.init.trunc_normal_(module.weight, std=0.02)
                    if module.bias is not None:
                        module.bias.data.fill_(0.25)
                elif isinstance(module, nn.Embedding):
                    nn.init.uniform_(module.weight, -0.5, 0.5)

            def forward(self, ids):
                x = self.wide(self.body(self.tokens(ids)).transpose(1, 2))[..., 0]
                return (self.head(x) @ self.mix) / 1000
    """
    result = migrated("torch", source, [5])
    assert "initializers" not in {note.topic for note in result.report.notes}
    weights = fresh(result)
    spreads = {
        "tokens.embeddings": 12**-0.5,
        "body.layers.0.kernel": 0.02,
        "wide.kernel": (2 / 5) ** 0.5,
        "head.kernel": (2 / 400) ** 0.5,
        "mix": (2 / 100) ** 0.5,
    }
    for name, spread in spreads.items():
        assert weights[name].std() == pytest.approx(spread, rel=0.2), name
    assert (weights["head.bias"] == 0.25).all()
    assert (weights["body.layers.0.kernel"] != weights["body.layers.1.kernel"]).any()


def test_an_initializer_that_cannot_be_named_is_declared(migrated):
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv = nn.Conv1d(2, 3, 3)
                for m in self.modules():
                    if isinstance(m, nn.Conv1d):
                        n = m.kernel_size[0] * m.out_channels
                        m.weight.data.normal_(0, math.sqrt(2 / n))

            def forward(self, x):
                return self.conv(x)
    """
    assert "initializers" in {note.topic for note in migrated("torch", source, (2, 5)).report.notes}


def test_initializers_reach_torch(migrated):
    source = """
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                start = keras.initializers.TruncatedNormal(stddev=0.02)
                self.tokens = layers.Embedding(400, 100, embeddings_initializer="lecun_uniform")
                self.first = layers.Dense(400, kernel_initializer="he_normal")
                self.second = layers.Dense(100, kernel_initializer=start, bias_initializer="ones")
                self.mix = self.add_weight(shape=(100, 400), initializer="he_uniform")

            def call(self, ids):
                return self.second(self.first(self.tokens(ids))) @ self.mix / 1000
    """
    weights = fresh(migrated("keras", source, [5]))
    spreads = {
        "tokens.weight": 400**-0.5,
        "first.weight": (2 / 100) ** 0.5,
        "second.weight": 0.0176,
        "mix": (2 / 100) ** 0.5,
    }
    for name, spread in spreads.items():
        assert weights[name].std() == pytest.approx(spread, rel=0.05), name
    assert (weights["second.bias"] == 1).all()


def test_regularizers_and_frozen_layers_reach_torch(migrated):
    source = """
        class Net(keras.Model):
            def __init__(self, decay=0.1):
                super().__init__()
                penalty = keras.regularizers.l2(decay)
                self.conv = layers.Conv1D(3, 3, 2, "same", kernel_regularizer=penalty)
                self.frozen = layers.Dense(3, trainable=False, kernel_regularizer=penalty)
                self.head = layers.Dense(2, bias_regularizer="l1")

            def call(self, x):
                return self.head(self.frozen(self.conv(x)))
    """
    result = migrated("keras", source, (6, 2), verify=True)
    loss = printed_module(result).regularization_loss(result.model)
    assert loss.item() == pytest.approx(float(sum(migrated.source.losses)), rel=1e-5)
    assert not result.model.frozen.weight.requires_grad


def test_dropouts_and_statistics_reach_keras(migrated):
    source = """
        def Net():
            return nn.Sequential(
                nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3, momentum=0.3), nn.Dropout2d(0.2),
                nn.AlphaDropout(0.1), nn.Flatten(), nn.Dropout(0.3),
            )
    """
    assert "SpatialDropout2D(0.2)" in migrated("torch", source, (2, 3, 3), verify=True).code


def test_dropouts_and_statistics_reach_torch(migrated):
    source = """
        def Net():
            return keras.Sequential([
                layers.BatchNormalization(momentum=0.7), layers.GaussianDropout(0.2),
                layers.GRU(3, dropout=0.1, recurrent_dropout=0.2, return_sequences=True),
                layers.LSTM(2, dropout=0.3),
            ])
    """
    assert "momentum=0.3" in migrated("keras", source, (3, 2), verify=True).code


def test_a_padding_row_that_is_tied_to_the_head_is_declared(migrated):
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.tokens, self.head = nn.Embedding(9, 4, 0), nn.Linear(4, 9, bias=False)
                self.head.weight = self.tokens.weight

            def forward(self, ids):
                return self.head(self.tokens(ids).tanh())
    """
    assert "padding row" in migrated("torch", source, [5], verify=True).report["gradients"].reason


def test_a_deviation_of_zero_has_a_finite_gradient(migrated):
    source = """
        class Net(nn.Module):
            def forward(self, x):
                return (x * 0).std(1) + x.sum(1)
    """
    assert migrated("torch", source, (4,), verify=True).report["gradients"].verdict == "passed"
