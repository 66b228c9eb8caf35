"""Gathers predictions once, as the last thing that it does."""

import torch
from parts import batch, mlp, trainer

model = mlp()
step = trainer(model)
for _ in range(150):
    step(batch())
with torch.no_grad():
    predictions = [model(batch()) for _ in range(30)]
