"""Recomputes activations in the backward pass, with mixed precision."""

import torch
from parts import batch, mlp
from torch.utils.checkpoint import checkpoint_sequential

model = mlp(8)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(40):
    with torch.autocast("cuda", torch.bfloat16):
        output = checkpoint_sequential(model, 4, batch().requires_grad_(), use_reentrant=False)
    output.float().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
