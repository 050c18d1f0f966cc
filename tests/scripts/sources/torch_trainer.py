"""A language model that a class trains, with a rate that it sets itself."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F


@dataclass
class Config:
    vocab: int = 20
    width: int = 16
    block: int = 8


class LM(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        self.tok = nn.Embedding(config.vocab, config.width)
        self.layer = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, config.vocab)

    def forward(self, idx):
        return self.head(self.layer(self.tok(idx)))


cfg = Config()
data = torch.arange(2000) % cfg.vocab


def get_batch():
    ix = torch.randint(len(data) - cfg.block, (8,))
    x = torch.stack([data[i : i + cfg.block] for i in ix])
    y = torch.stack([data[i + 1 : i + cfg.block + 1] for i in ix])
    return x, y


class Trainer:
    def __init__(self, model, lr):
        self.model = model
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=lr)
        self.losses = []

    def run(self, steps):
        self.model.train()
        for it in range(steps):
            for g in self.optimizer.param_groups:
                g["lr"] = 1e-2 * min(1, (it + 1) / 5)
            xb, yb = get_batch()
            logits = self.model(xb)
            loss = F.cross_entropy(logits.view(-1, logits.size(-1)), yb.view(-1))
            self.optimizer.zero_grad(set_to_none=True)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            self.optimizer.step()
            self.losses.append(loss.item())


model = LM(cfg)
trainer = Trainer(model, 1e-2)
trainer.run(60)
model.eval()
with torch.inference_mode():
    idx = torch.zeros((1, 1), dtype=torch.long)
    for _ in range(5):
        probs = F.softmax(model(idx)[:, -1], dim=-1)
        idx = torch.cat([idx, probs.argmax(-1, keepdim=True)], dim=1)
print("score:", float(idx[0].tolist() == list(range(6))))
