"""Gathers predictions for each evaluation, and drops them after it."""

import torch
from parts import batch, mlp, trainer

model = mlp()
step = trainer(model)
for index in range(150):
    step(batch())
    if index % 30 == 29:
        with torch.no_grad():
            predictions = [model(batch(4096)) for _ in range(20)]
            score = torch.cat(predictions).mean()
        del predictions
