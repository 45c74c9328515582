"""Numba's CUDA target."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any


def keep_lines(dispatcher: Any) -> None:
    """Makes `lineinfo=True` the default, which leaves the PTX and its Python lines in the cubin."""
    compile_plainly = dispatcher.CUDADispatcher.compile

    def compile_with_lines(self: Any, *arguments: Any, **options: Any) -> Any:
        self.targetoptions["lineinfo"] = not self.targetoptions.get("debug")
        return compile_plainly(self, *arguments, **options)

    dispatcher.CUDADispatcher.compile = compile_with_lines


def name_shared_arrays(lowering: Any) -> None:
    """Ends a shared array's symbol with the name of its variable, as in `_cudapy_smem_2__tile`."""
    if not hasattr(lowering, "_get_unique_smem_id"):
        return
    plain_symbol = lowering._get_unique_smem_id

    def named_symbol(prefix: str) -> Any:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_name != "lower_assign":
            frame = frame.f_back
        target = getattr(frame.f_locals.get("inst"), "target", None) if frame else None
        # Numba numbers the versions of a variable after a dot, and starts the name of a temporary with `$`.
        name = str(getattr(target, "name", "")).partition(".")[0]
        return plain_symbol(prefix) + (f"__{name}" if name.isidentifier() and name.isascii() else "")

    lowering._get_unique_smem_id = named_symbol
