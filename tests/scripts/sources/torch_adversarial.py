"""Two models and two optimizers that take turns."""

import torch
from torch import nn

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
critic = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 1))
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=0.01, betas=(0.5, 0.999))
critic_optimizer = torch.optim.RMSprop(critic.parameters(), lr=0.01)
entropy = nn.BCEWithLogitsLoss()

for step in range(30):
    real, noise = torch.randn(16, 2) + 2, torch.randn(16, 2)
    with torch.no_grad():
        fake = generator(noise)
    critic_loss = entropy(critic(real), torch.ones(16, 1)) + entropy(
        critic(fake), torch.zeros(16, 1)
    )
    critic_optimizer.zero_grad()
    critic_loss.backward()
    critic_optimizer.step()

    generator_loss = entropy(critic(generator(noise)), torch.ones(16, 1))
    generator_optimizer.zero_grad()
    generator_loss.backward()
    generator_optimizer.step()
    if step % 10 == 0:
        print(f"{critic_loss.item():.3f} {generator_loss.item():.3f}")
print(f"score: {float(generator(noise).mean() > 0):.4f}")
