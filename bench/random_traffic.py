"""A job whose events do not repeat: the worst case for compression and for the replay."""

import random

import torch

chance = random.Random(1)
streams = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
held: list[object] = [None] * 2000
for _ in range(3000):
    with torch.cuda.stream(chance.choice(streams)):
        for _ in range(100):
            size = int(2 ** chance.uniform(8, 24))
            held[chance.randrange(len(held))] = torch.empty(size, dtype=torch.uint8, device="cuda")
