"""Classifies points with NNX and optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx


class Net(nnx.Module):
    def __init__(self, width, rngs):
        self.hidden = nnx.Linear(4, width, rngs=rngs)
        self.norm = nnx.BatchNorm(width, rngs=rngs, momentum=0.8)
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(width, 3, rngs=rngs)

    def __call__(self, x):
        return self.head(self.drop(self.norm(nnx.gelu(self.hidden(x)))))


def loss_fn(model, batch):
    logits = model(batch["points"])
    loss = optax.softmax_cross_entropy_with_integer_labels(logits=logits, labels=batch["labels"])
    return loss.mean(), logits


@nnx.jit
def train_step(model, optimizer, metrics, batch):
    grad_fn = nnx.value_and_grad(loss_fn, has_aux=True)
    (loss, logits), grads = grad_fn(model, batch)
    metrics.update(loss=loss, logits=logits, labels=batch["labels"])
    optimizer.update(model, grads)


points = np.random.default_rng(0).normal(size=(256, 4)).astype("float32")
labels = points[:, :3].argmax(1)

model = Net(16, nnx.Rngs(0))
schedule = optax.warmup_cosine_decay_schedule(0.0, 0.05, 4, 100)
steps = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))
optimizer = nnx.Optimizer(model, steps, wrt=nnx.Param)
metrics = nnx.MultiMetric(accuracy=nnx.metrics.Accuracy(), loss=nnx.metrics.Average("loss"))
key = jax.random.key(0)
for epoch in range(8):
    key, order_key = jax.random.split(key)
    order = np.asarray(jax.random.permutation(order_key, len(points)))
    for start in range(0, len(points), 32):
        rows = order[start : start + 32]
        train_step(model, optimizer, metrics, {"points": points[rows], "labels": labels[rows]})
    print(epoch, {name: round(float(value), 3) for name, value in metrics.compute().items()})
    metrics.reset()
model.eval()
print(f"score: {jnp.mean(model(points).argmax(-1) == labels):.4f}")
