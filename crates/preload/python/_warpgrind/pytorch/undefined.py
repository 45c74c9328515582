"""Carries undefined bits through an operation that only moves data, by running it again on masks of those bits."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from .memory import CPU, view_at
from .operands import MOVES, WRITES, Call, Operand

_shadow_of = native.function("shadow_of", ctypes.c_uint64, ctypes.c_uint64)

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _shadow(operand: Operand) -> torch.Tensor | None:
    """It has a last dimension for the words of an element, and a set bit for each defined one."""
    address, size = _shadow_of(operand.address), min(operand.dtype.itemsize, 8)
    if not address or 0 in operand.shape:
        return None
    words = operand.dtype.itemsize // size
    return view_at(address, _INTEGERS[size], (*operand.shape, words), (*(it * words for it in operand.strides), 1))


def _mask(operand: Operand, is_converted: bool) -> torch.Tensor:
    """It has a set bit for each undefined one. A conversion spreads any such bit over its element."""
    shadow = _shadow(operand)
    if shadow is None:
        return torch.zeros(operand.shape, dtype=torch.int64, device=CPU)
    if is_converted or shadow.shape[-1] > 1:
        return -shadow.ne(-1).any(-1).long()
    return shadow[..., 0].bitwise_not().long()


def carry(call: Call, results: list[Operand], run: Callable[[], list[Any]]) -> None:
    """`run` calls the operation on the call's arguments, and returns a value for each of the `results`."""
    carriers = [it for it in call.operands if it.role & WRITES or it.role == MOVES]
    is_converted = len({it.dtype for it in carriers + results}) > 1
    masks = [_mask(it, is_converted) for it in carriers]
    constants = [it for it in call.foreign if it.role == MOVES]
    kept = [it.holder[it.key] for it in constants], call.get("value")
    try:
        if "value" in call.signature.keys:
            call.set("value", torch.tensor(0, device=CPU) if isinstance(call.get("value"), torch.Tensor) else 0)
        for operand in constants:
            operand.holder[operand.key] = torch.zeros(operand.shape, dtype=torch.int64, device=CPU)
        for operand, mask in zip(carriers, masks):
            operand.holder[operand.key] = mask
        written = [(it, mask) for it, mask in zip(carriers, masks) if it.role & WRITES]
        for operand, mask in [*zip(results, run()), *written]:
            shadow = _shadow(operand)
            if shadow is not None:
                shadow.copy_(mask.bitwise_not().unsqueeze(-1))
    finally:
        # A graph runs the call again.
        for operand, value in zip(constants, kept[0]):
            operand.holder[operand.key] = value
        if "value" in call.signature.keys:
            call.set("value", kept[1])
