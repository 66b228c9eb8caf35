"""A recurrent net that detaches its state after each window."""

import torch
from parts import WIDTH, batch
from torch import nn

cell = nn.Linear(WIDTH, WIDTH).cuda()
optimizer = torch.optim.SGD(cell.parameters(), 0.1)
state = batch()
for _ in range(10):
    state = state.detach()
    for _ in range(50):
        state = torch.tanh(cell(state) + batch())
    state.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
