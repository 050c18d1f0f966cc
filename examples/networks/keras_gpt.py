import keras
from keras import layers, ops


class Block(layers.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.first_norm, self.second_norm = layers.LayerNormalization(), layers.LayerNormalization()
        self.attention = layers.MultiHeadAttention(heads, width // heads)
        self.up, self.down = layers.Dense(4 * width, activation="gelu"), layers.Dense(width)

    def call(self, x):
        normed = self.first_norm(x)
        x = x + self.attention(normed, normed, use_causal_mask=True)
        return x + self.down(self.up(self.second_norm(x)))


class GPT(keras.Model):
    def __init__(self, vocabulary=5000, width=256, depth=4, heads=4, context=128):
        super().__init__()
        self.tokens = layers.Embedding(vocabulary, width)
        self.positions = layers.Embedding(context, width)
        self.blocks = [Block(width, heads) for _ in range(depth)]
        self.norm, self.head = layers.LayerNormalization(), layers.Dense(vocabulary, use_bias=False)

    def call(self, ids):
        x = self.tokens(ids) + self.positions(ops.arange(ops.shape(ids)[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))
