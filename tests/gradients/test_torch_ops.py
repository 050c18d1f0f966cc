"""ATen ops, forward and back. The examples hold ties, zeros and the bounds of the activations."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensorlift

RANDOM = torch.Generator().manual_seed(0)


def normal(*shape):
    return torch.randn(shape, generator=RANDOM)


EXAMPLES = {
    "x": torch.tensor([[0.0, 1.0, 1.0, -1.0], [3.0, -3.0, 0.5, 6.0], [-0.5, 2.5, 2.5, 0.0]]),
    "y": torch.tensor([[0.0, 1.0, -2.0, 0.7], [1.5, -3.0, 0.25, 2.0], [0.3, -1.5, 2.5, 4.0]]),
    "p": torch.rand((3, 4), generator=RANDOM) * 0.8 + 0.1,
    "v": normal(4),
    "t": normal(2, 3, 4),
    "a": normal(3, 3) + 3 * torch.eye(3),
    "image": normal(2, 4, 5, 6).round(decimals=1),
    "kernel": normal(4, 2, 3, 2),
    "i": torch.tensor([[-7, 7, 0, 5], [2, -2, 9, -9], [1, 1, 3, 4]]),
    "j": torch.tensor([2, -2, 3, -4]),
    "ids": torch.tensor([3, 0, 3]),
}

OPS = {
    "arithmetic": """
        x + 2 * y - x / p; torch.add(x, y, alpha=3); 1 - x; -x.abs(); x.sign(); p**y; 2**x; x**3
        p**-0.5; p**1.7; p.reciprocal(); x % 1.5; y.fmod(p); x.detach() // p.detach()
        x.floor() + y.ceil(); x.round() + y.trunc() + y.frac(); p.round(decimals=1)
        torch.lerp(x, y, p); x.hypot(p); torch.maximum(x, y); torch.min(x, y); torch.fmax(x, y)
        x.clamp(0, 1); x.clamp(min=0); x.clamp(max=y); torch.where(x > y, x, 0.5)
        x.masked_fill(y <= 0, -2); x.addcmul(y, p); x.addcdiv(y, p, value=2); x.copysign(y)
        (x / y).nan_to_num(1, 2, 3).detach(); x.xlogy(p)
    """,
    "integers": """
        i // j; i % j; i.fmod(j); i / j; i.div(j, rounding_mode="trunc"); i * 0.5; i // 2; i**2
        i.int() + 1; i.int() * j; i.to(torch.uint8).sum(); i + x; (i > 0) + (x > 0); i > 0.5
        (i > 0).sum(1); (i > 0) * x; i & 3 | j ^ 1; ~i; i << 2; i >> 1; x.long(); x.bool(); i.sin()
        x.logical_and(y); x.logical_xor(i); ~(x == y); x.any(0); (x > -9).all(); i.abs().max()
        i.cumsum(1); F.one_hot(ids, 5); (x / y).isnan(); (x / y).isinf(); (x / y).isfinite()
        torch.isclose(x, y); x.count_nonzero(); torch.bucketize(x, torch.tensor([0.0, 1.0, 2.5]))
    """,
    "special": """
        x.exp() + x.expm1() + x.exp2(); p.log() + p.log1p() + p.log2() + p.log10(); p.logit()
        p.sqrt() + p.rsqrt(); x.sin() * y.cos() + p.tan(); p.asin() + p.acos() * x.atan()
        x.atan2(p); x.sinh() + y.cosh() + x.tanh(); x.asinh() + (p + 1).acosh() + p.atanh()
        x.erf() + y.erfc() + p.erfinv(); p.lgamma(); p.digamma(); x.logaddexp(y); x.sigmoid()
        x.sinc(); torch.special.ndtr(x); torch.special.entr(p); x.deg2rad()
        torch.distributions.Normal(x, p).log_prob(y)
        torch.distributions.Categorical(logits=x).entropy()
    """,
    "activations": """
        F.relu(x); F.relu6(x); F.leaky_relu(x, 0.2); F.elu(x); F.selu(x); F.celu(x, 2); F.gelu(x)
        F.gelu(x, approximate="tanh"); F.silu(x); F.mish(x); F.softplus(x); F.softplus(x, 2, 3)
        F.softsign(x); F.logsigmoid(x); F.hardtanh(x); F.hardsigmoid(x); F.hardswish(x); F.glu(x)
        F.hardshrink(x); F.softshrink(x); F.tanhshrink(x); F.threshold(x, 1, 7); F.prelu(x, v)
        x.softmax(0); x.log_softmax(-1); F.softmin(t, 1); F.dropout(x, 0.5, training=False)
    """,
    "reductions": """
        x.sum(); t.sum((0, 2), keepdim=True); t.mean(1); x.prod(1); p.prod(); x.max(); x.amax(1)
        x.amin((0, 1)); x.max(1).values; x.min(0, keepdim=True).indices; x.argmax(); x.argmin(1)
        x.logsumexp(1); x.var(); t.std(1); t.var((0, 1), correction=0); torch.var_mean(x, 0)[1]
        (x * 0).norm(); x.norm(1, dim=0); x.norm(3, dim=1); x.norm(torch.inf); F.normalize(x)
        x.cumsum(1); p.cumprod(0); x.logcumsumexp(1); x.cummax(1).values; p.median()
        p.median(1).values; x.sort(stable=True).values; x.argsort(stable=True, descending=True)
        p.topk(2).values; p.topk(2, 0, largest=False).indices; p.kthvalue(2).values; x.nansum()
        torch.cdist(x, p); torch.cdist(x, y, 1); F.cosine_similarity(x, y)
        F.pairwise_distance(x, p)
    """,
    "shapes": """
        t.view(6, 4); t.permute(2, 0, 1).flatten(1); t.mT; x.T; x[None].squeeze(); x.squeeze(0)
        v.expand(3, 4); v.repeat(2, 2); x.repeat_interleave(2, 1); t.flip(0, 2); x.roll(1, 1)
        x.roll(-5); torch.cat([x, y, i], 1); torch.stack([x, y], -1); x.split(3, 1)[1]
        x.unbind()[2]; x.chunk(3, 1)[1]; F.pad(x, (1, -1, 0, 2), value=3)
        F.pad(t, (2, 1), "reflect"); x.tril(); F.pad(image, (1, 2, 0, 1), "replicate")
        F.pad(t, (1, 1), "circular"); x.triu(1); x.diag(); v.diag(); t.diagonal(-1, 2, 1)
        torch.diag_embed(x, 1); x.unfold(1, 2, 1); x.rot90()
        x * torch.arange(4) + torch.linspace(0, 1, 4); x * torch.eye(3, 4); x.new_full((2,), 3)
        torch.arange(1, 0, -0.3) * v; F.pixel_shuffle(image, 2); x.as_strided((2, 2), (1, 4), 1)
        torch.tensor([v[0], 2.0]); torch.meshgrid(v, x[0], indexing="ij")[0]; x.diff(); v.outer(v)
    """,
    "indexing": """
        x[1]; x[:, -1]; x[1:, ::2]; t[..., 1:-1]; x[:, ids]; t[:, ids % 3, ids]; x[[0, 2]]
        v[ids[0]]; t[ids % 2, :, ids]; x[:, j - 1 + (j < 0)]; x[torch.tensor([True, False, True])]
        x.gather(1, ids[:, None]); x.gather(1, ids[None]); x.index_select(1, ids); x.take(ids)
        x.scatter(1, ids[:, None], 5.0); x.scatter_add(1, ids.expand(3, 3), y[:, :3])
        x.scatter_reduce(1, ids.expand(3, 3), p[:, :3], "amax"); x.index_add(1, ids, y[:, :3])
        x.scatter_reduce(1, ids.expand(3, 3), p[:, :3], "mean", include_self=False)
        x.index_fill(1, ids, 2); x.index_put((ids % 3,), v, accumulate=True); x.narrow(1, 1, 2)
        x.index_put((x > 1,), torch.tensor(9.0)); F.embedding(ids, x.T, padding_idx=0)
        F.embedding(ids, x.T, scale_grad_by_freq=True); x.take_along_dim(ids[:, None], 1)
    """,
    "products": """
        x @ v; v @ v; x @ y.T; t @ x.T; x @ t.mT; t @ t.mT; t @ v; F.linear(t, x, v[:3])
        torch.addmm(a, x, y.T, beta=2, alpha=3); torch.baddbmm(a, t, t.mT); a.trace()
        torch.einsum("bij,kj->kbi", t, x); torch.tensordot(t, x); F.bilinear(x, y[:, :3], t.mT)
        torch.kron(x, a); torch.linalg.cross(a, x[:, :3]); a.inverse(); a.det() + a.T.det()
        a.logdet(); a.T.slogdet()[1]; torch.linalg.solve(a.T, x.T, left=False)
        torch.linalg.solve(a, x); torch.linalg.solve(a, v[:3]); torch.linalg.cholesky(a @ a.T)
        torch.linalg.solve_triangular(a, x, upper=True); x.cholesky_solve(a.tril())
        torch.linalg.eigvalsh(a + a.T); torch.linalg.svdvals(p); torch.linalg.matrix_power(a, 3)
    """,
    "losses": """
        F.mse_loss(x, y); F.l1_loss(x, y); F.huber_loss(x, y, delta=2); F.smooth_l1_loss(x, y)
        F.mse_loss(x, y, reduction="none"); F.cross_entropy(x, ids); F.cross_entropy(x, p)
        F.cross_entropy(x, ids, weight=p[0].detach(), ignore_index=0); F.cross_entropy(v, ids[0])
        F.cross_entropy(x, ids, label_smoothing=0.1); F.cross_entropy(x, ids, reduction="none")
        F.nll_loss(image, (image[:, 0] > 0).long(), reduction="sum")
        F.soft_margin_loss(x, i.sign()); F.binary_cross_entropy(p, (x > 0).float())
        F.binary_cross_entropy(x.clamp(0, 1), p.detach())
        F.binary_cross_entropy_with_logits(x, p, pos_weight=p[0].detach()); F.poisson_nll_loss(x, p)
        F.kl_div(x.log_softmax(1), p, reduction="batchmean"); F.triplet_margin_loss(x, y, p)
        F.margin_ranking_loss(x, y, v.sign()[None]); F.cosine_embedding_loss(x, y, j[:3].sign())
    """,
    "normalization": """
        F.layer_norm(t, (4,), v, x[0]); F.layer_norm(t, (3, 4)); F.rms_norm(t, (4,), v)
        F.batch_norm(image, None, None, v, x[0], training=True); F.instance_norm(image, weight=v)
        F.batch_norm(x, v.detach(), p[0].detach(), y[0]); F.group_norm(image, 2, v, x[0])
        F.local_response_norm(image, 2); F.scaled_dot_product_attention(t, t, t, is_causal=True)
        F.scaled_dot_product_attention(image, image.flip(2), image.cos(), is_causal=True)
        F.scaled_dot_product_attention(image, image, image, image[..., :5] > 0.8, scale=0.3)
        F.scaled_dot_product_attention(image, image[:, :2], image[:, 2:], enable_gqa=True)
    """,
    "convolutions": """
        F.conv2d(image, kernel, v, (2, 1), (1, 2), (1, 2), 2); F.conv1d(t, t[..., :2], stride=3)
        F.conv2d(image[:, :2], kernel, padding="same"); F.conv2d(image, kernel[:, :1], groups=4)
        F.conv_transpose2d(image, kernel, v, 2, 1, 1, 2); F.conv_transpose1d(t, t.transpose(0, 1))
        F.conv_transpose2d(image, kernel, output_padding=1, dilation=2)
        F.unfold(image, 2, stride=2); F.conv2d(image[:, :2], kernel, v, 2, (1, 0))
        F.conv_transpose2d(image, kernel, None, (3, 2), (0, 1), (2, 0))
        F.conv3d(image[:, None], kernel[:, None], padding=1)
    """,
    "pooling": """
        F.max_pool2d(image, 2); F.max_pool2d(image, 3, 2, 1, ceil_mode=True); F.max_pool1d(t, 2, 1)
        F.max_pool3d(image, 2); F.avg_pool2d(image, (1, 2)); F.avg_pool2d(image, 3, 2, 1, True)
        F.avg_pool2d(image, 3, 1, 1, count_include_pad=False); F.avg_pool1d(t, 3, 2, ceil_mode=True)
        F.adaptive_avg_pool2d(image, 1); F.adaptive_avg_pool2d(image, (3, 4))
        F.adaptive_avg_pool1d(t, 2); F.adaptive_max_pool2d(image, (1, 3))
        F.interpolate(image, scale_factor=2); F.interpolate(image, (7, 4), mode="nearest-exact")
        F.interpolate(image, scale_factor=1.7, mode="bilinear"); F.interpolate(t, 7, mode="linear")
        F.interpolate(image, (8, 3), mode="bicubic", align_corners=True)
        F.interpolate(image, (3, 4), mode="bilinear", antialias=True)
    """,
}


def expressions(group):
    return [entry.strip() for line in OPS[group].strip().splitlines() for entry in line.split(";")]


def forward_and_back(listed):
    """A function with the value of each expression, and its gradients for an uneven cotangent."""

    def function(examples):
        names = {
            name: x.clone().requires_grad_(x.is_floating_point()) for name, x in examples.items()
        }
        leaves = [x for x in names.values() if x.requires_grad]
        results = {}
        for expression in listed:
            value, gradients = eval(expression, {"torch": torch, "F": F, **names}), ()
            if value.requires_grad:
                cotangent = torch.arange(1.0, value.numel() + 1).view(value.shape)
                gradients = torch.autograd.grad(value, leaves, cotangent, allow_unused=True)
            results[expression] = value, [x for x in gradients if x is not None]
        return results

    return function


@pytest.mark.parametrize("group", OPS)
def test_values_and_gradients_agree_with_pytorch(group):
    function = forward_and_back(expressions(group))
    result = tensorlift.decompile(function, EXAMPLES, to="numpy")
    assert result.report["outputs"].verdict.name == "PASSED", result.report


def test_gradients_at_kinks_are_pytorchs_in_jax():
    def kinks(x):
        return x[0].abs() + x[1].clamp(0, 1) + x[2:4].max(0).values + x[4:].norm()

    result = tensorlift.decompile(torch.func.grad(kinks), torch.zeros(6), to="jax")
    assert np.asarray(result.function(np.zeros(6, "float32"))).tolist() == [0, 1, 1, 0, 0, 0]
