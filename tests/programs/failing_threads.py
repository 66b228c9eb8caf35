"""Four threads run out of memory 50 times each, on two GPUs."""

import contextlib
import threading

import torch


def fail(gpu):
    for _ in range(50):
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(1 << 40, dtype=torch.uint8, device=f"cuda:{gpu}")


threads = [threading.Thread(target=fail, args=(index % 2,)) for index in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
