"""The rules that spell a function's ops in TensorFlow, and the printed names that they share."""

from __future__ import annotations

from pathlib import Path

from tensorlift.pivot import ops
from tensorlift.pivot.code import Code, Helpers, module
from tensorlift.printing.eager.composites import composes
from tensorlift.printing.eager.devices import DeviceRules
from tensorlift.printing.eager.dtypes import require_common
from tensorlift.printing.eager.random import random_rules
from tensorlift.printing.lowering import Rules
from tensorlift.printing.operands import items_of, keywords_of

tf = module("tensorflow", alias="tf")


def helpers_in(name: str) -> Helpers:
    """The definitions of one file of the folder `helpers`."""
    return Helpers(Path(__file__).with_name("helpers") / f"{name}.py")


def dtype_name(dtype: str) -> Code:
    """How the output names a dtype."""
    return getattr(tf, require_common(dtype, "TensorFlow"))


REDUCERS = {"sum": tf.add, "max": tf.maximum, "min": tf.minimum}

writes = Rules("TensorFlow")
writes.table.update(composes.table | random_rules(helpers_in("random"), dtype_name))
writes.table.update(DeviceRules(tf.concat, tf.stack, tf.zeros_like, REDUCERS).table())


@writes(ops.define_gradient)
def write_define_gradient(function: Code, backward: Code) -> Code:
    return helpers_in("effects").with_gradient(backward)


@writes(ops.print_formatted)
def write_print(arguments: Code, keywords: Code, *, format: str, ordered: bool) -> Code:
    return helpers_in("effects").print_values(format, *items_of(arguments), **keywords_of(keywords))
