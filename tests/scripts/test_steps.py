"""Each optimizer, schedule and loss. `migrate_script` holds ten steps of it to the source's."""

import pytest
from rotation import in_turns
from script_cases import migrated

import tensorlift

DATA = """
import numpy as np
random = np.random.default_rng(0)
x = random.normal(size=(12, 4)).astype("float32")
labels = random.integers(0, 3, 12)
values = (3 * random.normal(size=(12, 3))).astype("float32")
shares = random.dirichlet([1, 1, 1], 12).astype("float32")
"""
SCRIPTS = {
    "torch": """
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim import lr_scheduler
x, labels, values, shares = [torch.from_numpy(a) for a in (x, labels, values, shares)]

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 5), nn.Linear(5, 3)

    def forward(self, x):
        return self.second(self.first(x).tanh())

model = Net()
optimizer = {optimizer}
{schedule}
for step in range(12):
    out = model(x)
    loss = {loss}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    {after}
""",
    "keras": """
import keras
import tensorflow as tf
from keras import losses, optimizers
from keras.optimizers import schedules
model = keras.Sequential([keras.layers.Dense(5, activation="tanh"), keras.layers.Dense(3)])
optimizer = {optimizer}
for step in range(12):
    with tf.GradientTape() as tape:
        out = model(x)
        loss = {loss}
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
""",
    "flax": """
import jax.numpy as jnp
import optax
from flax import nnx
rngs = nnx.Rngs(0)

class Net(nnx.Module):
    def __init__(self, rngs):
        self.first, self.second = nnx.Linear(4, 5, rngs=rngs), nnx.Linear(5, 3, rngs=rngs)

    def __call__(self, x):
        return self.second(jnp.tanh(self.first(x)))

def loss_of(model):
    out = model(x)
    return {loss}

model = Net(rngs=rngs)
optimizer = nnx.Optimizer(model, {optimizer}, wrt=nnx.Param)
for step in range(12):
    optimizer.update(model, nnx.grad(loss_of)(model))
""",
}
PLAIN = {
    "torch": ("optim.SGD(model.parameters(), 0.1)", "F.mse_loss(out, values)"),
    "keras": ("optimizers.SGD(0.1)", "losses.MeanSquaredError()(values, out)"),
    "flax": ("optax.sgd(0.1)", "optax.squared_error(out, values).mean()"),
}
WEIGHTS = "model.parameters()"
OPTIMIZERS = {
    "torch": [
        f"optim.SGD({WEIGHTS}, 0.05, momentum=0.9, nesterov=True, weight_decay=0.1)",
        f"optim.Adam({WEIGHTS}, 0.05, betas=(0.8, 0.9), weight_decay=0.1)",
        f"optim.AdamW({WEIGHTS}, 0.05, eps=1e-3)",
        f"optim.RMSprop({WEIGHTS}, 0.01, eps=1e-2, momentum=0.5, centered=True)",
        f"optim.Adagrad({WEIGHTS}, 0.1)",
        f"optim.Adadelta({WEIGHTS})",
        "optim.Adam(model.second.parameters(), 0.05)",
    ],
    "keras": [
        "optimizers.SGD(schedules.ExponentialDecay(0.1, 3, 0.5, True), 0.9, weight_decay=0.1)",
        "optimizers.Adam(schedules.PolynomialDecay(0.1, 6, 0.01, 2.0), clipnorm=0.2)",
        "optimizers.AdamW(schedules.PiecewiseConstantDecay([2, 5], [0.1, 0.05, 0.01]))",
        "optimizers.RMSprop(0.01, momentum=0.5, epsilon=1e-2, centered=True, clipvalue=0.1)",
        "optimizers.Adagrad(schedules.CosineDecay(0.01, 5, warmup_target=0.2, warmup_steps=3))",
    ],
    "flax": [
        "optax.sgd(optax.linear_schedule(0.1, 0.01, 6), momentum=0.9)",
        "optax.chain(optax.clip(0.1), optax.add_decayed_weights(0.1), optax.adam(0.05))",
        "optax.adamw(optax.exponential_decay(0.1, 3, 0.5), weight_decay=0.1)",
        "optax.rmsprop(optax.cosine_decay_schedule(0.02, 8), eps=1e-2)",
        "optax.adagrad(0.1)",
    ],
}
SCHEDULERS = [
    "MultiStepLR(optimizer, [5, 2], 0.5)",
    "ExponentialLR(optimizer, 0.8)",
    "CosineAnnealingLR(optimizer, 6, 0.01)",
    "CosineAnnealingWarmRestarts(optimizer, 4)",
    "LinearLR(optimizer, total_iters=4)",
    "PolynomialLR(optimizer, 6, 2.0)",
    "LambdaLR(optimizer, lambda step: 1 / (1 + step))",
]
LOSSES = {
    "torch": [
        "nn.CrossEntropyLoss(torch.tensor([1.0, 3.0, 0.5]), label_smoothing=0.1)(out, labels)",
        "F.cross_entropy(out, labels, ignore_index=1, reduction='sum') / 10",
        "F.cross_entropy(out, shares, label_smoothing=0.2)",
        "F.binary_cross_entropy_with_logits(out, shares, pos_weight=torch.tensor([2.0, 1.0, 3.0]))",
        "nn.BCELoss()(out.sigmoid(), shares)",
        "nn.L1Loss()(out, values) + F.smooth_l1_loss(out, values, beta=2.0)",
        "nn.HuberLoss(delta=0.5)(out, values)",
        "F.kl_div(out.log_softmax(1), shares, reduction='batchmean')",
    ],
    "keras": [
        "losses.SparseCategoricalCrossentropy(ignore_class=1)(labels, tf.nn.softmax(out))",
        "losses.CategoricalCrossentropy(True, label_smoothing=0.2)(shares, out)",
        "losses.BinaryCrossentropy(True, 0.1, reduction='sum')(shares, out) / 10",
        "losses.MeanAbsoluteError()(values[:, 0], out[:, :1]) + losses.Huber(0.5)(values, out)",
        "tf.reduce_mean(losses.kl_divergence(shares, tf.nn.softmax(out)))",
    ],
    "flax": [
        "optax.softmax_cross_entropy(out, optax.smooth_labels(shares, 0.2)).mean()",
        "optax.sigmoid_binary_cross_entropy(out, shares).mean()",
        "(optax.l2_loss(out, values) + optax.huber_loss(out, values, delta=0.5)).mean()",
        "optax.kl_divergence(nnx.log_softmax(out), shares).mean()",
    ],
}


