"""Importing this arranges for PyTorch to be observed, whether it is imported before, after or never.

It is outside the package, and imports nothing, so that a process with no PyTorch pays nothing.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def _observe() -> None:
    try:
        from vramscope import _attach

        _attach.when_cuda_starts()
    except Exception as error:
        print(f"vramscope: the job runs on, unrecorded: {error}", file=sys.stderr)


class _Finder:
    """Leaves finding torch to the other finders, and adds a step to the end of its import."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        from importlib.util import find_spec

        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_observe(module: ModuleType) -> None:
            execute(module)
            # A loader may be shared by many modules.
            if module.__name__ == name and self in sys.meta_path:
                sys.meta_path.remove(self)
                _observe()

        spec.loader.exec_module = execute_and_observe  # type: ignore[method-assign]
        return spec


def observe_if_imported() -> None:
    if "torch" in sys.modules:
        _observe()


if "torch" not in sys.modules:
    sys.meta_path.insert(0, _Finder())
