"""Sequences grow for the first half of the run."""

from parts import batch, mlp, trainer

step = trainer(mlp())
for index in range(160):
    output, loss = step(batch(64 * min(index + 1, 80)))
