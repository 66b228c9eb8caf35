"""allocator_traffic.py SETTINGS...: random traffic under each of the settings, for several seeds.

Beyond allocator_ops.py it has graphs, memory pools and a memory fraction, and after each call it prints
every one of memory_stats(). Each run is a forked process, so that PyTorch is imported once.
"""

import contextlib
import ctypes
import multiprocessing
import os
import random
import sys

import torch

SEEDS = range(int(os.environ.get("TRAFFIC_SEEDS", "4")))
OPERATIONS = {
    "alloc": 50,
    "free": 45,
    "share": 4,
    "busy": 2,
    "empty": 0.5,
    "reset": 0.5,
    "graph": 0.7,
    "pool": 0.7,
    "drop": 1,
}


class Traffic:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.streams = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
        self.live, self.owners = [], []

    def allocate(self, power):
        with contextlib.suppress(torch.OutOfMemoryError):
            self.live.append(
                torch.empty(int(2 ** self.rng.uniform(0, power)), dtype=torch.uint8, device="cuda")
            )

    def alloc(self):
        with torch.cuda.stream(self.rng.choices(self.streams, [8, 1, 1])[0]):
            self.allocate(29)

    def free(self):
        if self.live:
            self.live.pop(self.rng.randrange(len(self.live)))

    def share(self):
        if self.live:
            self.rng.choice(self.live).record_stream(self.rng.choice(self.streams))

    def busy(self):
        ctypes.CDLL("libcuda.so.1").simcuda_set_busy(self.rng.random() < 0.5)

    def empty(self):
        torch.cuda.empty_cache()

    def reset(self):
        self.rng.choice([torch.cuda.reset_peak_memory_stats, torch.cuda.reset_accumulated_memory_stats])()

    def has_room(self):
        """We free nothing while a pool is in use, and so match PyTorch only far from the limits."""
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved() < torch.cuda.mem_get_info()[1] // 4

    def in_private(self, scope, owner):
        with scope:
            for _ in range(8):
                self.allocate(25)
                if self.rng.random() < 0.5:
                    self.live.pop(-self.rng.randint(1, min(3, len(self.live))))
        self.owners.append(owner)

    def graph(self):
        if self.has_room():
            graph = torch.cuda.CUDAGraph()
            self.in_private(torch.cuda.graph(graph), graph)

    def pool(self):
        if self.has_room() and "expandable_segments:True" not in os.environ["TRAFFIC"]:
            pool = torch.cuda.MemPool(use_on_oom=self.rng.random() < 0.5, no_split=self.rng.random() < 0.3)
            self.in_private(torch.cuda.use_mem_pool(pool), pool)

    def drop(self):
        if self.owners:
            self.owners.pop(self.rng.randrange(len(self.owners)))
        del self.live[: len(self.live) // 4 if self.rng.random() < 0.3 else 0]


def run(settings, seed):
    os.environ["TRAFFIC"] = settings
    torch._C._accelerator_setAllocatorSettings(settings)
    traffic = Traffic(seed)
    if seed % 2:
        torch.cuda.set_per_process_memory_fraction(0.8)
    for index in range(1500):
        (operation,) = traffic.rng.choices(list(OPERATIONS), list(OPERATIONS.values()))
        getattr(traffic, operation)()
        # Frees that complete together merge in an order of the allocator's own, which these peaks show.
        stats = {
            key: value
            for key, value in torch.cuda.memory_stats().items()
            if not (key.startswith("inactive") and key.endswith("peak"))
        }
        print(settings, seed, index, operation, *(stats if index == 0 else stats.values()))
    sys.stdout.flush()


for text in sys.argv[1:]:
    for number in SEEDS:
        child = multiprocessing.get_context("fork").Process(target=run, args=(text, number))
        child.start()
        child.join()
        assert child.exitcode == 0
