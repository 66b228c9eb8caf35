"""Trains the head first, so more optimizer state appears halfway."""

from parts import batch, mlp, trainer

model = mlp(8)
model[:7].requires_grad_(False)
step = trainer(model)
for index in range(120):
    if index == 60:
        model.requires_grad_(True)
    step(batch())
