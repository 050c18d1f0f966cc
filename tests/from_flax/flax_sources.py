"""Small Flax models that use many layers and habits each. `Net` is the entry."""

IMAGE, SEQUENCE, VECTOR, IDS = (8, 7, 4), (5, 6), (6,), [7]

NNX = {
    "windows": (
        """
        class Net(nnx.Module):
            def __init__(self, width=4, *, rngs):
                self.strided = nnx.Conv(4, width, (3, 3), 2, rngs=rngs)
                self.uneven = nnx.Conv(4, 2, (2, 3), padding=((1, 0), (2, 1)), rngs=rngs)
                self.ring = nnx.Conv(
                    4, 4, (3, 3), padding="CIRCULAR", feature_group_count=2, rngs=rngs
                )
                self.rows = nnx.Conv(4, 2, 3, kernel_dilation=2, padding="CAUSAL", rngs=rngs)
                self.up = nnx.ConvTranspose(4, 2, (3, 3), (2, 2), rngs=rngs)
                self.padded = nnx.ConvTranspose(
                    4, 2, (3, 3), (2, 2), padding=((1, 2), (1, 1)), transpose_kernel=True, rngs=rngs
                )
                self.gaps = nnx.ConvTranspose(4, 2, (2, 2), (3, 3), padding="VALID", rngs=rngs)

            def __call__(self, x):
                return (
                    self.strided(x), self.uneven(x), self.ring(x), self.rows(x), self.up(x),
                    self.padded(x), self.gaps(x), nnx.max_pool(x, (2, 2)),
                    nnx.max_pool(x, (3, 3), (2, 2), ((1, 0), (1, 1))),
                    nnx.avg_pool(x, (3, 2), (2, 2), "SAME"),
                    nnx.avg_pool(x, (3, 3), (2, 2), "SAME", count_include_pad=False),
                )
        """,
        IMAGE,
    ),
    "norms-and-containers": (
        """
        class Net(nnx.Module):
            def __init__(self, rngs, act=nnx.gelu):
                self.chain = nnx.Sequential(
                    nnx.Conv(4, 4, (1, 1), kernel_init=nnx.initializers.he_normal(), rngs=rngs),
                    nnx.BatchNorm(4, momentum=0.9, rngs=rngs),
                    nnx.relu,
                    act,
                    nnx.Dropout(0.2, broadcast_dims=(1, 2), rngs=rngs),
                )
                self.norms = nnx.List()
                self.norms.append(nnx.GroupNorm(4, num_groups=2, rngs=rngs))
                self.norms.append(nnx.InstanceNorm(4, rngs=rngs))
                self.heads = nnx.Dict({"rms": nnx.RMSNorm(4, rngs=rngs)})
                self.flat = nnx.BatchNorm(4, use_bias=False, rngs=rngs)
                self.slope = nnx.PReLU()
                self.path = nnx.Dropout(0.3, broadcast_dims=(1, 2, 3))
                self.gain = nnx.Param(jax.random.normal(rngs.params(), (4,)))
                self.shift = nnx.Variable(rngs.uniform((4,)))

            def __call__(self, x, *, train=False, rngs=None):
                x = self.chain(x)
                for norm in self.norms:
                    x = x + self.slope(norm(x))
                x = self.path(x, deterministic=not train, rngs=rngs)
                x = self.flat(x.mean((1, 2)), use_running_average=not train)
                return self.heads["rms"](x) * self.gain.value + self.shift[...]
        """,
        IMAGE,
    ),
    "attention": (
        """
        class Net(nnx.Module):
            def __init__(self, dim=6, heads=2, *, rngs: nnx.Rngs):
                self.embed = nnx.Embed(9, dim, rngs=rngs)
                self.attention = nnx.MultiHeadAttention(
                    heads, dim, 8, dropout_rate=0.1, decode=False, rngs=rngs
                )
                self.split = nnx.LinearGeneral(dim, (heads, 4), rngs=rngs)
                self.keys = nnx.Einsum("btd,hdk->bthk", (heads, dim, 4), (heads, 4), rngs=rngs)
                self.join = nnx.LinearGeneral((heads, 4), dim, axis=(-2, -1), rngs=rngs)
                self.norm = nnx.LayerNorm(dim, rngs=rngs)

            def __call__(self, ids):
                x = self.embed(ids)
                mask = nnx.combine_masks(
                    nnx.make_attention_mask(ids > 0, ids > 0), nnx.make_causal_mask(ids)
                )
                x = x + self.attention(x, mask=mask)
                query = self.split(x)
                x = x + self.join(nnx.dot_product_attention(query, self.keys(x), query, mask=mask))
                return self.embed.attend(self.norm(x))
        """,
        IDS,
    ),
    "recurrent": (
        """
        class Net(nnx.Module):
            def __init__(self, units=3, *, rngs):
                self.lstm = nnx.RNN(nnx.OptimizedLSTMCell(6, units, rngs=rngs), return_carry=True)
                self.both = nnx.Bidirectional(
                    nnx.RNN(nnx.GRUCell(6, units, rngs=rngs)),
                    nnx.RNN(nnx.SimpleCell(6, units, rngs=rngs)),
                )
                self.cell = nnx.LSTMCell(6, units, rngs=rngs)

            def __call__(self, x):
                carry, steps = self.lstm(x)
                for t in range(x.shape[1]):
                    carry, y = self.cell(carry, x[:, t])
                return steps, self.both(x), carry[0], y
        """,
        SEQUENCE,
    ),
}

