"""seeds.py FOLDER: writes the fuzzer's first inputs."""

import collections
import gzip
import pickle
import sys
from pathlib import Path

from samples import old_schema, rich_snapshot

folder = Path(sys.argv[1])
folder.mkdir(parents=True)
snapshot = rich_snapshot()
for protocol in (2, 4):
    for name, value in {
        "rich": snapshot,
        "ordered": collections.OrderedDict(snapshot, extra={1.5, None}),
        "old": old_schema(snapshot),
        "bare": snapshot["segments"],
    }.items():
        (folder / f"{name}{protocol}").write_bytes(pickle.dumps(value, protocol))
(folder / "gzip").write_bytes(gzip.compress(pickle.dumps(snapshot), mtime=0))
