"""Steers the parts of PyTorch that go to a kernel, or to one of NVIDIA's libraries, without the dispatcher."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from ..imports import after_import


class _WithoutGarbage(ModuleType):
    """`torch` for `make_graphed_callables`, which warms up on gradients that it never writes, and drops the results."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, "zeros_like" if name == "empty_like" else name)


def _profiled_activities() -> set[Any]:
    return torch._C._autograd._supported_activities() - {torch.profiler.ProfilerActivity.CUDA}


def steer() -> None:
    untyped: Any = torch
    # Only cuDNN wants a recurrent network's weights in one piece.
    untyped.nn.RNNBase.flatten_parameters = lambda _: None
    untyped.cuda.graphs.torch = _WithoutGarbage("torch")
    # This kernel only lets time pass, and no work on the virtual GPU has to wait for that.
    untyped._C._cuda_sleep = lambda _: None
    # The fast path makes nested tensors.
    torch.backends.mha.set_fastpath_enabled(False)
    # Without CUPTI, the profiler times with events.
    untyped.autograd.profiler._supported_activities = _profiled_activities
    after_import("torch.nn.attention.varlen", lambda module: vars(module).update(_should_use_cudnn=lambda _: False))
