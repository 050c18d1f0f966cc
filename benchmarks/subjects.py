"""Models whose size can be chosen."""

from torch import nn


def chain(depth, width):
    return nn.Sequential(*(nn.Linear(width, width) for _ in range(depth)))
