"""A short profile, in which one forward pass is a large part of the run."""

from parts import batch, mlp, trainer

step = trainer(mlp(24))
for _ in range(3):
    step(batch())
