"""Datasets and batches of NumPy arrays, and files of them."""

import math
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


def as_array(values: Any) -> np.ndarray:
    """`values` as an array, in single precision if they are floats."""
    array = np.asarray(values)
    return array.astype("float32") if array.dtype == "float64" else array


def each_part(function: Any, *examples: Any) -> Any:
    """`function` of the parts that lie at the same place in some tuples or dicts."""
    first = examples[0]
    if isinstance(first, dict):
        return {key: each_part(function, *(one[key] for one in examples)) for key in first}
    if isinstance(first, tuple | list):
        return tuple(each_part(function, *parts) for parts in zip(*examples))
    return function(examples)


class Arrays:
    """The rows of some arrays, as a dataset."""

    def __init__(self, arrays: Any) -> None:
        self.arrays = each_part(lambda one: as_array(one[0]), arrays)

    def __len__(self) -> int:
        lengths: list[int] = []
        each_part(lambda one: lengths.append(len(one[0])), self.arrays)
        return lengths[0]

    def __getitem__(self, rows: Any) -> Any:
        return each_part(lambda one: one[0][rows], self.arrays)


class Subset:
    """The examples of a dataset at some positions."""

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: int) -> Any:
        return self.dataset[int(self.indices[position])]


def random_split(dataset: Any, lengths: Any) -> list[Subset]:
    """Parts of these lengths, or of these shares of the whole, in a random order."""
    if math.isclose(sum(lengths), 1):
        lengths = [int(share * len(dataset)) for share in lengths]
        for extra in range(len(dataset) - sum(lengths)):
            lengths[extra % len(lengths)] += 1
    parts = np.split(np.random.permutation(len(dataset)), np.cumsum(lengths)[:-1])
    return [Subset(dataset, part) for part in parts]


class Mapped:
    """`function` of each example or batch."""

    def __init__(self, dataset: Any, function: Any) -> None:
        self.dataset, self.function = dataset, function

    def apply(self, item: Any) -> Any:
        return self.function(*item) if isinstance(item, tuple | list) else self.function(item)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, position: int) -> Any:
        return self.apply(self.dataset[position])

    def __iter__(self) -> Iterator[Any]:
        return map(self.apply, self.dataset)


class Batches:
    """The examples of a dataset, stacked `batch_size` at a time."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = False,
        drop_last: bool = False,
        collate: Any = None,
    ) -> None:
        self.dataset, self.batch_size = dataset, batch_size
        self.shuffle, self.drop_last = shuffle, drop_last
        self.collate = collate

    def __len__(self) -> int:
        return (math.floor if self.drop_last else math.ceil)(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        count = len(self.dataset)
        order = np.random.permutation(count) if self.shuffle else np.arange(count)
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            rows = order[start : start + self.batch_size]
            if self.collate is not None:
                yield self.collate([self.dataset[int(row)] for row in rows])
            elif hasattr(self.dataset, "arrays"):
                yield self.dataset[rows]
            else:
                yield each_part(as_array, *(self.dataset[int(row)] for row in rows))


def load_mnist() -> Any:
    """The training and the test digits, from where Keras has stored them."""
    with np.load(Path("~/.keras/datasets/mnist.npz").expanduser()) as stored:
        return (stored["x_train"], stored["y_train"]), (stored["x_test"], stored["y_test"])


def to_categorical(labels: Any, count: Any = None) -> np.ndarray:
    """One-hot rows. A last axis of one gives way to the classes."""
    labels = np.asarray(labels, "int64")
    labels = labels[..., 0] if labels.ndim > 1 and labels.shape[-1] == 1 else labels
    return np.eye(count or labels.max() + 1, dtype="float32")[labels]


def save_object(value: Any, path: Any) -> None:
    with open(path, "wb") as file:
        pickle.dump(value, file)


def load_object(path: Any) -> Any:
    """Reads what `save_object` wrote. A pickle can run code, so load only files of your own."""
    with open(path, "rb") as file:
        return pickle.load(file)
