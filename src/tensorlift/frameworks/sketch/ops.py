"""Each op of the pivot as a function, under its own name."""

from collections.abc import Callable
from typing import Any

from tensorlift.frameworks.sketch import nn
from tensorlift.pivot.definitions import DEFINITIONS, Definition


def _function(definition: Definition) -> Callable[..., Any]:
    return lambda *operands, **attributes: nn.apply(definition, *operands, **attributes)


globals().update({name: _function(own) for name, own in DEFINITIONS.items()})