LINEN = {
    "residual": (
        """
        class Block(nn.Module):
            filters: int
            conv: Any
            norm: Any
            strides: tuple[int, int] = (1, 1)

            @nn.compact
            def __call__(self, x):
                y = self.norm()(self.conv(self.filters, (3, 3), self.strides)(x))
                y = self.norm(scale_init=nn.initializers.zeros)(nn.relu(y))
                if x.shape != y.shape:
                    x = self.conv(self.filters, (1, 1), self.strides, name="shortcut")(x)
                return x + y

        class Net(nn.Module):
            widths: tuple[int, ...] = (4, 6)
            dtype: Any = jnp.float32

            @nn.compact
            def __call__(self, x, train: bool = True):
                conv = partial(nn.Conv, use_bias=False, dtype=self.dtype)
                norm = partial(nn.BatchNorm, use_running_average=not train, momentum=0.9)
                x = conv(4, (3, 3), padding=[(1, 1), (1, 1)], name="stem")(x)
                for i, width in enumerate(self.widths):
                    x = Block(width, conv, norm, (2, 2) if i else (1, 1))(x)
                if train:
                    x = nn.Dropout(0.5, deterministic=False)(x)
                return nn.Dense(3)(x.reshape((x.shape[0], -1)))
        """,
        IMAGE,
    ),
    "transformer": (
        """
        @struct.dataclass
        class Config:
            dim: int = 6
            depth: int = 2
            rate: float = 0.1
            deterministic: bool = True
            kernel_init: Any = nn.initializers.xavier_uniform()

        class Block(nn.Module):
            config: Config

            def feed(self, x, factor):
                y = nn.Dense(factor * x.shape[-1], kernel_init=self.config.kernel_init)(x)
                return nn.Dense(self.config.dim)(nn.gelu(y))

            @nn.compact
            def __call__(self, x, mask=None):
                config = self.config
                batch, steps, dim = x.shape
                x = x + nn.SelfAttention(
                    num_heads=2, dropout_rate=config.rate, deterministic=config.deterministic
                )(nn.LayerNorm()(x), mask)
                y = nn.DenseGeneral((2, dim // 2))(x).reshape(batch, steps, dim)
                gain = self.param("gain", nn.initializers.ones, (dim,))
                return x + self.feed(y, 2) * gain

        class Net(nn.Module):
            config: Config = Config()

            @nn.compact
            def __call__(self, *, ids):
                embed = nn.Embed(9, self.config.dim)
                x = embed(ids)
                x += self.param("positions", nn.initializers.normal(0.02), (1, *x.shape[1:]))
                for _ in range(self.config.depth):
                    x = nn.remat(Block)(self.config)(x, mask=nn.make_attention_mask(ids, ids))
                return embed.attend(x)
        """,
        IDS,
    ),
    "setup": (
        """
        class Mlp(nn.Module):
            sizes: list[int]
            act: Any = nn.tanh
            deterministic: bool | None = None

            def setup(self):
                self.stack = [nn.Dense(size) for size in self.sizes]
                self.drop = nn.Dropout(0.2)

            def __call__(self, x, deterministic=None):
                deterministic = nn.merge_param("deterministic", self.deterministic, deterministic)
                for layer in self.stack:
                    x = self.drop(self.act(layer(x)), deterministic=deterministic)
                self.sow("intermediates", "last", x)
                return x

        class Gated(Mlp):
            def setup(self):
                super().setup()
                self.scale = self.variable("constants", "scale", jnp.ones, (6,))

        class Net(nn.Module):
            def setup(self):
                # Linen makes the layers of the two in the order of their calls.
                self.decoder = Mlp([6, 6])
                self.encoder = Mlp([6, 6])
                self.offset = self.param("offset", lambda key: jnp.zeros(6))
                self.table = self.variable("constants", "table", lambda: jnp.arange(6.0))
                self.head = nn.Sequential([nn.Dense(4), nn.relu, nn.PReLU(), nn.Dense(2)])

            def __call__(self, x, training):
                mean = self.encoder(x, not training) + self.offset * self.table.value
                z = mean + jax.random.normal(self.make_rng("latent"), mean.shape) * training
                return self.head(self.decoder(z, deterministic=not training))
        """,
        VECTOR,
    ),
    "recurrent": (
        """
        class Net(nn.Module):
            units: int = 3

            @nn.compact
            def __call__(self, ids):
                x = nn.Embed(9, 4)(ids)
                lengths = jnp.maximum(jnp.sum(ids > 0, axis=1), 1)
                encoder = nn.RNN(nn.OptimizedLSTMCell(self.units), return_carry=True)
                state, _ = encoder(x, seq_lengths=lengths)
                decoded = nn.RNN(nn.LSTMCell(self.units))(x, initial_carry=state)
                ahead, behind = nn.RNN(nn.GRUCell(self.units)), nn.RNN(nn.GRUCell(self.units))
                (first, last), both = nn.Bidirectional(ahead, behind, return_carry=True)(
                    x, seq_lengths=lengths
                )
                cell = nn.GRUCell(self.units)
                carry = cell.initialize_carry(jax.random.key(0), x[:, 0].shape)
                for t in range(x.shape[1]):
                    carry, y = cell(carry, x[:, t])
                return nn.Dense(2)(decoded), both, first + last + y
        """,
        IDS,
    ),
    "skips": (
        """
        def block(x, width, train):
            x = nn.Conv(width, (3, 3))(x)
            return nn.silu(nn.BatchNorm(use_running_average=not train)(x))

        class Net(nn.Module):
            widths: tuple[int, ...] = (4, 6)

            @nn.compact
            def __call__(self, x, train=False):
                skips = []
                for width in self.widths:
                    x = block(x, width, train)
                    skips.append(x)
                    x = nn.avg_pool(x, (2, 2), strides=(2, 2))
                for width in reversed(self.widths):
                    x = nn.ConvTranspose(width, (2, 2), strides=(2, 2))(x)
                    x = jnp.concatenate([x, skips.pop()], axis=-1)
                    x = nn.GroupNorm(num_groups=2)(nn.Conv(width, (1, 1))(x))
                return nn.Einsum((x.shape[-1], 2), "bhwc,cd->bdhw")(x)
        """,
        (8, 8, 3),
    ),
}
