"""Hides the work of a kernel that is written in Python from the program's modes, from autocast and from Dynamo."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from .. import native

_KEY = torch._C.DispatchKey
_HIDDEN_FROM = torch._C.DispatchKeySet(_KEY.ADInplaceOrView)
for _key in (_KEY.AutocastCPU, _KEY.AutogradFunctionality, _KEY.AutogradOther, _KEY.Python):
    _HIDDEN_FROM = _HIDDEN_FROM.add(_key)


def isolated(function: Callable[..., Any]) -> Callable[..., Any]:
    is_profiling = native.function("is_profiling", ctypes.c_bool)()
    pause_host_clock = native.function("pause_host_clock", None, ctypes.c_bool)

    def run_isolated(*arguments: Any, **options: Any) -> Any:
        try:
            with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_HIDDEN_FROM):
                return function(*arguments, **options)
        except (RuntimeError, IndexError) as error:
            # A kernel in C++ would have left no frames either.
            error.__traceback__ = None
            raise

    def run_off_the_clock(*arguments: Any, **options: Any) -> Any:
        pause_host_clock(True)
        try:
            return run_isolated(*arguments, **options)
        finally:
            pause_host_clock(False)

    not_compiled(run_isolated)
    return not_compiled(run_off_the_clock) if is_profiling else run_isolated


def not_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Between two of its graphs, Dynamo would compile any Python function that runs."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function
