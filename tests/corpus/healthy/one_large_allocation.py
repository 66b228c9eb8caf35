"""Builds an index, once, late in the run."""

import torch
from parts import batch, mlp, trainer

step = trainer(mlp())
for index in range(150):
    step(batch())
    if index == 120:
        shards = [torch.empty(1 << 28, device="cuda") for _ in range(16)]
