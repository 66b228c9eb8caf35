"""Sessions come and go at random, each with its own state."""

import random

import torch
from parts import batch, mlp

model = mlp(2).eval()
sessions = []
with torch.no_grad():
    for _ in range(600):
        sessions = [state for state in sessions if random.random() > 0.05]
        sessions.append(model(batch(random.randint(16, 2048))))
