"""Loads a deep model, and runs it forward and backward once."""

from parts import batch, mlp

mlp(40)(batch()).sum().backward()
