"""Predicts a price from the columns of a CSV file."""

import keras
import numpy as np
import pandas as pd
from keras import layers


def build_model(width, rate):
    inputs = keras.Input((3,))
    hidden = layers.Dense(width, activation="tanh", kernel_regularizer="l2")(inputs)
    model = keras.Model(inputs, layers.Dense(1)(hidden))
    optimizer = keras.optimizers.RMSprop(rate, global_clipnorm=2.0)
    model.compile(optimizer=optimizer, loss="mse", metrics=["mae"])
    return model


keras.utils.set_random_seed(1)
table = pd.read_csv("houses.csv")
prices = table.pop("price")
# Each column gets a mean of 0 and a spread of 1.
features = (table - table.mean()) / table.std()

model = build_model(16, rate=0.02)
model.summary()
callbacks = [
    keras.callbacks.ModelCheckpoint("best.weights.h5", save_best_only=True, save_weights_only=True),
    keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1),
    keras.callbacks.EarlyStopping(monitor="val_mae", patience=6, mode="min"),
]
history = model.fit(
    features, prices, batch_size=16, epochs=15, validation_split=0.2, callbacks=callbacks, verbose=0
)
print("best", min(history.history["val_loss"]))
model.load_weights("best.weights.h5")
guesses = model.predict(features).flatten()
print(f"score: {np.abs(guesses - prices).mean():.4f}")
