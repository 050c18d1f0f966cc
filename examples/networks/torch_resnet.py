from torch import nn


def convolution(narrow, wide, size, stride=1):
    return [nn.Conv2d(narrow, wide, size, stride, size // 2, bias=False), nn.BatchNorm2d(wide)]


class Bottleneck(nn.Module):
    def __init__(self, channels, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *convolution(channels, width, 1),
            nn.ReLU(),
            *convolution(width, width, 3, stride),
            nn.ReLU(),
            *convolution(width, 4 * width, 1),
        )
        self.shortcut = nn.Identity()
        if channels != 4 * width:
            self.shortcut = nn.Sequential(*convolution(channels, 4 * width, 1, stride))

    def forward(self, x):
        return (self.body(x) + self.shortcut(x)).relu()


def resnet50(classes=1000):
    stages, channels = [*convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, repeats in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for turn in range(repeats):
            stages.append(Bottleneck(channels, width, 2 if turn == 0 and width > 64 else 1))
            channels = 4 * width
    return nn.Sequential(
        *stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)
    )
