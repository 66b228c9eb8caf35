"""Uses each of PyTorch's features that reaches the allocator, and prints what it sees as JSON.

The output must be the same under PyTorch's allocator and ours. On a real GPU that covers values too.
"""

import ctypes
import gc
import json
import sys
import threading

import torch
from torch import nn

MIB = 1 << 20
IS_SIMULATED = hasattr(ctypes.CDLL("libcuda.so.1"), "simcuda_set_busy")
FEATURES = []


def feature(function):
    FEATURES.append(function)
    return function


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def counters():
    stats = torch.cuda.memory_stats()
    return [stats[f"{name}_bytes.all.current"] for name in ("allocated", "active", "reserved")]


def layout(segments):
    return sorted(
        (
            segment["total_size"],
            segment["segment_type"],
            any(segment["segment_pool_id"]),
            [(block["size"], block["state"]) for block in segment["blocks"]],
        )
        for segment in segments
    )


@feature
def peaks_and_snapshots():
    kept = [torch.full((size,), size % 7, device="cuda") for size in (1, 1000, 300_000, 5_000_000)]
    empty(100 * MIB)
    seen = [counters(), torch.cuda.max_memory_allocated(), layout(torch.cuda.memory_snapshot())]
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.empty_cache()
    return [
        *seen,
        counters(),
        torch.cuda.max_memory_allocated(),
        [int(tensor[-1]) for tensor in kept],
        sorted(torch.cuda.memory_stats()),
        len(torch.cuda.memory_summary()),
    ]


@feature
def running_out():
    observed = []
    torch._C._cuda_attach_out_of_memory_observer(lambda gpu, size, *_: observed.append((gpu, size)))
    torch.cuda.set_per_process_memory_fraction(0.25)
    size = torch.cuda.mem_get_info()[1] // (4 * MIB) * 2 * MIB
    try:
        empty(size)
    except torch.OutOfMemoryError as error:
        message = str(error)[: len("CUDA out of memory. Tried to allocate")]
    fraction = torch.cuda.get_per_process_memory_fraction()
    torch.cuda.set_per_process_memory_fraction(1.0)
    return [observed, message, round(fraction, 6), torch.cuda.memory_stats()["num_ooms"], len(empty(size))]


