"""The elements of `self` that an index picks, for the operations that touch no others."""

from __future__ import annotations

import copy
from collections.abc import Callable

import torch

from .operands import MOVES, WRITES, Call, Operand

# The offset of each pick, and the dimensions of `self` that every pick spans.
Picks = tuple[torch.Tensor, list[int]]


def _offsets(index: torch.Tensor, whole: Operand, dimension: int) -> torch.Tensor:
    return index.long().remainder(whole.shape[dimension]) * whole.strides[dimension]


def _slices(call: Call, whole: Operand) -> Picks:
    dimension = call.get("dim") % len(whole.shape)
    return _offsets(call.get("index"), whole, dimension), [it for it in range(len(whole.shape)) if it != dimension]


def _elements(call: Call, whole: Operand) -> Picks:
    dimension, index = call.get("dim") % len(whole.shape), call.get("index")
    index = index.reshape(index.shape or 1)
    offsets = _offsets(index, whole, dimension)
    for other, count in enumerate(index.shape):
        if other != dimension:
            steps = torch.arange(count, device=index.device) * whole.strides[other]
            offsets += steps.view(-1, *[1] * (index.dim() - other - 1))
    return offsets, []


def _flat(call: Call, whole: Operand) -> Picks:
    indices = torch.unravel_index(call.get("index").remainder(torch.Size(whole.shape).numel()), whole.shape)
    return sum((index * stride for index, stride in zip(indices, whole.strides)), torch.tensor(0, device="cpu")), []


def _advanced(call: Call, whole: Operand) -> Picks:
    indices: list[torch.Tensor | None] = []
    for index in call.get("indices"):
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        indices += index.nonzero(as_tuple=True) if is_mask else [index]
    offsets = (_offsets(index, whole, place) for place, index in enumerate(indices) if index is not None)
    spanned = [place for place in range(len(whole.shape)) if place >= len(indices) or indices[place] is None]
    return sum(offsets, torch.tensor(0, device="cpu")), spanned


SELECTING: dict[str, Callable[[Call, Operand], Picks]] = {
    **dict.fromkeys(("index_select", "index_copy_", "index_add_", "index_fill_", "index_reduce_"), _slices),
    **dict.fromkeys(("gather", "scatter_", "scatter_add_", "scatter_reduce_"), _elements),
    **dict.fromkeys(("take", "put_"), _flat),
    **dict.fromkeys(("index", "_index_put_impl_"), _advanced),
}


def select(call: Call) -> tuple[list[int], torch.Tensor | None]:
    """The call's words with only the picked part of `self`, and a tensor that they point into.

    The indices must be on the CPU, and valid.
    """
    whole = call.operands[0]
    if whole.name != "self" or not whole.shape or 0 in whole.shape:
        return call.words(), None
    is_empty = isinstance(call.get("index"), torch.Tensor) and not call.get("index").numel()
    offsets, spanned = (torch.empty(0, device="cpu"), []) if is_empty else SELECTING[call.signature.name](call, whole)
    offsets = offsets.flatten().contiguous()
    part = copy.copy(whole)
    part.shape = tuple(whole.shape[it] for it in spanned) if len(offsets) else (0,)
    part.strides = tuple(whole.strides[it] for it in spanned) if len(offsets) else (1,)
    if whole.role == MOVES | WRITES or call.get("include_self") is False:
        part.role = WRITES
    words = [*call.head(), *part.words(offsets)]
    for operand in call.operands[1:]:
        words += operand.words()
    return words, offsets
