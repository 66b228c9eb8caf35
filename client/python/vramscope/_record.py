"""Recording one stretch of a program."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterator

from . import _command
from ._api import start, stop
from ._library import Error


@dataclasses.dataclass
class Recording:
    """The snapshot's id is set when the block ends."""

    recording_id: str | None
    snapshot_id: str | None = None


@contextlib.contextmanager
def record(
    path: str | os.PathLike[str] | None = None,
    *,
    enabled: str | None = "all",
    context: str | None = "all",
    stacks: str = "python",
    max_entries: int = 100_000,
    keep_cache: bool = False,
    keep_peak: bool = False,
) -> Iterator[Recording]:
    """Records a block, with the options of `start`.

    With a path, it then saves a PyTorch pickle, or for .html a report, even if the block raised. That
    needs no aggregator.
    """
    if path is not None:
        _command.ensure_aggregator()
    recording = Recording(
        start(enabled, context, stacks, max_entries, keep_cache=keep_cache, keep_peak=keep_peak)
    )
    try:
        yield recording
    except BaseException:
        # The block's own exception is the one to raise.
        try:
            recording.snapshot_id = stop(path)
        except Error as error:
            warnings.warn(f"vramscope: {error}", stacklevel=3)
        raise
    recording.snapshot_id = stop(path)
