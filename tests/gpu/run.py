"""run.py BUILD: the allocator's tests on this machine's driver. `scripts/test --gpu` runs it.

It needs only Python's own library, and the PyTorch that is installed.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(sys.argv.pop(1)).resolve()


def run(*command, **extra):
    env = {key: value for key, value in os.environ.items() if not key.startswith(("VRAMSCOPE_", "PYTORCH_"))}
    env = {**env, "VRAMSCOPE_CACHE": str(BUILD / "adapters"), **extra}
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True, timeout=900).stdout


def under_both(script, *arguments, **extra):
    boot = str(BUILD / "lib/vramscope/boot")
    return [
        run(
            sys.executable, script, *(arguments or [name]), PYTHONPATH=boot, VRAMSCOPE_ALLOCATOR=name, **extra
        )
        for name in ("native", "vramscope")
    ]


class OnThisDriver(unittest.TestCase):
    def test_the_allocator_from_c(self):
        print(run(BUILD / "tests/on_device"))

    def test_the_cuda_example(self):
        nvcc = os.environ.get("NVCC") or shutil.which(
            "nvcc", path=f"{os.environ['PATH']}:/usr/local/cuda/bin"
        )
        self.assertTrue(nvcc, "there is no nvcc: set NVCC")
        with tempfile.TemporaryDirectory() as folder:
            library = [
                f"-I{BUILD}/include",
                f"-L{BUILD}/lib",
                "-lvramscope",
                "-Xlinker",
                f"-rpath={BUILD}/lib",
            ]
            run(
                nvcc,
                "-cudart=shared",
                "-arch=all-major",
                HERE.parents[1] / "examples/graph.cu",
                *library,
                "-o",
                f"{folder}/graph",
            )
            value = 0 if "Simulated" in run(BUILD / "tests/on_device") else 20
            self.assertEqual(run(f"{folder}/graph"), f"value {value}, peak {32 << 20}, reserved 0\n")

    def test_pytorchs_features(self):
        theirs, ours = (json.loads(output) for output in under_both(HERE / "features.py"))
        for name, seen in theirs.items():
            with self.subTest(name):
                self.assertEqual(ours[name], seen)

    def test_training(self):
        for settings in ("", "expandable_segments:True"):
            with self.subTest(settings):
                outputs = under_both(
                    HERE.parent / "workloads/train.py", "--steps", "10", PYTORCH_CUDA_ALLOC_CONF=settings
                )
                self.assertEqual(*(output.split()[1:] for output in outputs))


unittest.main()
