"""What the benchmarks share."""

from __future__ import annotations

import json
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness import BUILD, ROOT, SIMPYTHON, environment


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
