"""Snapshots in PyTorch's format, made by hand, whose right answers are known."""

import copy

MIB = 1 << 20
EPOCH_US = 1_750_000_000_000_000
HOSTILE = "</script><img src=x onerror=\"document.title='hacked'\">"


def frames(*names):
    """Innermost first. A name that starts with "lib" is in an installed package."""
    folder = {True: "/env/lib/python3.12/site-packages/torch", False: "/work"}
    return [
        {"filename": f"{folder[name.startswith('lib')]}/{name}.py", "line": len(name), "name": name}
        for name in names
    ]


class Device:
    """Keeps a trace and the state that it leads to. Sizes must be those that PyTorch would not round."""

    def __init__(self, gpu=0):
        self.gpu, self.trace, self.segments, self.live = gpu, [], {}, {}

    def event(self, action, address, size, stack=(), stream=0):
        key = "device_free" if action == "oom" else "addr"
        time_us = EPOCH_US + 1000 * len(self.trace)
        entry = {"action": action, key: address, "size": size, "stream": stream, "time_us": time_us}
        self.trace.append({**entry, "frames": list(stack)})

    def reserve(self, address, size, *, stream=0, pool=(0, 0), expandable=False):
        self.event("segment_map" if expandable else "segment_alloc", address, size, stream=stream)
        self.segments[address] = {
            "device": self.gpu,
            "address": address,
            "total_size": size,
            "stream": stream,
            "segment_type": "small" if size == 2 * MIB else "large",
            "segment_pool_id": pool,
            "is_expandable": expandable,
            "frames": [],
        }

    def alloc(self, address, size, stack, stream=0):
        self.event("alloc", address, size, stack, stream)
        self.live[address] = {"requested_size": size, "state": "active_allocated", "frames": stack}

    def free(self, address, *, complete=True, stream=0):
        self.live[address]["state"] = "active_pending_free"
        self.event("free_requested", address, self.live[address]["requested_size"], frames("release"), stream)
        if complete:
            self.event(
                "free_completed", address, self.live.pop(address)["requested_size"], frames("release"), stream
            )

    def described(self):
        for start, segment in sorted(self.segments.items()):
            blocks, at, end = [], start, start + segment["total_size"]
            for address in [*sorted(address for address in self.live if start <= address < end), end]:
                if address > at:
                    blocks.append(
                        {
                            "address": at,
                            "size": address - at,
                            "requested_size": 0,
                            "state": "inactive",
                            "frames": [],
                        }
                    )
                if address < end:
                    blocks.append(
                        {
                            "address": address,
                            "size": -(-self.live[address]["requested_size"] // 512) * 512,
                            **self.live[address],
                        }
                    )
                    at = address + blocks[-1]["size"]
            yield {**segment, "blocks": blocks}


def snapshot_of(*devices, annotations=()):
    traces = [[] for _ in range(devices[-1].gpu + 1)]
    for device in devices:
        traces[device.gpu] = device.trace
    return {
        "segments": [segment for device in devices for segment in device.described()],
        "device_traces": traces,
        "external_annotations": [
            {"name": name, "stage": stage, "device": 0, "time_us": EPOCH_US + 1000 * event - 500}
            for name, stage, event in annotations
        ],
    }


BASE = 0x7F0000000000


def rich_snapshot():
    """GPU 0 peaks at 70 MiB + 1000 B after 5 events, and ends with 24 MiB + 1024 B allocated.

    GPU 2 has an expandable segment, a private pool, a stream with the top bit set and a pending free.
    """
    first = Device(0)
    first.reserve(BASE, 100 * MIB)
    first.alloc(BASE, 20 * MIB, frames("lib_linear", "load_weights", "main"))
    first.reserve(BASE + 100 * MIB, 2 * MIB)
    first.alloc(
        BASE + 100 * MIB,
        1000,
        [{"filename": f"C:\\Users\\é\\{HOSTILE}.py", "line": 1, "name": f"模型{HOSTILE}"}],
    )
    first.alloc(BASE + 20 * MIB, 50 * MIB, frames("lib_attention", "forward", "main"))
    first.event("oom", 3 * MIB, 900 * MIB, frames("greedy", "main"))
    first.free(BASE + 20 * MIB)
    first.alloc(BASE + 20 * MIB, 4 * MIB, frames("keep_output", "main"))
    first.event("snapshot", 0, 24 * MIB + 1024)
    other, stream = Device(2), 0x55AA00000000
    other.reserve(BASE + 200 * MIB, 20 * MIB, expandable=True, stream=stream)
    other.alloc(BASE + 200 * MIB, 6 * MIB, frames("side_stream"), stream)
    other.free(BASE + 200 * MIB, complete=False, stream=stream)
    other.reserve(BASE + 300 * MIB, 20 * MIB, pool=(1, 0))
    other.alloc(BASE + 300 * MIB, 2 * MIB, frames("captured"))
    ranges = [
        (HOSTILE, "START", 4),
        (HOSTILE, "END", 6),
        ("Optimizer.step#SGD.step", "START", 8),
        ("Optimizer.step#SGD.step", "END", 9),
    ]
    return snapshot_of(first, other, annotations=ranges)


def old_schema(snapshot):
    """As PyTorch 2.0 wrote it: no times, no block addresses, and frames in `history`."""
    old = copy.deepcopy({key: snapshot[key] for key in ("segments", "device_traces")})
    for event in (event for trace in old["device_traces"] for event in trace):
        del event["time_us"]
    for segment in old["segments"]:
        del segment["frames"], segment["segment_pool_id"], segment["is_expandable"]
        for block in segment["blocks"]:
            block["history"] = [
                {
                    "addr": block.pop("address"),
                    "real_size": block.pop("requested_size"),
                    "frames": block.pop("frames"),
                }
            ]
            block["state"] = block["state"].replace("pending", "awaiting")
    return old


def training_snapshot(steps, spike_step, leak=4096):
    """A loop of 7 events a step that leaks. It peaks for one event, in `spike_step`."""
    device = Device()
    device.reserve(BASE, 400 * MIB)
    device.alloc(BASE, 40 * MIB, frames("load_weights", "main"))
    forward, backward, kept = (
        frames("lib_linear", "forward", "main"),
        frames("backward", "main"),
        frames("leak", "main"),
    )
    per_segment = 2 * MIB // leak
    for step in range(steps):
        if step % per_segment == 0:
            device.reserve(BASE + 400 * MIB + step * leak, 2 * MIB)
        device.alloc(BASE + 40 * MIB, 30 * MIB, forward)
        device.alloc(
            BASE + 70 * MIB,
            *((300 * MIB, frames("spike", "main")) if step == spike_step else (10 * MIB, backward)),
        )
        device.free(BASE + 70 * MIB)
        device.free(BASE + 40 * MIB)
        device.alloc(BASE + 400 * MIB + step * leak, leak, kept)
    return snapshot_of(device)


def events_of(snapshot, *, with_frames=True):
    """Each device's events, with what an export must keep."""
    keys = ("action", "addr", "device_free", "size", "stream", "time_us")
    traces = [
        [(*(event.get(key) for key in keys), with_frames and event.get("frames", [])) for event in trace]
        for trace in snapshot["device_traces"]
    ]
    return {gpu: trace for gpu, trace in enumerate(traces) if trace}


def blocks_of(snapshot):
    """Every segment and block, in any schema."""
    found = []
    for segment in sorted(snapshot["segments"], key=lambda segment: (segment["device"], segment["address"])):
        address = segment["address"]
        pool = tuple(segment.get("segment_pool_id", (0, 0)))
        found.append(
            (
                segment["device"],
                address,
                segment["total_size"],
                segment["stream"],
                segment["segment_type"],
                pool,
                segment.get("is_expandable", False),
                segment.get("frames", []),
            )
        )
        for block in segment["blocks"]:
            newest = block["history"][0] if block.get("history") and block["state"] != "inactive" else {}
            requested = block.get("requested_size", newest.get("real_size", 0))
            state = block["state"].replace("awaiting", "pending")
            found.append(
                (address, block["size"], requested, state, block.get("frames") or newest.get("frames", []))
            )
            address += block["size"]
    return found
