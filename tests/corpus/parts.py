"""What the corpus's programs share: small models, and an ordinary training step."""

import torch
from torch import nn

WIDTH = 256


def mlp(layers=4):
    blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU()) for _ in range(layers)]
    return nn.Sequential(*blocks).cuda()


def transformer(layers=3):
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 512, batch_first=True)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False).cuda()


def batch(*shape):
    return torch.randn(*(shape or (512,)), WIDTH, device="cuda")


def trainer(model):
    """Returns a function that trains on one batch, and returns the output and the loss."""
    optimizer = torch.optim.AdamW(model.parameters())

    def step(inputs):
        output = model(inputs)
        loss = output.square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return output, loss

    return step
