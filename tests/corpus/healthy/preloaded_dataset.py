"""Normalizes a dataset on the GPU before it trains."""

from parts import batch, mlp, trainer

dataset = [(batch() - 0.5) / 2 for _ in range(1500)]
step = trainer(mlp())
for index in range(40):
    step(dataset[index])
