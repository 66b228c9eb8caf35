"""A mask for each of a few dozen lengths, made on first sight."""

import functools
import random

import torch
from parts import batch, mlp, trainer


@functools.cache
def mask(length):
    return torch.ones(length, 1, device="cuda")


step = trainer(mlp())
for _ in range(200):
    length = 32 * random.randint(1, 40)
    step(batch(length) * mask(length))
