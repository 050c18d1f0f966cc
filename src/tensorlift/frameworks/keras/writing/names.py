"""The printed names of Keras, and its tables of rules."""

from __future__ import annotations

from pathlib import Path

from tensorlift.pivot.code import Helpers, member, module
from tensorlift.printing.lowering import Rules

keras = module("keras")
layers = member("keras", "layers")
keras_ops = member("keras", "ops")
helpers = Helpers(Path(__file__).with_name("helpers.py"))
attention_helpers = Helpers(Path(__file__).with_name("attention_helpers.py"))
sequence_helpers = Helpers(Path(__file__).with_name("sequence_helpers.py"))
spatial_helpers = Helpers(Path(__file__).with_name("spatial_helpers.py"))

writes = Rules("Keras")
writes_layer = Rules("Keras")
