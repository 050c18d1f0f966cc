"""The five networks of "Towards Migrating Neural Network Implementations", in both frameworks."""

import importlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Network:
    title: str
    file: str
    entries: dict
    """The class or builder function, by framework."""
    shape: tuple
    """One example; an image's is channels-last."""
    vocabulary: int = 0

    def entry(self, framework):
        module = importlib.import_module(f"{__name__}.{framework}_{self.file}")
        return getattr(module, self.entries[framework])

    def inputs(self, framework, count, seed=0):
        random = np.random.default_rng(seed)
        if self.vocabulary:
            tokens = random.integers(0, self.vocabulary, (count, *self.shape))
            return tokens.astype("int64" if framework == "torch" else "int32")
        images = random.normal(size=(count, *self.shape)).astype("float32")
        return (
            np.ascontiguousarray(images.transpose(0, 3, 1, 2)) if framework == "torch" else images
        )


NETWORKS = [
    Network("Small CNN", "tutorial", {"torch": "small_cnn", "keras": "small_cnn"}, (32, 32, 3)),
    Network("AlexNet", "alexnet", {"torch": "AlexNet", "keras": "AlexNet"}, (224, 224, 3)),
    Network("VGG16", "vgg16", {"torch": "VGG16", "keras": "build_vgg16"}, (224, 224, 3)),
    Network("LSTM", "lstm", {"torch": "ReviewLSTM", "keras": "review_lstm"}, (200,), 10000),
    Network("CNN-RNN", "cnn_rnn", {"torch": "ConvGRU", "keras": "ConvGRU"}, (200,), 5000),
]
# The benchmarks take these as well.
LARGER = [
    Network("ResNet50", "resnet", {"torch": "resnet50", "keras": "resnet50"}, (224, 224, 3)),
    Network("GPT", "gpt", {"torch": "GPT", "keras": "GPT"}, (128,), 5000),
]
