"""Printing."""

from typing import Any

import torch


def printable(value: Any) -> Any:
    """Tensors as NumPy's arrays, in containers too."""
    if isinstance(value, dict):
        return {key: printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(printable, value))
    if not torch.is_tensor(value):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def print_values(text: str, /, *values: Any, **named: Any) -> None:
    """Prints `text` with the values filled in."""
    print(text.format(*printable(values), **printable(named)))
