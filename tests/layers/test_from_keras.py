"""Each layer and function of Keras that has a rule, run in PyTorch against the original."""

import pytest
from source_texts import chain, model, rows

import tensorlift

STEPS, IMAGE, VOLUME = (5, 4), (7, 6, 4), (5, 4, 6, 2)

LAYERS = {
    "activations": (STEPS, """
        ReLU() | ReLU(6) | ReLU(0.5) | ReLU(negative_slope=0.1) | LeakyReLU() | ELU() | Softmax(1)
        Activation("gelu") | Activation("leaky_relu") | Activation("hard_sigmoid") | PReLU()
        PReLU(shared_axes=[1]) | Identity() | Dropout(0.1) | AlphaDropout(0.1) | Rescaling(2, 1)
        GaussianDropout(0.1) | GaussianNoise(0.1) | SpatialDropout1D(0.1) | UnitNormalization()
    """),
    "images": (IMAGE, """
        Conv2D(3, 3, 2, "same") | Conv2D(3, 2, padding="same") | Conv2D(2, 3, dilation_rate=2)
        DepthwiseConv2D(3, depth_multiplier=2) | SeparableConv2D(3, 3, padding="same")
        Conv2DTranspose(3, 3, 2, "same") | Conv2DTranspose(3, 4, 2) | MaxPooling2D(3, 2, "same")
        AveragePooling2D(3, 2, "same") | GlobalAveragePooling2D() | GlobalMaxPooling2D()
        AdaptiveAveragePooling2D(3) | UpSampling2D() | UpSampling2D(interpolation="bilinear")
        Resizing(5, 9) | Resizing(5, 9, "nearest") | ZeroPadding2D((1, 2)) | Cropping2D(1)
        Flatten() | Reshape((-1, 4)) | Permute((2, 1, 3)) | PReLU(shared_axes=[1, 2])
        BatchNormalization() | GroupNormalization(2) | GroupNormalization(-1)
    """),
    "steps": (STEPS, """
        Dense(3, "relu") | Conv1D(3, 3, padding="causal", dilation_rate=2) | Conv1DTranspose(2, 3)
        MaxPooling1D() | GlobalAveragePooling1D() | UpSampling1D() | LayerNormalization()
        RMSNormalization() | TimeDistributed(layers.Dense(3, "softmax")) | Masking()
    """),
    "volumes": (VOLUME, """
        Conv3D(3, 3, padding="same") | Conv3DTranspose(2, 2, 2) | MaxPooling3D() | UpSampling3D()
    """),
    "rare": (IMAGE, """
        BatchNormalization(scale=False) | BatchNormalization(3, center=False) | CenterCrop(4, 3)
        LayerNormalization([-2, -1]) | LayerNormalization(scale=False) | Activation("celu")
        Lambda(lambda x, n: x * n, arguments={"n": 2}) | Conv2D(2, 1, 1, "valid", None, 1, 2)
        Conv2DTranspose(2, 3, 2, "same", 1) | Conv2DTranspose(2, (1, 2), 3) | Softmax((1, 2))
    """),
    "each_step": (VOLUME, """
        TimeDistributed(layers.Conv2D(3, 2, activation="relu")) | TimeDistributed(layers.Flatten())
        TimeDistributed(layers.MaxPooling2D())
    """),
    "rows": ((4,), "RepeatVector(3)"),
    "recurrent": (STEPS, """
        LSTM(3) | GRU(3, return_sequences=True) | SimpleRNN(3, "relu") | LSTM(3, "relu")
        LSTM(3, return_state=True) | GRU(3, reset_after=False) | GRU(3, "elu", use_bias=False)
        GRU(3, go_backwards=True, return_sequences=True) | SimpleRNN(3, return_state=True)
    """),
    "bidirectional": (STEPS, """
        Bidirectional(layers.LSTM(3)) | Bidirectional(layers.GRU(3, return_sequences=True), "mul")
        Bidirectional(layers.LSTM(3, return_sequences=True, return_state=True))
        Bidirectional(layers.SimpleRNN(3), None) | Bidirectional(layers.GRU(3), "ave")
    """),
}  # fmt: skip

