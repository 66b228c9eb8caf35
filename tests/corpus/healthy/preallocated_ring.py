"""A ring of placeholders, whose slots are replaced one by one from another line."""

from parts import batch, mlp, trainer

step = trainer(mlp())
ring = [batch() for _ in range(400)]
for index in range(150):
    ring[index] = step(batch())[0].detach().clone()
