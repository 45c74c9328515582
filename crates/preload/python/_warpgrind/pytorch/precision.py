"""Computes on half-precision tensors in single precision, as a GPU's kernels do inside."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}

# Most CPUs have no instructions for these in half precision, and take a hundred times as long.
ALWAYS_WIDENED = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "convolution", "_convolution", "convolution_backward"}


def is_narrow(dtype: torch.dtype) -> bool:
    return dtype in _WIDER


def widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(_WIDER.get(tensor.dtype, tensor.dtype))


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