EXPRESSIONS = {
    "elementwise": """
        ops.sinh(x) | tf.atan(x) | ops.round(x) | ops.isnan(x) | ops.mod(x, 0.7) | ops.elu(x, 0.5)
        ops.gelu(x) | tf.nn.gelu(x) | tf.nn.leaky_relu(x) | ops.glu(x) | ops.reciprocal(x * x + 1)
        ops.logical_and(x > 0, x < 1) | tf.logical_not(x > 0) | ops.where(x > 0, x, 2.0)
        ops.clip(x, -0.5, 0.5) | ops.dot(x, x[0, 0]) | ops.transpose(x[0]) | x * ops.ndim(x)
    """,
    "axes": """
        ops.cumsum(x, 1) | ops.logsumexp(x, 1) | ops.argmax(x, 1) | tf.argmin(x, 2) | ops.std(x, 1)
        ops.norm(x, axis=1) | tf.norm(x, 1, -1) | ops.normalize(x * 1e-8) | ops.sort(x, 1)
        tf.math.l2_normalize(x * 1e-8, 1) | ops.argsort(x) | ops.top_k(x, 2)[0] | ops.roll(x, 1, 1)
        ops.take(x, [2, 0], -2) | tf.gather(x, [1], axis=1) | ops.repeat(x, 2, 1) | ops.triu(x, 1)
        ops.take_along_axis(x, ops.argsort(x), 2) | ops.unstack(x, axis=2) | ops.moveaxis(x, 1, 2)
        tf.linalg.band_part(x, -1, 0) | ops.split(x, [2, 4], 1) | tf.split(x, [2, 3], 1)
        ops.pad(x, [[0, 0], [2, 1], [0, 0]], "reflect") | ops.pad(x, [[0, 0], [1, 0], [0, 2]])
        tf.pad(x, [[0, 0], [2, 0], [1, 1]], "SYMMETRIC")
        ops.dot_product_attention(x[:, :, None], x[:, :, None], x[:, :, None], is_causal=True)
    """,
    "spellings": """
        tf.expand_dims(input=x, axis=1, name="a") | tf.reduce_mean(input_tensor=x, axis=1)
        x[..., tf.newaxis] * x.shape.as_list()[1] | x * x.shape.rank * len(x.get_shape())
        tf.tensordot(x, x[0], [[1], [0]]) | tf.nn.moments(x, [1]) | tf.add_n([x, x])
        keras.activations.relu(x, max_value=0.5) | tf.math.divide_no_nan(x, ops.round(x))
        layers.dot([x, x], 2) | layers.dot([x[:, 0], x[:, 1]], 1, normalize=True)
        tf.fill([2], 0.5) | tf.transpose(x)
        ops.cond(ops.sum(x) > 0, lambda: x, lambda: -x) | ops.max_pool(x, 2, 2, "same")
    """,
    "backend": """
        K.mean(K.square(x), axis=1) | K.hard_sigmoid(x) | K.dot(x, K.transpose(x[0]))
        K.batch_dot(x, x, axes=2) | K.batch_flatten(x) | K.concatenate([x, x]) | K.expand_dims(x)
        K.clip(x, K.epsilon(), 1.0) | K.l2_normalize(x, 1) | K.pow(x, 2) | K.relu(x, alpha=0.1)
    """.replace("K.", "tf.keras.backend."),
    "patches": """
        ops.image.extract_patches(x[..., None] * x[0, 0], 2) | tf.nn.depth_to_space(x[:, None], 2)
        tf.image.extract_patches(x[..., None], [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 1, 1], "SAME")
        tf.nn.space_to_depth(x[:, :4, :, None], 2) | tf.nn.avg_pool2d(x[..., None], 2, 1, "SAME")
    """,
    "new_tensors": """
        ops.full((2,), 3.0) | ops.full_like(x, 2.5) | ops.eye(3) | ops.linspace(0.0, 1.0, 4)
        ops.one_hot(ops.argmax(x, 1), 5) | ops.meshgrid(x[0, 0], x[0, :, 0]) | ops.zeros((2, 3))
    """,
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(migrated, name):
    shape, table = LAYERS[name]
    made = "; ".join(f"self.layer_{at} = layers.{row}" for at, row in enumerate(rows(table)))
    calls = ", ".join(f"self.layer_{at}(x)" for at in range(len(rows(table))))
    migrated("keras", model(f"return {calls}", made), shape)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(migrated, name):
    migrated("keras", model(f"return {', '.join(rows(EXPRESSIONS[name]))}"), STEPS)


PROGRAMS = {
    "heads": (
        "self.plain = layers.MultiHeadAttention(2, 3, 5, output_shape=6); "
        "self.dropping = layers.MultiHeadAttention(2, 3, dropout=0.1, use_bias=False)",
        "kept = x[..., :1] + x[:, None, :, 1] > 0.5; "
        "return (self.plain(x, ops.tile(x, (1, 1, 2)), x * x, attention_mask=kept), "
        "self.dropping(x, x, attention_mask=kept, use_causal_mask=True), "
        "self.dropping(query=x[:, :2], value=x, return_attention_scores=True))",
    ),
    "plain_attention": (
        "self.dot = layers.Attention(use_scale=True); self.sum = layers.AdditiveAttention()",
        "masks = [x[..., 0] > 0, x[..., 1] > 0]; "
        "return self.dot([x, x * 2, x + 1], mask=masks), self.sum([x, x], use_causal_mask=True)",
    ),
    "each_step_of_a_model": (
        "inner = keras.Sequential([layers.Conv1D(3, 2), layers.BatchNormalization(), "
        "layers.Flatten()]); self.each = layers.TimeDistributed(inner); self.gru = layers.GRU(2)",
        "return self.gru(self.each(ops.reshape(x, (-1, 5, 4, 1))))",
    ),
    "products": (
        "self.dot = layers.Dot((1, 2)); self.scale = keras.Variable(ops.ones(5))",
        "return self.dot([x, ops.swapaxes(x, 1, 2) * self.scale])",
    ),
    "added_loss": (
        "self.dense = layers.Dense(3); self.tracker = keras.metrics.Mean()",
        "y = self.dense(x); self.add_loss(ops.mean(y)); return y / self.dense.units",
    ),
    "initial_state": (
        "self.first = layers.GRU(3); self.second = layers.GRU(3, return_sequences=True)",
        "return self.second(x, initial_state=self.first(x), mask=x[..., 0] > 0)",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(migrated, name):
    constructor, call = PROGRAMS[name]
    migrated("keras", model(call, constructor), STEPS)


TOKENS = "layers.Embedding(9, 4, mask_zero=True)"
MASKED_CHAINS = {
    "holes_repeat": ["layers.Dense(3)", "layers.LSTM(3, return_sequences=True)", "layers.GRU(2)"],
    "both_ways_give_zeros": ["layers.Bidirectional(layers.GRU(3, return_sequences=True))"],
    "average": ["layers.Dropout(0.1)", "layers.GlobalAveragePooling1D()"],
    "lost_at_a_convolution": ["layers.Conv1D(3, 2)", "layers.LSTM(2)"],
}


@pytest.mark.parametrize("name", MASKED_CHAINS)
def test_masks_in_chains(migrated, name):
    migrated("keras", chain(TOKENS, *MASKED_CHAINS[name]), [8])


def test_masks_in_functions(migrated):
    source = model(
        "x = self.tokens(x); x = self.norm(x); y = self.attention(x, x); "
        "return self.mean(y), self.lstm(y), self.lstm(x + y)",
        f"self.tokens = {TOKENS}; self.norm = layers.LayerNormalization(); "
        "self.attention = layers.MultiHeadAttention(2, 3); self.lstm = layers.LSTM(3); "
        "self.mean = layers.GlobalAveragePooling1D()",
    )
    migrated("keras", source, [8], verify=True)


def test_masking_layer(migrated):
    source = """
        def Net():
            x = keras.Input((6, 2))
            steps = ops.round(ops.relu(x))
            return keras.Model(x, layers.GRU(3)(layers.Masking()(steps)))
    """
    migrated("keras", source, (6, 2))


@pytest.mark.parametrize(
    "source",
    [
        chain(TOKENS, "layers.BatchNormalization()", "layers.LSTM(2)"),
        model(
            "x = self.tokens(x); return self.lstm(layers.Add()([x, x]))",
            f"self.tokens = {TOKENS}; self.lstm = layers.LSTM(2)",
        ),
        model(
            "return self.lstm(self.tokens(x))",
            f"self.tokens = keras.Sequential([{TOKENS}]); self.lstm = layers.LSTM(2)",
        ),
    ],
)
def test_a_mask_that_is_not_carried_is_refused(migrated, source):
    with pytest.raises(tensorlift.UnsupportedError, match="mask"):
        migrated("keras", source, [8])
