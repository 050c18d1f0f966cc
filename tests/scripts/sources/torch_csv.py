"""Predicts a price from the columns of a CSV file."""

import argparse
import copy

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, random_split


class Houses(Dataset):
    def __init__(self, path):
        table = pd.read_csv(path)
        features = table.drop(columns="price")
        # Each column gets a mean of 0 and a spread of 1.
        features = (features - features.mean()) / features.std()
        self.features = torch.tensor(features.values, dtype=torch.float32)
        self.prices = torch.tensor(table["price"].values, dtype=torch.float32).unsqueeze(1)

    def __len__(self):
        return len(self.prices)

    def __getitem__(self, row):
        return self.features[row], self.prices[row]


def train(model, loader, optimizer, criterion, device):
    model.train()
    total = 0.0
    for features, prices in loader:
        features, prices = features.to(device), prices.to(device)
        loss = criterion(model(features), prices)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * features.size(0)
    return total / len(loader.dataset)


@torch.no_grad()
def mean_error(model, loader):
    model.eval()
    errors = [(model(features) - prices).abs() for features, prices in loader]
    return torch.cat(errors).mean().item()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", default="houses.csv")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--lr", type=float, default=0.02)
    args = parser.parse_args()
    torch.manual_seed(1)
    np.random.seed(1)
    torch.backends.cudnn.deterministic = True
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    print(f"running on {device}")

    training, held_out = random_split(Houses(args.data), [0.8, 0.2])
    train_loader = DataLoader(training, batch_size=16, shuffle=True, num_workers=2)
    test_loader = DataLoader(held_out, batch_size=64)

    model = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1)).to(device)
    print(sum(p.numel() for p in model.parameters() if p.requires_grad), "parameters")
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9, weight_decay=1e-3)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    best, best_state = float("inf"), None
    for epoch in range(args.epochs):
        loss = train(model, train_loader, optimizer, nn.MSELoss(), device)
        error = mean_error(model, test_loader)
        plateau.step(error)
        if error < best:
            best, best_state = error, copy.deepcopy(model.state_dict())
        print(f"{epoch}: loss {loss:.3f}, rate {optimizer.param_groups[0]['lr']:.4f}")
    model.load_state_dict(best_state)
    torch.save(model.state_dict(), "houses.pt")
    model.load_state_dict(torch.load("houses.pt"))
    print(f"score: {mean_error(model, test_loader):.4f}")


if __name__ == "__main__":
    main()
