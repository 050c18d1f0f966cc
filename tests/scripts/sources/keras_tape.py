"""A hand-written loop with a tape, a loss of its own and Keras's metrics."""

import keras
import numpy as np
import tensorflow as tf


class Tagger(keras.Model):
    def __init__(self):
        super().__init__()
        self.embedding = keras.layers.Embedding(12, 6)
        self.lstm = keras.layers.LSTM(8)
        self.drop = keras.layers.Dropout(0.1)
        self.head = keras.layers.Dense(1, activation="sigmoid")

    def call(self, ids, training=False):
        return self.head(self.drop(self.lstm(self.embedding(ids)), training=training))


def loss_with_margin(labels, chances):
    return entropy(labels, chances) + 0.01 * tf.reduce_mean(tf.square(chances - 0.5))


ids = np.random.default_rng(0).integers(0, 12, (192, 5))
labels = (ids[:, -1:] > 5).astype("float32")
rows = tf.data.Dataset.from_tensor_slices((ids, labels))
rows = rows.shuffle(200)
batches = rows.batch(16, drop_remainder=True)

model = Tagger()
entropy = keras.losses.BinaryCrossentropy()
optimizer = keras.optimizers.AdamW(0.03)
mean_loss, precision = keras.metrics.Mean(), keras.metrics.Precision()


@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        chances = model(x, training=True)
        loss = loss_with_margin(y, chances)
    gradients = tape.gradient(loss, model.trainable_variables)
    gradients = [tf.clip_by_value(g, -0.5, 0.5) for g in gradients]
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    mean_loss(loss)
    precision.update_state(y, chances)


for epoch in range(4):
    mean_loss.reset_state()
    precision.reset_state()
    for x, y in batches:
        train_step(x, y)
    print(f"epoch {epoch}: {mean_loss.result():.3f}, precision {precision.result().numpy():.2f}")
right = tf.cast(model(ids) > 0.5, tf.float32) == labels
print(f"score: {float(tf.reduce_mean(tf.cast(right, tf.float32))):.4f}")
