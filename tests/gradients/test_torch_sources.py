"""PyTorch functions as sources: transformations, state, control flow, options and refusals."""

import collections
import linecache
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call, grad, grad_and_value, hessian, jacfwd, vjp, vmap
from torch.utils.checkpoint import checkpoint

import tensorlift
from tensorlift.decompiling.pipeline import gradient_of

RANDOM = torch.Generator().manual_seed(0)
Pair = collections.namedtuple("Pair", ["weight", "bias"])


def normal(*shape):
    return torch.randn(shape, generator=RANDOM)


def built(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return make()


W, X, V, LABELS = normal(3, 3), normal(4, 3), normal(3), torch.tensor([2, 0, 1, 2])
SMALL = built(
    lambda: nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.ReLU(True), nn.Linear(5, 3))
)
RECURRENT = built(lambda: nn.ModuleList([nn.LSTM(3, 2, bidirectional=True), nn.GRU(4, 2)]))
ENCODER = built(lambda: nn.TransformerEncoderLayer(4, 2, 6, batch_first=True).eval())


def loss(w, x):
    hidden = torch.tanh(x @ w)
    return hidden.square().mean()


def pulled_back(w, x, cotangent):
    _, pull = vjp(lambda w: torch.sin(x @ w), w)
    return pull(cotangent)


def penalty(w, x):
    (slope,) = torch.autograd.grad(loss(w, x), x, create_graph=True)
    return torch.autograd.grad((slope.norm(dim=1) - 1).square().mean(), w)


def module_loss(params, x, labels):
    logits = functional_call(SMALL, params, (x,))
    return F.cross_entropy(logits, labels)


def backward_step(x, labels):
    SMALL.zero_grad()
    F.cross_entropy(SMALL(x), labels).backward()
    return {name: weight.grad for name, weight in SMALL.named_parameters()}


def sgd_step(layers, x, rate):
    for weight, bias in layers:
        x = torch.tanh(x @ weight + bias)
    x.square().sum().backward()
    with torch.no_grad():
        return [Pair(*(p.sub_(rate * p.grad) for p in layer)) for layer in layers]


def in_place(x):
    y = x * 2
    row, column = y[1], y.T[0]
    y[:, 1:] *= y[:, :1].clone()
    row.mul_(3).sub_(x[0])
    y.diagonal().add_(1)
    z = torch.zeros(2, 6)
    z.view(4, 3)[::2] = y[:2]
    z[z < 0] = 0.5
    z.t_().unsqueeze_(0)
    return (z.sum(1) * column[:2]).sum() + row.prod()


def written_out(x):
    result = torch.empty(4, 3)
    torch.mul(x, x, out=result)
    first, _ = result.chunk(2)
    first.clamp_(max=1)
    return result


def branch(x, w):
    def gentle(x):
        return torch.sqrt(x.sum()) * w

    def steep(x):
        squared = x.square().sum()
        return squared * w.cos()

    return torch.cond(x.sum() > 0, gentle, steep, (x,)).sum()


def newton(x):
    def step(count, root):
        return count + 1, (root + x / root) / 2

    return torch.while_loop(
        lambda _, y: (y * y - x).abs().max() > 1e-3, step, (torch.tensor(0), x + 1)
    )


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(context, d_y):
        return d_y * (context.saved_tensors[0].abs() < 1)


def frozen(x):
    with torch.no_grad():
        scale = x.abs().max()
    return x / scale + x.detach() * x


def settings(x, power, kind, twice):
    for _ in range(power):
        x = getattr(x, kind)()
    return x * 2 if twice else x


def tracked(*tensors):
    return [tensor.clone().requires_grad_() for tensor in tensors]


def of(function, argnums=0):
    return gradient_of(function, argnums, source="torch")


CASES = {
    "grad_and_value": (grad_and_value(loss, (0, 1)), W, X),
    "vjp": (pulled_back, W, X, X),
    "per-example gradients": (vmap(grad(loss), (None, 0)), W, X),
    "hessian": (hessian(loss, 1), W, V),
    "forward mode": (jacfwd(lambda x: F.softmax(x * x, 0)), V),
    "gradient penalty": (penalty, *tracked(W, X)),
    "functional_call": (of(module_loss), dict(SMALL.named_parameters()), X, LABELS),
    "backward": (backward_step, X, LABELS),
    "sgd": (sgd_step, [Pair(*tracked(W, V)) for _ in range(3)], X, 0.1),
    "recurrent": (of(lambda x: RECURRENT[1](RECURRENT[0](x)[0])[1].sum()), normal(3, 2, 3)),
    "encoder": (of(lambda x: ENCODER(x).cos().sum()), normal(2, 3, 4)),
    "a module": (ENCODER, normal(2, 3, 4)),
    "checkpoint": (of(lambda w, x: checkpoint(loss, w, x, use_reentrant=False)), W, X),
    "in place": (in_place, X),
    "in place, gradient": (of(in_place), X),
    "out": (written_out, X),
    "cond": (branch, V, W),
    "cond, gradient": (of(branch, (0, 1)), V, W),
    "cond, torch.func": (grad(branch, (0, 1)), V, W),
    "cond, mapped": (vmap(branch, (0, None)), X, W),
    "while_loop": (newton, V.abs()),
    "custom gradient": (of(lambda x: (Rounded.apply(x) * x).sum()), X),
    "settings": (settings, V, 2, "sin", True),
    "numpy examples": (grad(loss), W.double().numpy(), X.double().numpy()),
    "half precision": (lambda x: F.layer_norm(x, (3,)) * V[0] + 1, X.bfloat16()),
    "records": (lambda x: (x.max(0), {"count": len(x), "none": None}), X),
}


