"""A bounded queue that takes two thirds of the run to fill."""

import collections
import random

from parts import batch, mlp, trainer

step = trainer(mlp())
buffer = collections.deque(maxlen=120)
for _ in range(180):
    buffer.append(step(batch(random.randint(64, 2048)))[0].detach().clone())
