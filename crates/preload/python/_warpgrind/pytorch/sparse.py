"""Operations on sparse tensors, which are computed on copies in the host's memory."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.utils._pytree import tree_map

from .numbers import call_wrapping_numbers
from .operands import overload_named

# These only build a sparse tensor, take it apart or copy its parts, through operations on dense tensors.
_STRUCTURAL = re.compile(
    r"_?(c?c?(row|ol)_)?indices|_?values|_nnz|_?(sparse|dense)_dim|_dim[IV]|is_coalesced|_coalesced_|_sparse_\w+_with_dims"
    r"|empty|copy_|clone|zero_|resize|sparse_resize|is_pinned|_pin_memory|_validate|_convert_indices|_sparse_broadcast_to"
    r"|select|permute|unsqueeze|narrow_copy|view_as|_to_dense"
)


def has_kernel(name: str) -> bool:
    return not _STRUCTURAL.match(name)


def run_on_copies(name: str, /, *arguments: Any, **options: Any) -> Any:
    copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def download(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.is_cuda:
            if id(value) not in copies:
                copies[id(value)] = value, value.cpu()
            return copies[id(value)][1]
        return torch.device("cpu") if isinstance(value, torch.device) else value

    overload = overload_named(name)
    on_cpu, options_on_cpu = tree_map(download, (arguments, options))
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    for _, copy in copies.values():
        keys |= torch._C._dispatch_keys(copy) & torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    result = call_wrapping_numbers(overload.redispatch, keys, *on_cpu, **options_on_cpu)
    parameters = overload._schema.arguments
    given = dict(zip((it.name for it in parameters), arguments)) | options
    for parameter in parameters:
        tensor = given.get(parameter.name)
        if parameter.alias_info and parameter.alias_info.is_write and id(tensor) in copies:
            _write_back(*copies[id(tensor)])
    originals = {id(copy): original for original, copy in copies.values()}
    device = next(iter(originals.values())).device

    def upload(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return originals[id(value)] if id(value) in originals else value.to(device)

    return tree_map(upload, result)


def _write_back(tensor: torch.Tensor, values: torch.Tensor) -> None:
    if tensor.layout == torch.strided:
        tensor.resize_(values.shape).copy_(values)
    else:
        values = values.to(tensor.device)
        tensor.zero_().resize_as_sparse_(values).copy_(values)
