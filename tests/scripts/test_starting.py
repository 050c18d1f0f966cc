"""A translated script draws its first weights as its source does."""

import numpy as np
import pytest
from script_cases import migrated

from tensorlift.frameworks import installed

DATA = """
import numpy as np
ids = np.random.default_rng(0).integers(0, 50, (8, 3))
values = np.ones((8, 30), "float32")
"""
TORCH = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm, self.head = nn.Embedding(50, 80), nn.LSTM(80, 20), nn.Linear(20, 30)

    def forward(self, ids):
        return self.head(self.lstm(self.table(ids))[0][:, -1])

model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
optimizer.zero_grad()
model(torch.from_numpy(ids)).sum().backward()
optimizer.step()
"""
KERAS = """
import keras
from keras import layers

model = keras.Sequential([layers.Embedding(50, 80), layers.LSTM(20), layers.Dense(30)])
model.compile(keras.optimizers.SGD(0.0), "mse")
model.fit(ids, values, verbose=0)
"""


def spreads(code, framework):
    """Of each matrix, by its size."""
    names = {}
    exec(code, names)
    runner = installed.model_runner(framework)
    values = map(runner.read, runner.weights(names["model"]).values())
    return {x.size: x.std() for x in values if x.ndim == 2}


@pytest.mark.parametrize(
    ("source", "target"),
    [("torch", "keras"), ("torch", "flax"), ("keras", "torch"), ("keras", "flax")],
)
def test_default_initializers_carry_over(source, target, tmp_path):
    text = DATA + {"torch": TORCH, "keras": KERAS}[source]
    expected = spreads(text, source)
    found = spreads(migrated(text, tmp_path, target, verify=False).code, target)
    assert len(expected) == 4
    np.testing.assert_allclose([found[size] for size in expected], [*expected.values()], rtol=0.15)
