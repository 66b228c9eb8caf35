"""Gathers outputs through each epoch, and reduces them at its end."""

import torch
from parts import batch, mlp, trainer

step = trainer(mlp())
for _ in range(4):
    outputs = []
    for _ in range(40):
        outputs.append(step(batch())[0].detach())
    score = torch.stack(outputs).mean()
