"""The package's public functions."""

from __future__ import annotations

import ctypes
import operator
import os
import sys
from typing import NamedTuple

from . import _command
from ._library import COUNTERS, Counters, Error, Options, check, library

_ID_SIZE = 17
_MAX_DURATION_S = 10 * 365 * 86400


class Stats(NamedTuple):
    """One GPU's counters. docs/numbers.md defines them."""

    allocated_bytes: int
    requested_bytes: int
    active_bytes: int
    reserved_bytes: int
    peak_allocated_bytes: int
    peak_requested_bytes: int
    peak_reserved_bytes: int
    lifetime_peak_allocated_bytes: int
    allocations: int
    retries: int
    ooms: int
    fragmented_bytes: int


def _choose(option: str, value: str | None, words: tuple[str, ...]) -> int:
    word = str(value).lower()
    if word not in words:
        raise ValueError(f"{option} must be one of {', '.join(words)}, not {value!r}")
    return words.index(word) + 1


def _gpu(gpu: int | None) -> int:
    if gpu is not None:
        # ctypes would wrap a huge number round to a valid one.
        return max(-1, min(operator.index(gpu), 2**31 - 1))
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0


def _save(snapshot_id: str, path: str | os.PathLike[str]) -> None:
    flush()
    command = "report" if os.fspath(path).lower().endswith(".html") else "export"
    _command.run(command, "--snapshot", snapshot_id, f"--output={os.fspath(path)}")


def start(
    enabled: str | None = "all",
    context: str | None = "all",
    stacks: str = "python",
    max_entries: int = 100_000,
    *,
    duration: float | None = None,
    keep_cache: bool = False,
    keep_peak: bool = False,
) -> str | None:
    """Empties the cache, resets the peak, stores the live blocks, then records.

    The first four options are those of `torch.cuda.memory._record_memory_history`. `duration` is in
    seconds. Before CUDA is initialized, this only arms the recorder. Returns the recording's id, or
    None for `enabled=None`, which stops.
    """
    if operator.index(max_entries) != 0 and not 1000 <= max_entries <= 10_000_000:
        raise ValueError("max_entries must be from 1000 to 10000000, or 0 to keep every event")
    if duration is not None and not 0 < duration <= _MAX_DURATION_S:
        raise ValueError("duration must be a positive number of seconds, of at most ten years")
    options = Options(
        _choose("enabled", enabled, ("none", "state", "all")),
        _choose("context", context, ("none", "state", "alloc", "all")),
        _choose("stacks", stacks, ("python", "all")),
        max_entries,
        max(1, round(duration * 1000)) if duration else 0,
        keep_cache,
        keep_peak,
    )
    _command.note_destination_chosen()
    recording = ctypes.create_string_buffer(_ID_SIZE)
    check(library().vs_start(ctypes.byref(options), recording))
    return (recording.value.decode() or None) if options.enabled > 1 else None


def stop(path: str | os.PathLike[str] | None = None) -> str | None:
    """Stores a final snapshot and closes the recording. Returns the snapshot's id, if one was taken.

    A path is as for `snapshot`.
    """
    taken = ctypes.create_string_buffer(_ID_SIZE)
    check(library().vs_stop(taken))
    if path is not None and not taken.value:
        raise Error(
            f"there is nothing to save in {os.fspath(path)}: nothing was recorded, or CUDA was not used"
        )
    if path is not None:
        _save(taken.value.decode(), path)
    return taken.value.decode() or None


def snapshot(path: str | os.PathLike[str] | None = None) -> str:
    """Stores the segments and blocks, with the trace so far, and returns the snapshot's id.

    With a path, it waits for the aggregator and also saves a PyTorch pickle, or for .html, a report.
    """
    if path is not None:
        _command.ensure_aggregator()
    _command.note_destination_chosen()
    taken = ctypes.create_string_buffer(_ID_SIZE)
    check(library().vs_snapshot(taken))
    snapshot_id = taken.value.decode()
    if path is not None:
        _save(snapshot_id, path)
    return snapshot_id


def reset_peak(gpu: int | None = None) -> int:
    """Sets a GPU's peak, by default the current one's, to its use now. Returns the old peak."""
    previous = ctypes.c_uint64()
    check(library().vs_reset_peak(_gpu(gpu), ctypes.byref(previous)))
    return previous.value


def stats(gpu: int | None = None) -> Stats:
    """A GPU's counters, by default the current one's. They are zeros until CUDA is initialized."""
    counters = Counters()
    check(library().vs_get_stats(_gpu(gpu), ctypes.byref(counters)))
    return Stats(*(getattr(counters, name) for name in COUNTERS))


def flush(timeout: float = 30.0) -> None:
    """Waits until the aggregator has stored everything so far. There is no need to before exit."""
    check(library().vs_flush(ctypes.c_uint32(int(max(0.0, min(timeout, 86400.0)) * 1000))))
