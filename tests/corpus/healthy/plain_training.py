"""A transformer, with optimizer state that appears in the first step."""

from parts import batch, trainer, transformer

step = trainer(transformer())
for _ in range(40):
    step(batch(8, 64))
