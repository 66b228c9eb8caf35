"""A cached allocate + free in our allocator, beside PyTorch's. Both are called from C++, and take turns."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from common import build_library, spread
from harness import ROOT, SIMPYTHON, environment


def main() -> None:
    snapshots = os.environ.get("VRAMSCOPE_TEST_SNAPSHOTS")
    trace = [Path(snapshots, "transformer-training.pickle")] if snapshots else []
    if not trace:
        print("VRAMSCOPE_TEST_SNAPSHOTS is not set, so there is no real trace to replay")
    with tempfile.TemporaryDirectory() as folder:
        command = [
            SIMPYTHON,
            ROOT / "bench/allocator_job.py",
            build_library("allocator", Path(folder)),
            *trace,
        ]
        printed = subprocess.check_output(command, env=environment(), text=True)
    print(f"{'ns for a pair, simulated driver':44}{'PyTorch':>24}{'vramscope':>24}  times faster")
    for name, rounds in map(json.loads, printed.splitlines()):
        theirs, ours = zip(*rounds)
        ratio = statistics.median(their / our for their, our in rounds)
        print(f"{name:44}{spread(theirs):>24}{spread(ours):>24}  {ratio:.1f}")


if __name__ == "__main__":
    main()
