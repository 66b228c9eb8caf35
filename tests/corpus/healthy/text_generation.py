"""Each request has a key cache that grows with its tokens, and then goes."""

import random

import torch
from parts import batch, mlp

model = mlp(3).eval()
with torch.no_grad():
    for _ in range(12):
        keys, tokens = batch(random.randint(8, 512)), []
        for _ in range(random.randint(10, 60)):
            tokens.append(model(batch(1)))
            keys = torch.cat([keys, tokens[-1]])
