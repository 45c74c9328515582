"""Runs inside a checked Python process while a framework is being imported. Each function is tried until it works."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from typing import Any


def follow_cupy_pools(allocated: Callable[[int, int], None], reclaimed: Callable[[int, int], None]) -> bool:
    """Tells the bounds of every array that a memory pool hands out."""
    hooks: Any = sys.modules.get("cupy.cuda.memory_hook")
    if hooks is None or getattr(hooks.__spec__, "_initializing", False):
        return False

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
    return True


def bypass_cupy_pools(*_: object) -> bool:
    """Makes each array an allocation of its own, which costs little on the virtual GPU."""
    cuda: Any = sys.modules.get("cupy.cuda")
    if not hasattr(cuda, "set_allocator"):
        return False
    set_allocator = cuda.set_allocator

    def set_plain_allocator(allocator: Any = None) -> None:
        def allocate(size: int) -> Any:
            # A graph goes on using its arrays' memory after they are dropped, which only a pool allows.
            if cuda.get_current_stream().is_capturing():
                return allocator(size)
            return cuda.MemoryPointer(cuda.Memory(size), 0)

        default_pool = getattr(sys.modules["cupy"], "_default_memory_pool", None)
        set_allocator(allocate if default_pool and allocator == default_pool.malloc else allocator)

    cuda.set_allocator = set_plain_allocator
    return True


def give_numba_lines(*_: object) -> bool:
    """Makes `lineinfo=True` the default, which leaves the PTX and its Python lines in the cubin."""
    dispatcher: Any = sys.modules.get("numba.cuda.dispatcher")
    if not hasattr(dispatcher, "CUDADispatcher"):
        return False
    compile_plainly = dispatcher.CUDADispatcher.compile

    def compile_with_lines(self: Any, *arguments: Any, **options: Any) -> Any:
        self.targetoptions["lineinfo"] = not self.targetoptions.get("debug")
        return compile_plainly(self, *arguments, **options)

    dispatcher.CUDADispatcher.compile = compile_with_lines
    return True


def give_extensions_lines(*_: object) -> bool:
    """Makes the extensions that PyTorch builds in this process keep their PTX and their source lines."""
    os.environ["NVCC_APPEND_FLAGS"] = os.environ.get("NVCC_APPEND_FLAGS", "") + " -lineinfo"
    return True


def attempt(adapter: Callable[..., bool], key: int, *addresses: int) -> None:
    """The addresses are those of warpgrind's functions that take two words."""
    allocated, reclaimed, done = map(ctypes.PYFUNCTYPE(None, ctypes.c_uint64, ctypes.c_uint64), addresses)
    if adapter(allocated, reclaimed):
        done(key, 0)
