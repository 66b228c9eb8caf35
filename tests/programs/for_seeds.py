"""for_seeds.py COUNT SCRIPT: runs the script for each seed, in forks that share one import of PyTorch."""

import multiprocessing
import runpy
import sys

import torch  # noqa: F401


def run(seed):
    sys.argv = [sys.argv[2], str(seed), "3000"]
    runpy.run_path(sys.argv[0])


for number in range(int(sys.argv[1])):
    child = multiprocessing.get_context("fork").Process(target=run, args=(number,))
    child.start()
    child.join()
    assert child.exitcode == 0