@pytest.mark.parametrize("case", CASES)
def test_the_output_agrees_with_pytorch(case):
    report = tensorlift.decompile(*CASES[case], to="numpy").report
    assert {check.verdict.name for check in report.checks} == {"PASSED"}, report


def test_tracing_leaves_the_users_state_alone():
    before = {name: value.clone() for name, value in SMALL.state_dict().items()}
    x = X.clone()
    result = tensorlift.decompile(lambda x: SMALL(x.mul_(2)), x, to="numpy")
    assert torch.equal(x, X)
    assert all(torch.equal(value, before[name]) for name, value in SMALL.state_dict().items())
    said = " ".join(note.message for note in result.report.notes)
    assert "the argument `x` in place" in said
    assert "running_mean` in place" in said


def test_gradients_stop_where_they_stop_in_pytorch():
    report = tensorlift.decompile(frozen, X, to="torch").report
    assert report["gradients"].verdict.name == "PASSED"


def test_a_custom_gradient_that_is_not_run_is_declared():
    report = tensorlift.decompile(lambda x: Rounded.apply(x) * x, X, to="torch").report
    assert report["gradients"].verdict.name == "DECLARED"


def test_a_float_stays_free_and_a_count_is_checked():
    result = tensorlift.decompile(lambda x, rate, n: x.repeat(n) * rate, V, 0.5, 2, to="numpy")
    assert np.allclose(result.function(V.numpy(), 3.0, 2), V.repeat(2) * 3)
    with pytest.raises(ValueError, match="only for n=2"):
        result.function(V.numpy(), 3.0, 4)


def test_free_sizes():
    def classify(w, x, labels):
        rows = F.layer_norm(x, (3,)) @ w / math.sqrt(x.shape[-1])
        return F.cross_entropy(rows, labels) + (rows[1:] - rows[:-1]).sum() / x.shape[0] + x.mean()

    free = {"x": {0: torch.export.Dim("batch")}, "labels": "batch"}
    result = tensorlift.decompile(
        grad(classify, (0, 1)), W, X, LABELS, dynamic_shapes=free, to="numpy"
    )
    assert result.report["outputs, other sizes"].verdict.name == "PASSED"


COUNTER = torch.zeros(())


def counting(x):
    COUNTER.add_(1)
    return x * COUNTER


def deciding(x):
    if x.sum() > 0:
        return x
    return -x


REFUSALS = {
    "branch": (deciding, "if x.sum() > 0", "torch.cond"),
    "item": (lambda x: x / x.max().item(), "x.max().item()", ".item()"),
    "numpy": (lambda x: torch.from_numpy(np.sin(x.numpy())), "x.numpy()", "torch.where"),
    "legacy constructor": (lambda x: torch.Tensor([x[0], x[1]]), "torch.Tensor(", "torch.where"),
    "mask": (lambda x: x[x > 0].sum(), "x[x > 0]", "torch.where(mask"),
    "dropout": (lambda x: F.dropout(x), "F.dropout(x)", "model.eval()"),
    "noise": (lambda x: x + torch.randn(3), "torch.randn(3)", "as an argument"),
    "state": (counting, "COUNTER.add_(1)", "return its new value"),
    "loop gradient": (of(lambda x: newton(x.abs())[1].sum()), "torch.while_loop(", "fixed number"),
    "complex": (lambda x: torch.fft.fft(x).abs(), "torch.fft.fft", "real numbers"),
    "double in JAX": (lambda x: x.double().sum().float(), "x.double()", "jax_enable_x64"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_the_line_and_a_way_on(case):
    function, line, way_on = REFUSALS[case]
    with pytest.raises(tensorlift.UnsupportedError) as caught:
        tensorlift.decompile(function, V, to="jax")
    origin = caught.value.origin
    assert origin.file == __file__
    assert line in linecache.getline(origin.file, origin.line)
    assert way_on in caught.value.help


@pytest.mark.parametrize(
    "function",
    [lambda x: x / len(x), lambda x: x if x.shape[0] > 3 else -x, lambda x: x[:3].mean()],
    ids=["len", "branch", "clipped slice"],
)
def test_a_size_that_the_code_fixes_is_not_left_free(function):
    with pytest.raises(tensorlift.UnsupportedError, match="dynamic_shapes"):
        tensorlift.decompile(function, X, dynamic_shapes=("n, _",), to="numpy", verify=False)
