"""The pivot of a script to PyTorch."""

from __future__ import annotations

import ast
import functools
from pathlib import Path
from typing import Any

from tensorlift.frameworks.torch.writing import CHANNELS_LAST, names, training
from tensorlift.frameworks.torch.writing.names import F, nn, torch
from tensorlift.pivot import ops
from tensorlift.pivot.code import (
    Code,
    Helpers,
    builtin,
    from_node,
    member,
    module,
    same,
    starred,
    to_node,
    type_of,
    unless,
)
from tensorlift.pivot.evidence import examples, is_tensor, known
from tensorlift.pivot.notes import note
from tensorlift.pivot.statements import assign
from tensorlift.scripting import modes, optimizers, starting, tidying
from tensorlift.scripting.lowering import ScriptLowering, data, np, rates, script_rules
from tensorlift.scripting.script import Script

__all__ = ["CHANNELS_LAST", "write_script"]

helpers = Helpers(Path(__file__).with_name("helpers.py"))
writes = script_rules(names.writes)


def write_script(script: Script) -> None:
    note("changed", "device", "the script runs on the CPU until you move its model and its batches")
    optimizers.declare_differences(script, inside=False)
    tidying.name_files(script, ".pt")
    if not script.dialect.keeps_mode:
        modes.set_before_calls(script)
    starting.build_models(script, all_lazy=False)
    ScriptLowering(script, writes, names.writes_layer, names.helpers.Lambda).lower()


# Losses


@writes(ops.cross_entropy)
def _cross_entropy(
    scores: Code, labels: Code, weights: Code, *, normalized: Any, soft: Any, axis: Any,
    smoothing: Any, ignored: Any, reduction: Any,
) -> Any:  # fmt: skip
    if axis == -1 and getattr(type_of(scores), "rank", 2) > 2:
        scores, labels = scores.movedim(-1, 1), labels.movedim(-1, 1) if soft else labels
    return F.cross_entropy(
        scores, _as(labels, "float") if soft else labels.long(), unless(weights, None),
        ignore_index=unless(ignored, None), reduction=unless(reduction, "mean"),
        label_smoothing=unless(smoothing, 0),
    )  # fmt: skip


def _as(x: Code, kind: str) -> Code:
    return x if getattr(type_of(x), "dtype", "") == f"{kind}32" else getattr(x, kind)()


@writes(ops.binary_loss)
def _binary(scores: Code, targets: Code, *, logits: Any, weight: Any, reduction: Any) -> Any:
    function = F.binary_cross_entropy_with_logits if logits else F.binary_cross_entropy
    return function(scores, _as(targets, "float"), reduction=unless(reduction, "mean"))


@writes(ops.huber_loss)
def _huber(prediction: Code, target: Code, *, delta: Any, reduction: Any) -> Any:
    options = {"reduction": unless(reduction, "mean"), "delta": unless(delta, 1)}
    return F.huber_loss(prediction, _as(target, "float"), **options)


writes(ops.penalty)(lambda model: training.helpers.regularization_loss(model))

# Tensors and data

writes(ops.to_host)(lambda x: x.numpy(force=True))
writes(ops.for_metric)(lambda x: x.detach())
writes(ops.random_order)(lambda count: torch.randperm(count))
writes(ops.random_integers)(lambda low, high, shape: torch.randint(low, high, shape))
writes(ops.subset)(lambda source, positions: _utility("Subset")(source, positions))


def _utility(name: str) -> Code:
    return member("torch.utils.data", name)


@writes(ops.from_host)
def _from_host(values: Code) -> Any:
    dtypes = {x.dtype.name if type(x).__name__ == "ndarray" else "" for x in examples(values)}
    if not dtypes or "" in dtypes:
        return helpers.as_tensor(values)
    return (
        torch.tensor(values, dtype=torch.float32) if "float64" in dtypes else torch.tensor(values)
    )


@writes(ops.to_number)
def _number(x: Code, *, kind: Any) -> Any:
    return x.item() if kind in getattr(type_of(x), "dtype", "") else builtin(kind)(x.item())


@writes(ops.set_seed)
def _seed(*, seed: Any, everything: Any) -> Any:
    others = [module("random").seed(seed), np.random.seed(seed)]
    return [*others * everything, torch.manual_seed(seed)]


@writes(ops.array_dataset)
def _dataset(arrays: Code) -> Any:
    parts = from_node(to_node(arrays))
    flat = isinstance(parts, tuple) and all(
        isinstance(x, Code)
        and not any(isinstance(seen, tuple | list | dict) for seen in examples(x))
        and not isinstance(to_node(x), ast.Dict)
        for x in parts
    )
    if not flat:
        return data.Arrays(arrays)
    return _utility("TensorDataset")(*(x if is_tensor(x) else ops.from_host(x) for x in parts))


