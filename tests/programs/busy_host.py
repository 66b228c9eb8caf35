"""A job that imports grpcio, forks DataLoader workers, waits for its children and fails on purpose."""

import os
import sys

import grpc
import torch
from torch.utils.data import DataLoader

channel = grpc.insecure_channel("unix:/nonexistent")
weights = torch.empty(1000, device="cuda")
for _ in range(2):
    for batch in DataLoader(range(12), batch_size=4, num_workers=2, multiprocessing_context="fork"):
        print(batch.tolist(), batch.cuda().shape, torch.cuda.memory_allocated())
try:
    print(os.waitpid(-1, os.WNOHANG))
except ChildProcessError:
    print("no children")
print("to stderr", file=sys.stderr)
sys.exit(7)
