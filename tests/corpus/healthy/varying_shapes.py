"""Random sequence lengths, with each step's tensors live into the next."""

import random

from parts import batch, trainer, transformer

step = trainer(transformer(2))
for _ in range(80):
    inputs = batch(random.randint(4, 32), random.randint(16, 512))
    output, loss = step(inputs)
