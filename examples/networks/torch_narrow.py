"""AlexNet and VGG16 for 32 by 32 images, narrow enough to train on a CPU."""

from torch import nn


def alexnet(classes=10):
    stages = [nn.Conv2d(3, 16, 5, stride=2, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    stages += [nn.Conv2d(16, 48, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    for narrow, wide in [(48, 96), (96, 64), (64, 64)]:
        stages += [nn.Conv2d(narrow, wide, 3, padding=1), nn.ReLU()]
    stages += [nn.MaxPool2d(2), nn.Flatten()]
    for _ in range(2):
        stages += [nn.Dropout(0.5), nn.Linear(256, 256), nn.ReLU()]
    return nn.Sequential(*stages, nn.Linear(256, classes))


def vgg16(classes=10):
    stages, previous = [], 3
    for channels, repeats in [(8, 2), (16, 2), (32, 3), (64, 3), (64, 3)]:
        for _ in range(repeats):
            stages += [nn.Conv2d(previous, channels, 3, padding=1, bias=False)]
            stages += [nn.BatchNorm2d(channels), nn.ReLU()]
            previous = channels
        stages.append(nn.MaxPool2d(2))
    stages += [nn.Flatten(), nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.5)]
    stages += [nn.Linear(256, 256), nn.ReLU(), nn.Dropout(0.5)]
    return nn.Sequential(*stages, nn.Linear(256, classes))
