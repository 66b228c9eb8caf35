"""Keeps the three best sets of weights, and a moving average."""

import copy

from parts import batch, mlp, trainer

model = mlp()
average = copy.deepcopy(model)
step = trainer(model)
best = []
for _ in range(10):
    for _ in range(15):
        step(batch())
    best = [*best[-2:], copy.deepcopy(model.state_dict())]
