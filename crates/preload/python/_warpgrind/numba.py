"""Numba's CUDA target."""

from __future__ import annotations

from typing import Any


def keep_lines(dispatcher: Any) -> None:
    """Makes `lineinfo=True` the default, which leaves the PTX and its Python lines in the cubin."""
    compile_plainly = dispatcher.CUDADispatcher.compile

    def compile_with_lines(self: Any, *arguments: Any, **options: Any) -> Any:
        self.targetoptions["lineinfo"] = not self.targetoptions.get("debug")
        return compile_plainly(self, *arguments, **options)

    dispatcher.CUDADispatcher.compile = compile_with_lines