@feature
def record_stream():
    """On a GPU, the other stream is kept busy, so a block that was reused too soon would be overwritten."""
    side = torch.cuda.Stream()
    source, copy = torch.full((MIB,), 7.0, device="cuda"), torch.zeros(MIB, device="cuda")
    torch.full((1,), 0.0, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(2_000_000_000)
        copy.copy_(source)
    source.record_stream(side)
    if IS_SIMULATED:
        ctypes.CDLL("libcuda.so.1").simcuda_set_busy(1)
    address = source.data_ptr()
    del source
    other = torch.full((MIB,), 9.0, device="cuda")
    seen = [other.data_ptr() == address, counters()]
    if IS_SIMULATED:
        ctypes.CDLL("libcuda.so.1").simcuda_set_busy(0)
    torch.cuda.synchronize()
    empty(1)
    return [*seen, counters(), float(copy.max())]


@feature
def graphs_that_share_a_pool():
    value = torch.ones(MIB, device="cuda")
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        middle = (value * 2 + 1) * 3
    with torch.cuda.graph(second, pool=first.pool()):
        result = (middle - 1) / 2
    noise = [torch.full((MIB,), -1.0, device="cuda") for _ in range(4)]
    value.fill_(5)
    first.replay()
    second.replay()
    torch.cuda.empty_cache()
    return [
        float(result[-1]),
        [float(tensor.max()) for tensor in noise],
        layout(torch.cuda.memory_snapshot()),
    ]


@feature
def pool_checkpoints():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensors = [torch.ones(size, device="cuda") for size in (1000, MIB, 2000, 3 * MIB, 500)]
        del tensors[:2]
    pool = graph.pool()
    before = layout(torch.cuda.memory_snapshot(pool))
    addresses = {tensor.data_ptr() for tensor in tensors}
    state = torch._C._cuda_getCheckpointState(0, pool)
    del tensors
    later = torch.cuda.CUDAGraph()
    with torch.cuda.graph(later, pool=pool):
        stale = torch.ones(2 * MIB, device="cuda")
    seen = [torch._C._cuda_checkPoolLiveAllocations(0, pool, addresses)]
    torch._C._cuda_setCheckpointPoolState(0, state, [stale.untyped_storage()._cdata], [])
    seen += [
        torch._C._cuda_checkPoolLiveAllocations(0, pool, addresses),
        layout(torch.cuda.memory_snapshot(pool)) == before,
        counters(),
    ]
    for address in addresses:
        torch._C._cuda_cudaCachingAllocator_raw_delete(address)
    return seen


@feature
def compiled_graphs():
    compiled = torch.compile(lambda value: (value * 2 + 1).relu(), backend="cudagraphs")
    results = []
    for index in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        results.append(float(compiled(torch.full((MIB,), float(index), device="cuda"))[-1]))
    pools = len({tuple(segment["segment_pool_id"]) for segment in torch.cuda.memory_snapshot()})
    torch._dynamo.reset()
    return [results, pools]


@feature
def memory_pools():
    pool = torch.cuda.MemPool()
    elsewhere = []
    with torch.cuda.use_mem_pool(pool):
        inside = torch.full((MIB,), 3.0, device="cuda")
        thread = threading.Thread(target=lambda: elsewhere.append(empty(30 * MIB)))
        thread.start()
        thread.join()
        uses = pool.use_count()
    seen = [uses, pool.use_count(), layout(pool.snapshot()), float(inside[-1])]
    del inside, pool
    return [*seen, counters()]


@feature
def convolutions():
    torch.backends.cudnn.enabled, torch.backends.cudnn.benchmark = not IS_SIMULATED, True
    layer = nn.Conv2d(8, 8, 3, bias=False).cuda()
    nn.init.ones_(layer.weight)
    output = layer(torch.ones(4, 8, 32, 32, device="cuda"))
    output.sum().backward()
    return [round(float(output.detach().mean())), round(float(layer.weight.grad.mean()))]


@feature
def pytorchs_own_recorder_and_profiler():
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = empty(3 * MIB)
    empty(40 * MIB)
    snapshot = torch.cuda.memory._snapshot()
    torch.cuda.memory._record_memory_history(None)
    trace = [
        (event["action"], event["size"], event["frames"][0]["name"]) for event in snapshot["device_traces"][0]
    ]
    blocks = [
        block
        for segment in snapshot["segments"]
        for block in segment["blocks"]
        if block["address"] == kept.data_ptr()
    ]
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        empty(5000)
    return [trace, blocks[0]["frames"][1]["name"], [event.device_memory_usage for event in profile.events()]]


def receive(tensors, answers):
    tensor = tensors.get()
    tensor += 1
    torch.cuda.synchronize()
    answers.put(len(tensor))


@feature
def sharing_with_another_process():
    context = torch.multiprocessing.get_context("spawn")
    tensors, answers = context.SimpleQueue(), context.Queue()
    child = context.Process(target=receive, args=(tensors, answers))
    child.start()
    before, shared = empty(1000), torch.full((1000,), 4.0, device="cuda")
    tensors.put(shared)
    seen = [answers.get(timeout=200), len(before), float(shared[-1])]
    child.join()
    return seen


@feature
def settings_that_change_while_it_runs():
    configure = (
        getattr(torch._C, "_accelerator_setAllocatorSettings", None)
        or torch.cuda.memory._set_allocator_settings
    )
    seen = []
    for text in ("expandable_segments:True", "roundup_power2_divisions:2", "expandable_segments:False"):
        configure(text)
        tensor = torch.full((9 * MIB,), 2.0, device="cuda")
        seen.append(
            [
                counters(),
                float(tensor[-1]),
                sorted(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()),
            ]
        )
    return seen


if __name__ == "__main__":
    assert torch.cuda.get_allocator_backend() == sys.argv[1]
    results = {}
    for function in FEATURES:
        results[function.__name__] = function()
        torch._C._cuda_clearCublasWorkspaces()
        gc.collect()
        torch.cuda.empty_cache()
    print(json.dumps(results))
