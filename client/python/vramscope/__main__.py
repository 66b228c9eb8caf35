"""The `vramscope` command of a wheel, and `python -m vramscope`."""

import os
import signal
import sys

from ._library import COMMAND


def main() -> None:
    # Python ignores these, and a job under `vramscope run` would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(COMMAND, ["vramscope", *sys.argv[1:]])


if __name__ == "__main__":
    main()
