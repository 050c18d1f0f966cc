import keras
from keras import layers


def convolution(x, channels, size, stride=1):
    if stride > 1 and size > 1:
        x = layers.ZeroPadding2D(size // 2)(x)
    padding = "same" if stride == 1 else "valid"
    x = layers.Conv2D(channels, size, stride, padding, use_bias=False)(x)
    return layers.BatchNormalization()(x)


def bottleneck(x, width, stride):
    shortcut = x if x.shape[-1] == 4 * width else convolution(x, 4 * width, 1, stride)
    x = layers.ReLU()(convolution(x, width, 1))
    x = layers.ReLU()(convolution(x, width, 3, stride))
    return layers.ReLU()(layers.Add()([convolution(x, 4 * width, 1), shortcut]))


def resnet50(classes=1000):
    images = keras.Input((224, 224, 3))
    x = layers.ReLU()(convolution(images, 64, 7, 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for width, repeats in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for turn in range(repeats):
            x = bottleneck(x, width, 2 if turn == 0 and width > 64 else 1)
    return keras.Model(images, layers.Dense(classes)(layers.GlobalAveragePooling2D()(x)))
