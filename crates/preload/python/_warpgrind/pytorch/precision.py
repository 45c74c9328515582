"""Computes on half-precision tensors in single precision, as a GPU's kernels do inside."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from .operands import Operand

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}

PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "convolution", "_convolution", "convolution_backward"}
# With fewer rows than this, widening a matrix takes longer than the product.
_MANY_ROWS = 8


def is_narrow(dtype: torch.dtype) -> bool:
    return dtype in _WIDER


@functools.cache
def _has_fast_products(dtype: torch.dtype) -> bool:
    name = "_is_mkldnn_bf16_supported" if dtype == torch.bfloat16 else "_is_mkldnn_fp16_supported"
    return torch.backends.mkldnn.is_available() and bool(getattr(torch.ops.mkldnn, name)())  # type: ignore[no-untyped-call]


def is_faster_widened(operands: list[Operand]) -> bool:
    """Without instructions for half precision, a CPU takes many times as long over a large product."""
    dtype = operands[0].dtype
    if dtype not in _WIDER or _has_fast_products(dtype) or any(it.dtype != dtype for it in operands):
        return False
    matrices = [it.shape[-2:] for it in operands[-2:] if it.name in ("self", "mat1", "mat2", "batch1", "batch2")]
    return all(count >= _MANY_ROWS for shape in matrices for count in shape)


def wide_type(dtype: torch.dtype) -> torch.dtype:
    return _WIDER.get(dtype, dtype)


def widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(_WIDER[tensor.dtype]) if tensor.dtype in _WIDER else tensor


def widened(function: Callable[..., Any], arguments: list[Any], options: dict[str, Any], written: set[int]) -> Any:
    """`written` has the `id` of each argument that the function changes."""
    narrow = [it for it in tree_leaves((arguments, options)) if isinstance(it, torch.Tensor) and is_narrow(it.dtype)]
    wide = {id(it): widen(it) for it in narrow}
    arguments, options = tree_map_only(torch.Tensor, lambda it: wide.get(id(it), it), (arguments, options))
    result = function(*arguments, **options)
    for tensor in narrow:
        if id(tensor) in written:
            tensor.resize_(wide[id(tensor)].shape).copy_(wide[id(tensor)])
    real = narrow[0].dtype.to_real()
    dtypes = {torch.float32: real, torch.complex64: torch.complex32 if real == torch.float16 else torch.complex64}
    return tree_map_only(torch.Tensor, lambda it: it.to(dtypes.get(it.dtype, it.dtype)), result)


def may_be_lacking(name: str, error: str) -> bool:
    """Whether the CPU's kernel has refused a type that a GPU's takes. Neither solves equations in half precision."""
    is_about_type = "not implemented for" in error or "Unsupported dtype" in error or "doesn't support tensors" in error
    return is_about_type and not any(part in name for part in ("linalg", "cholesky", "solve", "geqrf", "ormqr"))
