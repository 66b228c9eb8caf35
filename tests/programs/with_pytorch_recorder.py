"""with_pytorch_recorder.py OUT SCRIPT [ARG...]: runs a script with PyTorch's own recorder on.

It saves PyTorch's snapshot and counters, and keeps the script's tensors alive until the process ends.
"""

import pickle
import runpy
import sys

import torch

out = sys.argv[1]
sys.argv = sys.argv[2:]
torch.cuda.init()
torch.cuda.memory._record_memory_history(stacks="python")
kept = runpy.run_path(sys.argv[0], run_name="__main__")
snapshot = torch.cuda.memory._snapshot()
snapshot["stats"] = [torch.cuda.memory_stats(gpu) for gpu in range(torch.cuda.device_count())]
with open(out, "wb") as file:
    pickle.dump(snapshot, file)
