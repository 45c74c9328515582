"""Lays results out as CUDA's kernels do, where the CPU's differ. `view` and compiled code rely on that."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .operands import Call

_CONVOLUTIONS = {"convolution", "_convolution", "convolution_backward"}
_AS_THE_META_KERNEL = {
    *(f"{how}_pad{rank}d{way}" for how in ("reflection", "replication") for rank in "23" for way in ("", "_backward")),
    *("_linalg_svd", "_fft_c2c", "_fft_r2c", "_fft_c2r", "max_unpool2d", "max_unpool3d"),
}
DIFFERENT = _CONVOLUTIONS | _AS_THE_META_KERNEL


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def empty(self, device: Any) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


def _layout(value: Any) -> Any:
    if isinstance(value, Tensor):
        return Layout(value.shape, value.stride(), value.dtype)
    return tuple(value) if isinstance(value, list) else value


@functools.lru_cache(maxsize=256)
def _predict(overload: Any, given: tuple[tuple[str, Any], ...]) -> list[Any]:
    results = overload(**{name: it.empty("meta") if isinstance(it, Layout) else it for name, it in given})
    return [_layout(it) for it in (results if isinstance(results, tuple) else [results])]


def of_results(overload: Any, given: dict[str, Any]) -> list[Any]:
    """What the meta kernel returns for these arguments, with a `Layout` for each tensor."""
    return _predict(overload, tuple((name, _layout(it)) for name, it in given.items()))


def arranger(call: Call) -> Callable[[Tensor], Tensor]:
    """A function to be given each of the call's results in turn. The call must still have its CUDA tensors."""
    if call.signature.name in _CONVOLUTIONS:
        return _convolutions_arranger(call)
    layouts = iter(of_results(call.signature.overload, {name: call.get(name) for name in call.signature.keys}))

    def arrange(result: Tensor) -> Tensor:
        layout = next(layouts)
        is_fine = result.shape != layout.shape or result.stride() == layout.strides
        return result if is_fine else layout.empty(result.device).copy_(result)

    return arrange


def _convolutions_arranger(call: Call) -> Callable[[Tensor], Tensor]:
    tensors = call.get("input"), call.get("weight")
    geometry = [call.get(name) for name in ("stride", "padding", "dilation", "transposed", "output_padding", "groups")]
    untyped: Any = torch._C
    wanted = untyped._conv_determine_backend_memory_format(
        *tensors, untyped._select_conv_backend(*tensors, None, *geometry)
    )
    return lambda result: result.contiguous(memory_format=wanted) if result.dim() > 3 else result
