"""Flax output as its users run it: under `jit` and `grad`, in both modes, and from its folder."""

import sys

import jax
import numpy as np
import pytest
from flax import nnx
from source_texts import module

import tensorlift
from tensorlift import trees
from tensorlift.frameworks import installed

call_jitted = nnx.jit(lambda model, *inputs: model(*inputs))


def assert_jitted_agrees(migrated, result, *batches):
    for x in batches:
        wanted = trees.leaves(installed.model_runner("torch").call(migrated.source, [x]))
        got = trees.leaves(call_jitted(result.model, x))
        for a, b in zip(wanted, got, strict=True):
            np.testing.assert_allclose(b, a, rtol=2e-5, atol=2e-5)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def printed(result):
    return sys.modules[type(result.model).__module__]


def test_a_model_trains_under_jit_and_verifies_from_its_folder(migrated, tmp_path):
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv, self.norm = nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4, momentum=0.3)
                self.drop = nn.Dropout1d(0.25)

            def forward(self, x):
                return F.dropout(self.drop(self.norm(self.conv(x))), 0.5, self.training)
    """
    result = migrated("torch", source, (4, 4), to="flax", verify=True)
    for name in ("compiled", "random layers", "training outputs", "gradients"):
        assert result.report[name].verdict.name == "PASSED"
    model, x = result.model, normal(2, 4, 4)
    before, mean = call_jitted(model, x), model.norm.mean[...]
    model.train()
    step = nnx.jit(nnx.value_and_grad(lambda model: (model(x) ** 2).sum()))
    (first, gradients), (second, _) = step(model), step(model)
    assert first != second
    assert np.abs(gradients["norm"]["scale"][...]).max() > 0
    assert not np.allclose(model.norm.mean[...], mean)
    model.eval()
    after = call_jitted(model, x)
    assert np.array_equal(after, call_jitted(model, x)) and not np.allclose(after, before)

    folder = result.save(tmp_path / "out")
    assert tensorlift.verify(folder).ok
    assert pytest.main([str(folder / "test_parity.py"), "-q", "-p", "no:cacheprovider"]) == 0


BRANCHES = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))
            self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(0.5)

        def finish(self, x, mask=None):
            if mask is not None and mask.any():
                x = x * mask
            if x.abs().max().item() > 40:
                return x / 40
            y = x * 2
            return y if x.mean() > 0 and not x.min() < -9 else -y

        def forward(self, x):
            level = x.mean()
            for block in self.blocks:
                if level > 0:
                    x = block(x)
            if level > 5:
                h, extra = self.drop(self.norm(x)), x + 1
            elif level > 0:
                h, extra = x.tanh(), x
            else:
                h, extra = -x, x * 3
            return self.finish(h + extra)
"""


def test_branches_on_values_run_under_jit(migrated):
    result = migrated("torch", BRANCHES, (4,), to="flax")
    assert result.code.count("nnx.cond(") == 6
    x = normal(3, 4)
    assert_jitted_agrees(migrated, result, x - 30, x - 2, x + 2, x + 90)
    model = result.model
    model.train()
    mean = model.norm.mean[...]
    call_jitted(model, x - 2)
    assert np.array_equal(model.norm.mean[...], mean)
    assert not np.array_equal(call_jitted(model, x + 90), call_jitted(model, x + 90))
    assert not np.array_equal(model.norm.mean[...], mean)


@pytest.mark.parametrize(
    "forward",
    [
        "if x.sum() > 50:;     x = x[:, :2]; return x",
        "while x.abs().max() < 9:;     x = x * 2; return x",
    ],
)
def test_what_needs_values_stays_python_and_is_reported(migrated, forward):
    result = migrated("torch", module(forward), (4,), to="flax", verify=True)
    assert "only without `jit` at model.py:" in result.report["compiled"].reason


