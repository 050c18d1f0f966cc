"""Tells bright images from dark ones, which lie in a folder per class."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

prepare = transforms.Compose(
    [
        transforms.Resize(10),
        transforms.CenterCrop(8),
        transforms.ToTensor(),
        transforms.Normalize([0.5, 0.5, 0.5], [0.25, 0.25, 0.25]),
    ]
)
images = datasets.ImageFolder("images", transform=prepare)
loader = DataLoader(images, batch_size=8, shuffle=True)


class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.head = nn.Linear(4 * 3 * 3, classes)

    def forward(self, x):
        return F.log_softmax(self.head(F.avg_pool2d(self.conv(x).tanh(), 2).flatten(1)), dim=1)


model = Net(len(images.classes))
optimizer = torch.optim.Adam(
    [{"params": model.conv.parameters(), "lr": 2e-3}, {"params": model.head.parameters()}], lr=1e-2
)
for _ in range(4):
    correct = 0
    for x, y in loader:
        optimizer.zero_grad()
        output = model(x)
        F.nll_loss(output, y).backward()
        optimizer.step()
        _, guesses = torch.max(output.data, 1)
        correct += guesses.eq(y.view_as(guesses)).sum().item()
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pt")
stored = torch.load("last.pt")
model.load_state_dict(stored["model"])
optimizer.load_state_dict(stored["optimizer"])
print(f"score: {correct / len(images):.4f}")
