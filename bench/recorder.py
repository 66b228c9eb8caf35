"""What recording adds to one allocate + free, beside PyTorch's own recorder.

Each way of recording is a process of its own, since a tracker cannot be detached. They take turns.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
from pathlib import Path

from common import build_library
from harness import PROGRAMS, SIMPYTHON, Job, Server

ROUNDS = 15
PAIRS = 200_000
DEPTH = 32

SET_UP = """
import ctypes, inspect, torch
torch.empty(1, device="cuda")
# The GIL is released, as it is in PyTorch's operators.
time_pairs = ctypes.CDLL({library!r}).time_pairs
time_pairs.restype = ctypes.c_double
def descend(levels):
    return descend(levels - 1) if levels else time_pairs({pairs})
def measure():
    return descend({depth} - len(inspect.stack(0)) - 1)
"""


def start_jobs(server: Server, library: Path) -> dict[str, Job]:
    jobs = {
        name: Job([SIMPYTHON, PROGRAMS / "puppet.py"], {}, True)
        for name in ("no recorder", "PyTorch python", "PyTorch all")
    }
    server.jobs.extend(jobs.values())
    jobs["vramscope idle"] = server.launch_torch("idle", "--enabled", "none")
    for stacks in ("python", "all"):
        jobs[f"vramscope {stacks}"] = server.launch_torch(stacks, "--stacks", stacks)
    for name, job in jobs.items():
        job.do(SET_UP.format(library=str(library), pairs=PAIRS, depth=DEPTH))
        if name.startswith("PyTorch"):
            job.do(
                f"torch.cuda.memory._record_memory_history(stacks={name.split()[1]!r}, max_entries=100000)"
            )
    return jobs


def measure(name: str, job: Job) -> float:
    nanoseconds = float(job.do("measure()"))
    # The uploader's last work must not fall into another's turn.
    if name.startswith("vramscope"):
        job.do("vramscope.flush(120)")
    return nanoseconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder))
        try:
            jobs = start_jobs(server, build_library("pairs", Path(folder)))
            rounds = [{name: measure(name, job) for name, job in jobs.items()} for _ in range(1 + ROUNDS)][1:]
            stats = server.json("stats")
        finally:
            server.close()
    print(f"allocate + free, {DEPTH} Python frames deep, simulated driver; {ROUNDS} rounds of {PAIRS} pairs")
    print(f"{'':18}{'median ns':>10}{'min':>7}{'max':>7}{'added':>7}")
    added = {}
    for name in jobs:
        times = [each[name] for each in rounds]
        added[name] = statistics.median(each[name] - each["no recorder"] for each in rounds)
        print(
            f"{name:18}{statistics.median(times):10.0f}{min(times):7.0f}{max(times):7.0f}{added[name]:7.0f}"
        )
    for stacks in ("python", "all"):
        share = added[f"vramscope {stacks}"] / added[f"PyTorch {stacks}"]
        print(f"stacks={stacks}: vramscope adds {share:.3f} of what PyTorch adds")
    dropped = sum(row["dropped_events"] for row in stats)
    print(f"events recorded: {sum(row['events'] for row in stats)}, dropped: {dropped}")
    if dropped:
        sys.exit("events were dropped, so this run does not count")


if __name__ == "__main__":
    main()
