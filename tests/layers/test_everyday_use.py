"""The output works with the target's own tools, and users can add rules."""

import keras
import numpy as np
import pytest
import torch

import tensorlift
from tensorlift.pivot import ops

CLASSES = """
    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.fc = nn.Linear(width, width)

        def forward(self, x):
            return x + F.gelu(self.fc(x))
"""
LANGUAGE_MODEL = """
    class Net(nn.Module):
        def __init__(self, width=4):
            super().__init__()
            self.tokens = nn.Embedding(9, width)
            self.block = Block(width)
            self.encoder = nn.TransformerEncoderLayer(width, 2, 8, batch_first=True)
            self.head = nn.Linear(width, 9, bias=False)
            self.head.weight = self.tokens.weight

        def forward(self, ids):
            x = self.encoder(self.block(self.tokens(ids)))
            x = F.scaled_dot_product_attention(x, x, x, None, 0.1 * self.training, True)
            return self.head(x)
"""
CHAIN = """
    def Net():
        return nn.Sequential(
            nn.Embedding(9, 4), Block(4), nn.GELU("tanh"), nn.PReLU(), nn.Linear(4, 9)
        )
"""


@pytest.mark.parametrize("source", [LANGUAGE_MODEL, CHAIN], ids=["class", "chain"])
def test_keras_output_fits_and_saves(migrated, tmp_path, source):
    model = migrated("torch", CLASSES + source, [5]).model
    ids = np.random.default_rng(0).integers(0, 9, (6, 5))
    before = [weight.numpy() for weight in model.trainable_weights]
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(ids, ids, batch_size=4, verbose=0)
    assert any((old != new.numpy()).any() for old, new in zip(before, model.trainable_weights))
    model.summary(print_fn=len)
    model.save(tmp_path / "net.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "net.keras")(ids), model(ids))


def test_torch_output_exports_and_moves(migrated):
    source = """
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.positions = layers.Embedding(5, 4)
                self.attention = layers.MultiHeadAttention(2, 3)
                self.gru = layers.GRU(2, reset_after=False)

            def call(self, x):
                x = x + self.positions(ops.arange(ops.shape(x)[1])) + ops.ones((4,))
                return self.gru(self.attention(x, x, use_causal_mask=True))
    """
    model, x = migrated("keras", source, (5, 4)).model, torch.randn(3, 5, 4)
    batch = {"x": {0: torch.export.Dim("batch")}}
    exported = torch.export.export(model, (x,), dynamic_shapes=batch).module()
    torch.testing.assert_close(exported(x[:2]), model(x[:2]))
    assert model.to("meta")(x.to("meta")).shape == (3, 2)


def test_attention_without_masks_takes_the_fused_kernel(migrated):
    source = """
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.wide = layers.MultiHeadAttention(2, 3, 5)
                self.dropping = layers.MultiHeadAttention(2, 3, dropout=0.25)

            def call(self, x):
                fewer_keys = self.wide(x, x[:, :3], use_causal_mask=True)
                more_keys = self.dropping(x[:, :2], x, use_causal_mask=True)
                return fewer_keys, more_keys, self.dropping(x, x)
    """
    result = migrated("keras", source, (5, 4), verify=True)
    assert "F.scaled_dot_product_attention(" in result.code
    assert "softmax" not in result.code
    x = torch.randn(3, 5, 4)
    assert not torch.allclose(result.model.train()(x)[2], result.model.eval()(x)[2])


def test_a_registered_rule_replaces_a_function_and_a_layer(migrated):
    source = """
        import tensorlift
        from tensorlift.pivot import ops

        def gate(x, y):
            return torch.ops.aten.mul(x, torch.ops.aten.sigmoid(y))

        class Projection(nn.Linear):
            pass

        tensorlift.register_rule(gate)(lambda x, y: ops.multiply(x, ops.sigmoid(y)))

        @tensorlift.register_rule(Projection)
        def projection(inputs, outputs):
            return ops.dense.layer(in_features=inputs, out_features=outputs, bias=True)

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.project = Projection(4, 4)

            def forward(self, x):
                return gate(self.project(x), x)
    """
    code = migrated("torch", source, (4,)).code
    assert "layers.Dense(4)" in code
    assert "self.project(x) * ops.sigmoid(x)" in code


def test_a_rule_needs_something_to_stand_for():
    with pytest.raises(tensorlift.UsageError):
        tensorlift.register_rule("gate")(ops.sigmoid)
