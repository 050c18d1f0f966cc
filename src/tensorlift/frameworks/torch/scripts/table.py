"""The tables of rules for PyTorch's scripts."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.utils import data

from tensorlift.frameworks.torch.reading import DIALECT as MODELS
from tensorlift.scripting.dialect import ScriptDialect


def _is_loss_class(value: Any) -> bool:
    is_loss = isinstance(value, type) and issubclass(value, nn.modules.loss._Loss)
    return is_loss and DIALECT.functions.get(value) is not None


DIALECT = ScriptDialect(
    models=MODELS,
    companions=("torchvision", "torchmetrics", "lightning", "pytorch_lightning", "accelerate"),
    stand_in=lambda kind: torch.ones(
        [n or 1 for n in kind.shape], dtype=getattr(torch, kind.dtype)
    ),
    is_data=lambda value: isinstance(value, data.Dataset | data.DataLoader),
    plain_bases=(data.Dataset,),
    is_loss_class=_is_loss_class,
    decorators=(torch.compile,),
)
reads, methods, attributes = DIALECT.functions, DIALECT.methods, DIALECT.attributes
prepares = DIALECT.preparations.append
