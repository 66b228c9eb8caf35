"""What the benchmarks share."""

from __future__ import annotations

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import BUILD, ROOT, SIMPYTHON, Server, environment, vramscope


def build_library(name: str, folder: Path) -> Path:
    """Compiles bench/NAME.cpp against PyTorch and our library."""
    ask = "import json, vramscope._adapter as a\n"
    ask += "print(json.dumps(a.torch_compile_flags() + a.torch_libraries()))"
    env = environment(PYTHONPATH=BUILD / "lib/vramscope/python")
    flags = json.loads(subprocess.check_output([SIMPYTHON, "-c", ask], env=env))
    flags += [f"-I{BUILD}/include", f"-L{BUILD}/lib", "-lvramscope", f"-Wl,-rpath,{BUILD}/lib"]
    library = folder / f"{name}.so"
    subprocess.run(
        ["c++", "-O2", "-shared", "-fPIC", ROOT / f"bench/{name}.cpp", *flags, "-o", library], check=True
    )
    return library


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, the lowest and the highest."""
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def cpu_seconds(pid: int) -> float:
    """Of all its threads, in the kernel too."""
    return time.clock_gettime(~pid << 3 | 2)


def memory_mb(pid: int, kind: str = "VmRSS") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(kind)) * 1024 / 1e6


def require_no_drops(server: Server) -> None:
    if any(row["dropped_events"] for row in server.json("stats")):
        sys.exit("events were dropped, so this run does not count")


@contextlib.contextmanager
def aggregator(*flags: str, store: object = None) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(
        Server(Path(folder), *flags, store=store)
    ) as server:
        yield server


def record_to_spool(folder: Path, *script: str | Path) -> Path:
    """Runs a PyTorch job with no aggregator, and returns the folder of its batches."""
    vramscope("run", "--server", "127.0.0.1:1", "--spool", folder, "--", SIMPYTHON, *script)
    return next(folder.iterdir())