def test_containers_and_state_survive_transformations(migrated):
    source = """
        import copy
        import dataclasses

        @dataclasses.dataclass
        class Result:
            value: torch.Tensor
            spare: torch.Tensor

        class Both(nn.Module):
            def forward(self, x):
                return x, x * 2

        class Difference(nn.Module):
            def forward(self, pair):
                return pair[0] - pair[1].tanh()

        class Net(nn.Module):
            def __init__(self, wide=True):
                super().__init__()
                self.steps = nn.ModuleDict({"z": nn.Linear(4, 4), "a": nn.Tanh()})
                self.scales = nn.ParameterList([nn.Parameter(torch.ones(4)) for _ in range(2)])
                self.chain = nn.Sequential(Both(), Difference(), nn.Linear(4, 4))
                self.extra = None
                if wide:
                    self.extra = nn.LazyLinear(4)
                self.noisy = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5))
                self.twin = copy.deepcopy(self.noisy)
                self.register_buffer("average", torch.zeros(4))
                self.eval_ = self.deterministic = 2

            def forward(self, x):
                for step in self.steps.values():
                    x = step(x)
                for scale in self.scales:
                    x = x * scale
                if self.training:
                    self.average = 0.5 * self.average + x.mean(0).detach()
                y = self.extra(self.chain(x) + self.chain[2](x)) - self.average
                return Result(y * self.deterministic, self.noisy(x) * 0 + self.twin(x))
    """
    result = migrated("torch", source, (4,), to="flax")
    assert_jitted_agrees(migrated, result, normal(3, 4))
    model, x = result.model, normal(64, 4)
    model.train()
    average = model.average[...]
    call_jitted(model, x)
    assert not np.array_equal(model.average[...], average)
    assert not np.array_equal(model.noisy(x) == 0, model.twin(x) == 0)


def test_generators_reach_every_maker_and_every_draw(migrated):
    source = """
        def noise(x):
            return x + 0 * torch.randn_like(x)

        class Base(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.fc = nn.Linear(width, width)

        class Block(Base):
            def forward(self, x):
                return noise(self.fc(x))

        class Plain(nn.Module):
            def __init__(self, width):
                super().__init__()

            def forward(self, x):
                return x * 2

        class Net(nn.Module):
            def __init__(self, block=Block, norm=nn.LayerNorm):
                super().__init__()
                self.body = self.stage(block, norm)

            def stage(self, block, norm):
                return nn.Sequential(block(4), norm(4))

            def forward(self, x):
                return self.body(x)
    """
    result = migrated("torch", source, (4,), to="flax")
    assert_jitted_agrees(migrated, result, normal(3, 4))
    code = printed(result)
    first, second = (code.Net(rngs=nnx.Rngs(seed)).body.layers[0].fc.kernel for seed in (0, 1))
    assert not np.array_equal(first[...], second[...])
    assert code.Net(code.Plain, rngs=nnx.Rngs(0))(normal(3, 4)).shape == (3, 4)


def test_random_layers_of_keras(migrated):
    source = """
        def Net():
            return keras.Sequential([
                layers.GaussianNoise(0.1), layers.GaussianDropout(0.2), layers.AlphaDropout(0.1),
                layers.SpatialDropout1D(0.3),
                layers.Lambda(lambda x: x + 0 * keras.random.normal(ops.shape(x))),
            ])
    """
    result = migrated("keras", source, (3, 4), to="flax", verify=True)
    assert result.report["random layers"].verdict.name == "PASSED"
    assert result.report["compiled"].verdict.name == "PASSED"


