"""ATen wraps a number in a tensor that promotes types as a number does. A kernel in Python gets it as a number."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import torch

# `torch::jit::ToIValueAllowNumbersAsTensors`, and its constructor and destructor.
_GUARD = "_ZN5torch3jit29ToIValueAllowNumbersAsTensors"


@functools.cache
def guard_functions() -> tuple[Any, Any]:
    bindings = ctypes.PyDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_python.so"))
    allow, restore = (bindings[_GUARD + it] for it in ("C1Eb", "D1Ev"))
    allow.restype = restore.restype = None
    return allow, restore


def call_wrapping_numbers(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """`function` must go straight to the dispatcher, as `redispatch` does."""
    (allow, restore), guard = guard_functions(), ctypes.byref(ctypes.c_uint64())
    allow(guard, True)
    try:
        return function(*arguments, **options)
    finally:
        restore(guard)
