"""AlexNet and VGG16 for 32 by 32 images, narrow enough to train on a CPU."""

import keras
from keras import layers


def alexnet(classes=10):
    stages = [layers.Conv2D(16, 5, 2, padding="same", activation="relu"), layers.MaxPooling2D()]
    stages += [layers.Conv2D(48, 5, padding="same", activation="relu"), layers.MaxPooling2D()]
    stages += [layers.Conv2D(n, 3, padding="same", activation="relu") for n in (96, 64, 64)]
    stages += [layers.MaxPooling2D(), layers.Flatten()]
    for _ in range(2):
        stages += [layers.Dropout(0.5), layers.Dense(256, activation="relu")]
    return keras.Sequential([*stages, layers.Dense(classes)])


def vgg16(classes=10):
    x = images = keras.Input((32, 32, 3))
    for channels, repeats in [(8, 2), (16, 2), (32, 3), (64, 3), (64, 3)]:
        for _ in range(repeats):
            x = layers.Conv2D(channels, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
        x = layers.MaxPooling2D()(x)
    x = layers.Flatten()(x)
    for _ in range(2):
        x = layers.Dropout(0.5)(layers.Dense(256, activation="relu")(x))
    return keras.Model(images, layers.Dense(classes)(x))
