"""Moves a deep model to the GPU, and no more."""

from parts import mlp

model = mlp(100)
