"""A sketch to the pivot: each of its functions and layers stands for the one of the same name."""

from __future__ import annotations

from typing import Any

from tensorlift.frameworks.sketch import layers, nn
from tensorlift.frameworks.sketch import ops as functions
from tensorlift.lifting.dialect import Dialect
from tensorlift.lifting.rules import applied, as_list
from tensorlift.pivot import ops
from tensorlift.pivot.code import OMIT, Code, to_node
from tensorlift.pivot.definitions import DEFINITIONS
from tensorlift.pivot.evidence import examples
from tensorlift.pivot.info import TensorType
from tensorlift.pivot.models import NewChain, NewVariable

DIALECT = Dialect(
    name="sketch",
    packages=("tensorlift",),
    layer_class=nn.Module,
    variable_classes=(nn.Variable,),
    bases={nn.Module: False},
    tensor_type=lambda x: TensorType(x.shape, x.dtype) if isinstance(x, nn.Tensor) else None,
    dtype_name=lambda value: None,
    prepare=lambda tree, static: None,
    takes_more_inputs=(nn.Recurrent,),
    channels_last=False,
    implicit_sizes=False,
)
reads = DIALECT.calls

# A framework's reader may have added definitions of its own since, which no sketch uses.
for _name in DEFINITIONS.keys() & vars(functions).keys() & vars(layers).keys():
    reads(getattr(functions, _name))(DEFINITIONS[_name])
    reads(getattr(layers, _name))(DEFINITIONS[_name].layer)

DIALECT.tensor_attributes("shape")(ops.shape_of)
reads(nn.either)(lambda condition: condition)
reads(nn.ModuleList)(as_list)
reads(nn.Sequential)(lambda *items: NewChain([*map(to_node, items)]))
reads(nn.Buffer)(lambda like: NewVariable(to_node(like), "buffer"))


@reads(nn.Parameter)
def _parameter(like: Code, *, trainable: bool = True) -> Any:
    return NewVariable(to_node(like), "trained" if trainable else "frozen")


@DIALECT.layer_calls(nn.Recurrent)
def _call_with_state(layer: Code, x: Code, *state: Code) -> Any:
    if examples(layer)[0].kind == "cell_scan":
        return applied(layer, x, initial_state=[*state] if state else OMIT)
    return applied(layer, x, state=state[0] if len(state) == 1 else state if state else OMIT)