@writes(ops.batches)
def _batches(source: Code, *, size: Any, shuffle: Any, drop_last: Any, collate: Any) -> Any:
    options = {"shuffle": unless(shuffle, False), "drop_last": unless(drop_last, False)}
    return _utility("DataLoader")(source, batch_size=size, **options)


# Optimizers


def _weights(layers: Any) -> Any:
    each = [layer.parameters() for layer in layers]
    return each[0] if len(each) == 1 else [*map(starred, each)]


@writes(ops.optimizer)
def _optimizer(
    *layers: Code, kind: Any, rate: Any, decay: Any, decoupled: Any, settings: Any
) -> Any:
    given, changes = dict(settings), optimizers.is_schedule(rate)
    make = lambda kind: functools.partial(kind, _weights(layers), lr=0.0 if changes else rate)  # noqa: E731
    decays, momentum = not same(decay, 0), unless(given.get("momentum", 0), 0)
    native = {"weight_decay": decay} if decays and (kind == "adam" or not decoupled) else {}
    if kind == "adam":
        made = make(torch.optim.AdamW if decays and decoupled else torch.optim.Adam)(
            betas=unless(given["betas"], (0.9, 0.999)), eps=unless(given["epsilon"], 1e-8),
            **native, amsgrad=unless(given["amsgrad"], False),
        )  # fmt: skip
    elif kind == "sgd":
        made = make(torch.optim.SGD)(
            momentum=momentum, **native, nesterov=unless(given["nesterov"], False)
        )
    elif kind == "adadelta":
        made = make(torch.optim.Adadelta)(
            rho=unless(given["rho"], 0.9), eps=given["epsilon"], **native
        )
    elif kind == "adagrad":
        start = given["initial"] + given["epsilon"]  # Under the root, epsilon is a part of the sum.
        start = float(f"{start:.12g}") if isinstance(start, float) else start
        made = make(torch.optim.Adagrad)(**native, initial_accumulator_value=start, eps=0)
    elif native:
        return NotImplemented
    else:
        made = make(helpers.RMSprop if given["inside"] else torch.optim.RMSprop)(
            **{"rho" if given["inside"] else "alpha": given["rho"]},
            **{"epsilon" if given["inside"] else "eps": given["epsilon"]},
            momentum=momentum, centered=unless(given["centered"], False),
        )  # fmt: skip
    made = helpers.scheduled(made, rate) if changes else made
    return helpers.with_decay(made, decay) if decays and not native else made


@writes(ops.train_step)
def _step(optimizer: Code, loss: Code, *layers: Code, clip: Any) -> Any:
    clippers = {
        "norm": nn.utils.clip_grad_norm_,
        "value": nn.utils.clip_grad_value_,
        "each": helpers.clip_each_norm,
    }
    # The gradient of several losses is that of their sum.
    total = loss.sum() if getattr(type_of(loss), "rank", 0) else loss
    clips = [clippers[how](_weights(layers), limit) for how, limit in clip]
    return [optimizer.zero_grad(), total.backward(), *clips, optimizer.step()]


writes(ops.get_rate)(lambda optimizer, group: optimizer.param_groups[group]["lr"])
writes(ops.set_rate)(lambda optimizer, rate: [assign(optimizer.param_groups[0]["lr"], rate)])
writes(ops.stepped_rate)(lambda boundaries, values: rates.stepped_rate(boundaries, values))


@writes(ops.exponential_rate)
def _exponential(*, initial: Any, steps: Any, factor: Any, staircase: Any) -> Any:
    return rates.exponential_rate(initial, steps, factor, staircase=unless(staircase, False))


@writes(ops.cosine_rate)
def _cosine(*, peak: Any, steps: Any, floor: Any, warmup: Any, initial: Any) -> Any:
    options = {"floor": floor, "warmup": warmup, "initial": initial}
    return rates.cosine_rate(peak, steps, **{name: unless(x, 0) for name, x in options.items()})


@writes(ops.polynomial_rate)
def _polynomial(*, initial: Any, end: Any, steps: Any, power: Any) -> Any:
    return rates.polynomial_rate(initial, end, steps, power=unless(power, 1))


# Models

writes(ops.start_like)(lambda model, framework: helpers.start_like(model, framework))
writes(ops.new_model)(lambda call: call)
writes(ops.without_gradients)(lambda: torch.no_grad())
writes(ops.get_weights)(lambda model: module("copy").deepcopy(model.state_dict()))
writes(ops.set_weights)(lambda model, weights: model.load_state_dict(weights))
writes(ops.save_weights)(lambda model, path: torch.save(model.state_dict(), path))
writes(ops.load_weights)(lambda model, path: model.load_state_dict(torch.load(path)))
writes(ops.count_weights)(lambda model: nn.utils.parameters_to_vector(model.parameters()).numel())
writes(ops.show_model)(lambda model: builtin("print")(model))


@writes(ops.set_mode)
def _mode(model: Code, *, training: Any) -> Any:
    flag = known(training)
    return model.eval() if flag is False else model.train(unless(flag, True))
