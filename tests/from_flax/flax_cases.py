"""Defines a Flax model from its text, and makes inputs and weights for it."""

import importlib.util
import itertools
import sys
import textwrap

import numpy as np

HEADER = """\
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx, struct
"""
_serials = itertools.count()


def write(folder, source):
    path = folder / f"flax_case_{next(_serials)}.py"
    path.write_text(HEADER + textwrap.dedent(source))
    return path


def define(folder, source):
    path = write(folder, source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Net


def example(shape, batch=2):
    """A shape leaves out the batch. One in a list is of ids, with padding."""
    random = np.random.default_rng(batch)
    if isinstance(shape, list):
        return np.maximum(random.integers(-3, 9, (batch, *shape)), 0).astype("int32")
    return random.normal(size=(batch, *shape)).astype("float32")
