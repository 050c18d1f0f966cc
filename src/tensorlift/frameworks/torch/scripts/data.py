"""PyTorch's datasets and loaders, and torchvision's folders and transforms."""

from __future__ import annotations

import ast
import functools
from typing import Any

from torch.utils import data

from tensorlift.frameworks.torch.scripts.table import attributes, reads
from tensorlift.lifting.rules import require
from tensorlift.pivot import ops
from tensorlift.pivot.code import member, to_node, unless, variable
from tensorlift.pivot.notes import note
from tensorlift.pivot.statements import parameters
from tensorlift.scripting.dialect import pure
from tensorlift.scripting.lowering import data as datasets
from tensorlift.scripting.lowering import images

_IMAGE = variable("image")

reads(data.TensorDataset)(pure(lambda *tensors: ops.array_dataset(tensors)))
reads(data.Subset)(pure(lambda dataset, indices: ops.subset(dataset, indices)))
attributes(data.TensorDataset, "tensors")(lambda dataset: dataset.arrays)
for _kind, _names in (
    (data.DataLoader, "dataset batch_size"),
    (data.Subset, "dataset indices"),
    (data.Dataset, "classes class_to_idx"),
):
    for _name in _names.split():
        attributes(_kind, _name)(lambda owner, name=_name: getattr(owner, name))


@reads(data.DataLoader)
@pure
def _loader(
    dataset: Any, batch_size: Any = 1, shuffle: Any = False, *, collate_fn: Any = None,
    drop_last: Any = False, num_workers: Any = 0, persistent_workers: Any = False,
    prefetch_factor: Any = None, generator: Any = None,
) -> Any:  # fmt: skip
    return ops.batches(
        dataset, size=batch_size, shuffle=shuffle, drop_last=drop_last, collate=collate_fn
    )


@reads(data.random_split)
@pure
def _split(dataset: Any, lengths: Any, generator: Any = None) -> Any:
    return datasets.random_split(dataset, lengths)


@reads("torchvision.ImageFolder")
@pure
def _folder(root: Any, transform: Any = None) -> Any:
    return ops.image_dataset(root, mode="RGB", transform=transform)


def _stored(
    name: str, root: Any, train: Any = True, transform: Any = None, *, download: Any = False
) -> Any:
    note("changed", "download", "the data set is read from its files, and not downloaded")
    if name == "CIFAR10":
        return images.read_cifar10(root, train, transform)
    folder = (
        f"{root.rstrip('/')}/{name}"
        if isinstance(root, str)
        else member("pathlib", "Path")(root, name)
    )
    return images.read_mnist(folder, train, transform)


for _name in ("MNIST", "FashionMNIST", "KMNIST", "CIFAR10"):
    reads(f"torchvision.{_name}")(functools.partial(_stored, _name))


def _step(body: Any) -> ast.Lambda:
    return ast.Lambda(parameters(["image"]), to_node(body))


def _transform(name: str) -> Any:
    return lambda rule: reads(f"torchvision.{name}")(pure(rule))


_transform("Compose")(lambda transforms: images.compose(transforms))
_transform("ToTensor")(lambda: images.channels_first)
_transform("Resize")(lambda size, antialias=True: _step(images.resize(_IMAGE, size)))
_transform("CenterCrop")(lambda size: _step(images.center_crop(_IMAGE, size)))
_transform("Normalize")(lambda mean, std: _step(images.standardize(_IMAGE, mean, std)))
_transform("RandomHorizontalFlip")(lambda p=0.5: _step(images.random_flip(_IMAGE, unless(p, 0.5))))


@_transform("RandomCrop")
def _crop(size: Any, padding: Any = None) -> Any:
    return _step(images.random_crop(_IMAGE, size, unless(padding, None)))


@_transform("Grayscale")
def _gray(num_output_channels: Any = 1) -> Any:
    require("num_output_channels", num_output_channels, 1)
    return _step(_IMAGE.convert("L"))
