"""allocator_job.py LIBRARY [SNAPSHOT]: times both allocators in one process. allocator.py runs it."""

from __future__ import annotations

import ctypes
import json
import pickle
import random
import sys
from pathlib import Path

import torch

ROUNDS = 15
PAIRS = 200_000
LIVE_BLOCKS = 100_000

Requests = list[tuple[int, int]]

torch.cuda.init()
time_requests = ctypes.CDLL(sys.argv[1]).time_requests
time_requests.restype = ctypes.c_double


class Player:
    """One allocator, with the slots that hold its blocks."""

    def __init__(self, ours: bool) -> None:
        self.ours = ours
        self.slots = (ctypes.c_void_p * (2 * LIVE_BLOCKS))()

    def play(self, requests: ctypes.Array[ctypes.c_uint64], repeats: int = 1, threads: int = 1) -> float:
        count, slot_count = ctypes.c_size_t(len(requests) // 2), ctypes.c_size_t(LIVE_BLOCKS)
        return float(time_requests(self.ours, requests, count, repeats, self.slots, slot_count, threads))


def pack(requests: Requests) -> ctypes.Array[ctypes.c_uint64]:
    return (ctypes.c_uint64 * (2 * len(requests)))(*(word for request in requests for word in request))


def trace_of(path: Path) -> Requests:
    """Its allocations and their frees, and then a free for each block that is left."""
    requests: Requests = []
    slots: dict[int, int] = {}
    live: set[int] = set()
    for event in pickle.loads(path.read_bytes())["device_traces"][0]:
        slot = slots.setdefault(event.get("addr", 0), len(slots))
        if event["action"] == "alloc":
            live.add(slot)
            requests.append((slot, event["size"]))
        elif event["action"] == "free_completed" and slot in live:
            live.remove(slot)
            requests.append((slot, 0))
    return requests + [(slot, 0) for slot in sorted(live)]


def compare(name: str, requests: Requests, before: Requests, threads: int = 1) -> None:
    players = [Player(ours=False), Player(ours=True)]
    packed, pairs = pack(requests), len(requests) // 2
    repeats = max(1, PAIRS // pairs)
    for player in players:
        player.play(pack(before))
    rounds = [
        [player.play(packed, repeats, threads) / (pairs * repeats * threads) for player in players]
        for _ in range(1 + ROUNDS)
    ]
    for player in players:
        player.play(pack([(slot, 0) for slot, _ in before]))
    torch.cuda.empty_cache()
    ctypes.CDLL("libvramscope.so.0").vs_empty_cache()
    print(json.dumps([name, rounds[1:]]), flush=True)


def any_size() -> int:
    return int(2 ** random.uniform(9, 17))


random.seed(1)
hot = [(0, 4096), (0, 0)]
compare("one hot size", hot, [])
if len(sys.argv) > 2:
    compare(f"a replay of {Path(sys.argv[2]).name}", trace_of(Path(sys.argv[2])), [])
compare("one hot size, two threads", hot, [], threads=2)
churn = [(slot, size) for slot in random.choices(range(LIVE_BLOCKS), k=PAIRS) for size in (0, any_size())]
compare(
    f"random sizes among {LIVE_BLOCKS:,} live blocks",
    churn,
    [(slot, any_size()) for slot in range(LIVE_BLOCKS)],
)
