"""Marks on the timeline. They do nothing unless the process is recording."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ._library import library


def step() -> None:
    """Marks the end of a step. A job that never calls this gets one for each optimizer step."""
    library().vs_step()


@contextlib.contextmanager
def range(name: str) -> Iterator[None]:
    """Names a stretch of the timeline: `with vramscope.range("eval"):`, or as a decorator."""
    text = str(name).encode(errors="replace")
    library().vs_range_begin(text)
    try:
        yield
    finally:
        library().vs_range_end(text)