def test_ties_frozen_weights_and_the_padding_row(migrated):
    source = module(
        "return self.head(self.base(self.tokens(x)) * self.scale)",
        "self.tokens, self.base = nn.Embedding(9, 4, padding_idx=0), nn.Linear(4, 4); "
        "self.head = nn.Linear(4, 9); self.head.weight = self.tokens.weight; "
        "self.scale = nn.Parameter(torch.ones(4), requires_grad=False); "
        "self.base.requires_grad_(False)",
    )
    result = migrated("torch", source, [5], to="flax", verify=True)
    assert result.report["gradients"].verdict.name == "PASSED"
    assert sum(x.size for x in jax.tree.leaves(nnx.state(result.model, nnx.Param))) == 9 * 4 + 9
    assert np.isnan(result.model(np.array([[9]]))).all()  # PyTorch raises for such an id.
    with pytest.raises(tensorlift.Error, match="do not fit"):
        tensorlift.migrate(
            migrated.define("torch", module("return x + 1")), np.array([[2**33]]), to="flax"
        )


def test_gradients_at_a_kink_are_finite_and_declared(migrated):
    source = module("return (x * 0).norm(dim=1) + (x * 0).std(1) + x.abs().sum(1)")
    result = migrated("torch", source, (4,), to="flax")
    assert np.isfinite(jax.grad(lambda x: result.model(x).sum())(normal(2, 4))).all()
    assert "tie-gradient" in {note.topic for note in result.report.notes}


def fresh_weights(result):
    runner = installed.model_runner("flax")
    model = printed(result).Net(rngs=nnx.Rngs(0))
    return {name: runner.read(weight) for name, weight in runner.weights(model).items()}


def test_pytorchs_initializers(migrated):
    source = module(
        "return self.head(self.tokens(x)) @ self.mix.T / 100",
        "self.tokens, self.head = nn.Embedding(80, 20), nn.Linear(20, 80); "
        "self.mix = nn.Parameter(torch.empty(20, 80)); nn.init.kaiming_normal_(self.mix); "
        "nn.init.kaiming_normal_(self.tokens.weight); nn.init.constant_(self.head.bias, 0.25); "
        "nn.init.kaiming_uniform_(self.head.weight, mode='fan_out')",
    )
    weights = fresh_weights(migrated("torch", source, [5], to="flax"))
    for name, fan in {"tokens.embedding": 20, "head.kernel": 80, "mix": 80}.items():
        assert weights[name].std() == pytest.approx((2 / fan) ** 0.5, rel=0.1), name
    assert (weights["head.bias"] == 0.25).all()


def test_kerass_initializers_and_penalties(migrated):
    source = """
        class Net(keras.Model):
            def __init__(self, start="he_normal"):
                super().__init__()
                self.dense = layers.Dense(
                    80, kernel_initializer=start, bias_initializer="ones", kernel_regularizer="l2"
                )
                self.mix = self.add_weight(shape=(80,), initializer="glorot_uniform")

            def call(self, x):
                return self.dense(x) * self.mix
    """
    result = migrated("keras", source, (20,), to="flax")
    weights = fresh_weights(result)
    assert weights["dense.kernel"].std() == pytest.approx((2 / 20) ** 0.5, rel=0.1)
    assert weights["mix"].std() == pytest.approx(80**-0.5, rel=0.2)
    assert (weights["dense.bias"] == 1).all()
    loss = printed(result).regularization_loss(result.model)
    assert loss == pytest.approx(float(sum(migrated.source.losses)), rel=1e-5)


def test_native_layout_styles_and_a_checkpoint_that_does_not_fit(migrated):
    source = """
        def Net(depth=1):
            return nn.Sequential(*[nn.Conv1d(4, 4, 1) for _ in range(depth)], nn.ReLU())
    """
    entry, x = migrated.define("torch", source), normal(2, 4, 3)
    model = entry()
    result = tensorlift.migrate(
        entry, x, to="flax", weights=model, layout="native", style="subclass", verify=False
    )
    assert "transpose" not in result.code and "(nnx.Module)" in result.code
    wanted = installed.model_runner("torch").call(model, [x])
    np.testing.assert_allclose(result.model(x.swapaxes(1, 2)), wanted.swapaxes(1, 2), atol=1e-5)
    with pytest.raises(ValueError, match="does not fit"):
        result.module.load_model(depth=2)
