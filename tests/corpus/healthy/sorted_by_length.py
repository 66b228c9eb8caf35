"""Each epoch goes from the shortest batch to the longest."""

from parts import batch, mlp, trainer

step = trainer(mlp())
for _ in range(3):
    for length in range(1, 50):
        output, loss = step(batch(64 * length))
