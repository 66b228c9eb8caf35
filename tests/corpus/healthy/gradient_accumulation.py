"""Keeps the losses of sixteen micro-batches for each step."""

import torch
from parts import batch, mlp

model = mlp()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(12):
    outputs = []
    for _ in range(16):
        outputs.append(model(batch(2048)))
        outputs[-1].sum().backward()
    optimizer.step()
    optimizer.zero_grad()
