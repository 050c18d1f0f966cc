"""Folders of images, and what is usually done to each."""

import functools
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image


def class_names(root: Any) -> list[str]:
    return sorted(path.name for path in Path(root).iterdir() if path.is_dir())


class ImageFolder:
    """The images in a folder per class, each with the number of its class."""

    def __init__(self, root: Any, transform: Any = None, mode: str = "RGB") -> None:
        self.classes = class_names(root)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.transform, self.mode = transform, mode
        self.samples = [
            (path, label)
            for name, label in self.class_to_idx.items()
            for path in sorted(Path(root, name).rglob("*"))
            if path.suffix.lower() in (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tiff", ".webp")
        ]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, position: int) -> Any:
        path, label = self.samples[position]
        with Image.open(path) as file:
            image = file.convert(self.mode)
        return (self.transform(image) if self.transform else image), label


class StoredImages:
    """An array of images, each with the number of its class."""

    def __init__(self, data: Any, targets: Any, transform: Any) -> None:
        self.data, self.targets, self.transform = data, np.asarray(targets, "int64"), transform

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, position: int) -> Any:
        image = Image.fromarray(self.data[position])
        return (self.transform(image) if self.transform else image), self.targets[position]


def read_mnist(root: Any, train: bool, transform: Any = None) -> StoredImages:
    """From the unpacked files of MNIST, or of a data set in its format."""
    start = Path(root, "raw").expanduser() / ("train" if train else "t10k")
    pixels = np.fromfile(f"{start}-images-idx3-ubyte", "uint8", offset=16).reshape(-1, 28, 28)
    return StoredImages(
        pixels, np.fromfile(f"{start}-labels-idx1-ubyte", "uint8", offset=8), transform
    )


def read_cifar10(root: Any, train: bool, transform: Any = None) -> StoredImages:
    """From the unpacked files of CIFAR-10's Python version."""
    files = (
        Path(root, "cifar-10-batches-py")
        .expanduser()
        .glob("data_batch_*" if train else "test_batch")
    )
    parts = [pickle.loads(file.read_bytes(), encoding="latin1") for file in sorted(files)]
    pixels = np.concatenate([part["data"] for part in parts]).reshape(-1, 3, 32, 32)
    labels = np.concatenate([part["labels"] for part in parts])
    return StoredImages(pixels.transpose(0, 2, 3, 1), labels, transform)


def bilinear_pixels(image: Any, size: Any) -> np.ndarray:
    """(height, width, channels) values from 0 to 255, resized without antialiasing."""
    pixels = np.atleast_3d(np.asarray(image, "float32"))
    for axis, new in enumerate(size):
        old = pixels.shape[axis]
        at = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        low, high = (np.take(pixels, end(at).astype(int), axis) for end in (np.floor, np.ceil))
        pixels = low + (high - low) * (at % 1).reshape(-1, *[1] * (2 - axis)).astype("float32")
    return pixels


def split_images(images: ImageFolder, share: float, seed: Any, validation: bool) -> ImageFolder:
    """The images for training, or the `share` for validation. One `seed` gives one division."""
    if seed is not None:
        order = np.random.RandomState(seed).permutation(len(images))
        images.samples = [images.samples[row] for row in order]
    cut = len(images) - int(share * len(images))
    images.samples = images.samples[cut:] if validation else images.samples[:cut]
    return images


def compose(steps: Any) -> Any:
    """The steps, one after the other."""
    return lambda image: functools.reduce(lambda value, step: step(value), steps, image)


def resize(image: Any, size: Any) -> Any:
    """To (height, width), or so that the shorter side has that size."""
    if isinstance(size, int):
        size = [size * side // min(image.size) for side in (image.height, image.width)]
    return image.resize(size[::-1], Image.Resampling.BILINEAR)


def center_crop(image: Any, size: Any) -> Any:
    """The middle of an image."""
    height, width = (size, size) if isinstance(size, int) else size
    top, left = round((image.height - height) / 2), round((image.width - width) / 2)
    return image.crop((left, top, left + width, top + height))


def random_crop(image: Any, size: Any, padding: int = 0) -> Any:
    """A part at a random place, of the image with a black border."""
    height, width = (size, size) if isinstance(size, int) else size
    top = np.random.randint(-padding, image.height + padding - height + 1)
    left = np.random.randint(-padding, image.width + padding - width + 1)
    return image.crop((left, top, left + width, top + height))


def random_flip(image: Any, chance: float = 0.5) -> Any:
    """The image, or its mirror image."""
    return (
        image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if np.random.uniform() < chance else image
    )


def channels_first(image: Any) -> np.ndarray:
    """(channels, height, width) values from 0 to 1."""
    return np.atleast_3d(np.asarray(image, "float32")).transpose(2, 0, 1) / 255


def standardize(pixels: np.ndarray, mean: Any, spread: Any) -> np.ndarray:
    """Each channel less its mean, over its spread."""
    mean, spread = (np.asarray(x, "float32").reshape(-1, 1, 1) for x in (mean, spread))
    return (pixels - mean) / spread
