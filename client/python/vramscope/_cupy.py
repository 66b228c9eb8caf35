"""CuPy's allocations through vramscope's allocator."""

from __future__ import annotations

import ctypes
from typing import Any

from ._library import ERR_OUT_OF_MEMORY, check, library


def use_in_cupy() -> None:
    """Makes CuPy allocate through vramscope from now on, in place of its own memory pool."""
    import cupy

    # The functions are kept here, since arrays are freed after modules have been cleared.
    malloc, free, pointer_type = library().vs_malloc, library().vs_free, ctypes.c_void_p

    def allocate(size: int, gpu: int) -> int:
        pointer = pointer_type()
        stream = pointer_type(cupy.cuda.get_current_stream().ptr)
        status = malloc(ctypes.byref(pointer), ctypes.c_size_t(size), gpu, stream)
        if status == ERR_OUT_OF_MEMORY:
            raise MemoryError(library().vs_last_error().decode())
        check(status)
        return pointer.value or 0

    def release(pointer: int, gpu: int) -> Any:
        return free(pointer_type(pointer))

    cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(allocate, release).malloc)
