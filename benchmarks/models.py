"""Migrated models against the same network as written by hand in the target."""

import gc
import sys

import keras
import tensorflow as tf
import torch
from networks import LARGER, NETWORKS
from timing import row, side_by_side

import tensorlift
from tensorlift.frameworks.installed import TITLES

BATCHES = {
    "Small CNN": 64,
    "AlexNet": 4,
    "VGG16": 1,
    "LSTM": 16,
    "CNN-RNN": 16,
    "ResNet50": 2,
    "GPT": 4,
}


def torch_calls(model, x):
    x, optimizer = torch.from_numpy(x), torch.optim.SGD(model.parameters(), 0.0)

    def infer():
        with torch.no_grad():
            model.eval()(x)

    def train():
        optimizer.zero_grad()
        model.train()(x).square().mean().backward()
        optimizer.step()

    return infer, train


def keras_calls(model, x):
    x, optimizer = tf.constant(x), keras.optimizers.SGD(0.0)
    model(x)
    optimizer.build(model.trainable_weights)

    @tf.function
    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x, training=True) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    infer = tf.function(lambda x: model(x))
    return lambda: infer(x), lambda: train(x)


def by_hand(network, target):
    """The Keras LSTM has dropout inside its layers, which its PyTorch twin cannot have."""
    model = network.entry(target)()
    for layer in model._flatten_layers() if target == "keras" else ():
        if isinstance(layer, keras.layers.LSTMCell):
            layer.dropout = 0.0
    return model


def compare(network, source, target):
    calls, count = {"torch": torch_calls, "keras": keras_calls}[target], BATCHES[network.title]
    theirs = calls(by_hand(network, target), network.inputs(target, count))
    for layout, goal in (("native", 1.05), ("keep", 1.1))[: 1 if network.vocabulary else 2]:
        x = network.inputs(source, count)
        result = tensorlift.migrate(
            network.entry(source), x, to=target, layout=layout, verify=False
        )
        ours = calls(result.model, network.inputs(target if layout == "native" else source, count))
        for what, *both in zip(("inference", "training"), ours, theirs):
            title = f"{network.title} to {TITLES[target]}, {layout}, {what}"
            row(title, side_by_side(*both, rounds=21, least=0.15), goal)


if __name__ == "__main__":
    for network in (*NETWORKS, *LARGER):
        for pair in (("torch", "keras"), ("keras", "torch")):
            if network.title in (sys.argv[1:] or BATCHES):
                compare(network, *pair)
                gc.collect()
