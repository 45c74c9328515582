"""Fails as the operation would on a real GPU."""

from __future__ import annotations

import ctypes
import re

import torch

from .. import native
from .operands import WRITES, Call, packed

_fail = native.function("fail_operation", ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p)

# What the CPU's kernels raise about a tensor's values. A GPU's kernels assert these.
_ABOUT_VALUES = re.compile(
    r"index out of range|(index|Target) -?\d+ is out of (bounds|range)|out of range: tried to access index"
    r"|INDICES element is out of DATA bounds|target out of range|Found an invalid max index|Index \d+ .*out of bounds"
    r"|elements of \w+ should be between 0 and 1|probability tensor contains|invalid multinomial distribution"
    r"|Expected Tensor with single nonzero value|Expected p_in >= 0|Expected idx >= 0|Expected all indices"
    r"|repeats can not be negative|allocated size does not match required size|invalid Poisson rate"
    r"|not in the valid range|Number of elements of source"
)
# The parameters for which a CUDA operation takes a CPU tensor that is not a scalar.
_FROM_ANYWHERE = {"indices": ("index", "_index_put_impl_")}
_FROM_CPU = {"scalars", "input_lengths", "target_lengths", "philox_seed", "philox_offset", "cum_seq_q", "cum_seq_k"}


class Unsupported(Exception):
    """A substitute cannot compute this use of its operation."""


def cuda_error(code: int) -> Exception:
    runtime = torch.cuda.cudart()  # type: ignore[no-untyped-call]
    kind = getattr(torch, "AcceleratorError", RuntimeError)
    error: Exception = kind(f"CUDA error: {runtime.cudaGetErrorString(runtime.cudaError(code))}")
    vars(error)["error_code"] = code
    return error


def is_assertion(call: Call, error: Exception) -> bool:
    return (
        call.signature.name == "_assert_async"
        and call.operands[0].shape in ((), (1,))
        or bool(_ABOUT_VALUES.search(str(error)))
    )


def failed_assertion(call: Call, error: Exception) -> Exception:
    """Reports it, which ends the context, and returns what the program is to see."""
    message = str(error).partition("\n")[0].rstrip(".")
    return cuda_error(_fail(*packed(call.head()), message.encode()))


def raise_if_out_of_memory(call: Call, error: Exception) -> None:
    """If the host has no room for a result, the device's pool has the last word."""
    wanted = re.search(r"DefaultCPUAllocator.*allocate (\d+) bytes", str(error))
    if wanted:
        torch.empty(int(wanted[1]), dtype=torch.uint8, device=torch.device("cuda", call.device))
        raise refusal(call, f"the host has no room for its {wanted[1]} bytes") from None


def require_floating_point(call: Call) -> None:
    """The CPU multiplies matrices of integers too."""
    dtype = call.operands[0].dtype
    if not (dtype.is_floating_point or dtype.is_complex):
        kind = torch.storage._dtype_to_storage_type_map()[dtype].removesuffix("Storage")
        raise NotImplementedError(f"\"{call.signature.name}_cuda\" not implemented for '{kind}'")


def refusal(call: Call, why: str) -> Exception:
    """Reports that the virtual GPU cannot run the call, and returns what the program is to see."""
    name = f"aten::{call.signature.name}"
    native.refuse(name, why)
    return NotImplementedError(f"warpgrind's virtual GPU cannot run {name}: {why}")


def require_one_device(call: Call) -> None:
    for operand in call.foreign:
        tensor = operand.holder[operand.key]
        is_scalar = not operand.shape and not operand.role & WRITES
        is_allowed = operand.name in _FROM_CPU or call.signature.name in _FROM_ANYWHERE.get(operand.name, ())
        if not (tensor.is_cpu and (is_scalar or is_allowed)):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"cuda:{call.device} and {tensor.device}! (argument {operand.name} of aten::{call.signature.name})"
            )
