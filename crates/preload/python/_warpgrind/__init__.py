"""Adapts the frameworks in a checked Python process."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

from .imports import after_import

# A framework's module, and the function of this package that gets it once it has been imported.
ADAPTERS = [
    ("cupy.cuda", "cupy.bypass_pools"),
    ("cupy.cuda.memory_hook", "cupy.follow_pools"),
    ("numba.cuda.dispatcher", "numba.keep_lines"),
    ("torch", "pytorch.adapt"),
    ("torch._inductor.cudagraph_trees", "pytorch.adapt_graph_trees"),
]


def install() -> None:
    for name, adapter in ADAPTERS:
        after_import(name, functools.partial(_run, adapter))


def _run(adapter: str, module: ModuleType) -> None:
    path, _, function = adapter.rpartition(".")
    getattr(importlib.import_module(f"{__name__}.{path}"), function)(module)
