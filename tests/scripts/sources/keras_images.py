"""Tells bright images from dark ones, which lie in a folder per class."""

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

AUTOTUNE = tf.data.AUTOTUNE
SIZE = (8, 8)

training = keras.utils.image_dataset_from_directory(
    "images", image_size=SIZE, batch_size=8, validation_split=0.25, subset="training", seed=3
)
held_out = keras.utils.image_dataset_from_directory(
    "images", image_size=SIZE, batch_size=8, validation_split=0.25, subset="validation", seed=3
)
names = training.class_names
training = training.map(lambda x, y: (x / 127.5 - 1, y), num_parallel_calls=AUTOTUNE)
training = training.prefetch(AUTOTUNE)
held_out = held_out.map(lambda x, y: (x / 127.5 - 1, y))

model = keras.Sequential()
model.add(layers.Conv2D(4, 3, activation="tanh"))
model.add(layers.GlobalAveragePooling2D())
model.add(layers.Dense(len(names)))
schedule = keras.optimizers.schedules.CosineDecay(0.05, 40, alpha=0.1)
model.compile(
    keras.optimizers.SGD(schedule, momentum=0.8),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
)
model.fit(training, epochs=6, validation_data=held_out, class_weight={0: 1.5})
print(f"score: {model.evaluate(held_out, return_dict=True)['accuracy']:.4f}")