def script(source, optimizer=None, loss=None, schedule="", after=""):
    parts = {"optimizer": optimizer or PLAIN[source][0], "loss": loss or PLAIN[source][1]}
    return DATA + SCRIPTS[source].format(**parts, schedule=schedule, after=after)


def to_the_others(table):
    cases = [(source, case) for source in table for case in table[source]]
    return in_turns(cases, lambda source, _: [target for target in SCRIPTS if target != source])


def assert_agrees(text, folder, target):
    result = migrated(text, folder, target)
    assert [note.message for note in result.marked] == []
    assert "agree over 10 steps" in result.report["training steps"].reason


@pytest.mark.parametrize(("source", "optimizer", "target"), to_the_others(OPTIMIZERS))
def test_optimizers(source, optimizer, target, tmp_path):
    assert_agrees(script(source, optimizer), tmp_path, target)


@pytest.mark.parametrize(("source", "loss", "target"), to_the_others(LOSSES))
def test_losses(source, loss, target, tmp_path):
    assert_agrees(script(source, loss=loss), tmp_path, target)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_schedulers(scheduler, tmp_path):
    text = script("torch", schedule=f"rates = lr_scheduler.{scheduler}", after="rates.step()")
    assert_agrees(text, tmp_path, "keras")


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("0.05", "0.0501"),
        ("beta_2=0.9", "beta_2=0.91"),
        ("self.decay * w", "0 * w"),
        ("ops.mean(", "ops.sum("),
    ],
)
def test_the_verdict_catches_a_mistake_in_a_saved_script(right, wrong, tmp_path):
    folder = tmp_path / "out"
    migrated(script("torch", OPTIMIZERS["torch"][1]), tmp_path, "keras", verify=False).save(folder)
    code = (folder / "train.py").read_text()
    assert right in code
    (folder / "train.py").write_text(code.replace(right, wrong))
    assert not tensorlift.verify(folder).ok
