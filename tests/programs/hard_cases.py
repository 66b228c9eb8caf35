"""A job on two GPUs with a CUDA graph, threads, generated code, odd names and a caught OOM."""

import contextlib
import threading

import torch

kept = [torch.empty(3000, device="cuda:1"), torch.empty(5_000_000, device="cuda:0")]

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    kept.append(torch.empty(1 << 20, device="cuda") + 1)

# Each function is freed before the next is made, so their addresses repeat.
for number in range(300):
    source = (
        "\n" * (number % 7) + f"def générée_{number}():\n    return torch.empty({number + 1}, device='cuda')"
    )
    scope = {"torch": torch}
    exec(compile(source, f"C:\\程序\\𝓰{number}.py", "exec"), scope)
    scope.pop(f"générée_{number}")()


def produce():
    for size in range(1, 50):
        yield torch.empty(size * 1000, device="cuda:1")


worker = threading.Thread(target=lambda: kept.extend(list(produce())[::5]))
worker.start()
worker.join()

with contextlib.suppress(torch.OutOfMemoryError):
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
torch.cuda.memory._snapshot()
torch.cuda.empty_cache()
