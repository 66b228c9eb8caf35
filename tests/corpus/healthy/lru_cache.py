"""A bounded cache with keys that never repeat."""

import functools
import random

import torch
from parts import batch, mlp


@functools.lru_cache(maxsize=64)
def table(key):
    return batch(random.randint(16, 256))


model = mlp().eval()
with torch.no_grad():
    for request in range(200):
        model(table(request))
