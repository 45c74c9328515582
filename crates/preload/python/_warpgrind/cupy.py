"""CuPy's memory pools."""

from __future__ import annotations

import ctypes
import sys
import threading
from typing import Any

from . import native


def follow_pools(hooks: Any) -> None:
    """Tells a real GPU's checks the bounds of every array that a memory pool hands out."""
    if native.is_virtual():
        return
    allocated = native.function("pool_allocated", None, ctypes.c_uint64, ctypes.c_uint64)
    reclaimed = native.function("pool_reclaimed", None, ctypes.c_uint64, ctypes.c_uint64)

    def after_malloc(_: object, *, size: int, mem_size: int, mem_ptr: int, **__: int) -> None:
        if mem_ptr:
            reclaimed(mem_ptr, mem_size)
            allocated(mem_ptr, size)

    def before_free(_: object, *, mem_size: int, mem_ptr: int, **__: int) -> None:
        reclaimed(mem_ptr, mem_size)

    members = {"name": "warpgrind", "malloc_postprocess": after_malloc, "free_preprocess": before_free}
    hook: Any = type("Bounds", (hooks.MemoryHook,), members)
    hook().__enter__()

    # A hook holds for one thread only.
    thread: Any = threading.Thread
    start_thread = thread._bootstrap_inner

    def start_with_hook(self: threading.Thread) -> None:
        hook().__enter__()
        start_thread(self)

    thread._bootstrap_inner = start_with_hook

    def enter_on_main_thread(_: object) -> int:
        hook().__enter__()
        return 0

    if threading.current_thread() is not threading.main_thread():
        # The class keeps the callback alive.
        pending = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(enter_on_main_thread)
        hook.pending = pending
        ctypes.pythonapi.Py_AddPendingCall(pending, None)


def bypass_pools(cuda: Any) -> None:
    """Makes each array an allocation of its own, which costs little on the virtual GPU."""
    if not native.is_virtual():
        return
    set_allocator = cuda.set_allocator

    def set_plain_allocator(allocator: Any = None) -> None:
        def allocate(size: int) -> Any:
            # A graph goes on using its arrays' memory after they are dropped, which only a pool allows.
            if cuda.get_current_stream().is_capturing() or default_pool.get_limit():
                return allocator(size)
            try:
                return cuda.MemoryPointer(cuda.Memory(size), 0)
            except cuda.runtime.CUDARuntimeError:
                # The pool has its own exception for this.
                return allocator(size)

        default_pool: Any = getattr(sys.modules["cupy"], "_default_memory_pool", None)
        set_allocator(allocate if default_pool and allocator == default_pool.malloc else allocator)

    cuda.set_allocator = set_plain_allocator
