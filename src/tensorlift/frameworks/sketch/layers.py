"""For each definition of the pivot, a function of the same name that makes its layer."""

from collections.abc import Callable
from typing import Any

from tensorlift.frameworks.sketch import nn
from tensorlift.pivot.definitions import DEFINITIONS, Definition


def _maker(definition: Definition) -> Callable[..., Any]:
    kind = nn.Recurrent if "cell" in definition.attribute_names else nn.Layer
    return lambda **attributes: kind(definition, attributes)


globals().update({name: _maker(own) for name, own in DEFINITIONS.items()})
