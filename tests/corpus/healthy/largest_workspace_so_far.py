"""A scratch buffer that is replaced whenever a larger one is needed."""

import random

import torch
from parts import batch, mlp, trainer

step = trainer(mlp())
workspace = torch.empty(0, device="cuda")
for _ in range(200):
    length = int(random.lognormvariate(6, 0.7)) + 1
    if len(workspace) < length:
        workspace = batch(length)
    step(batch(length))
