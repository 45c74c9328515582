"""Which elements of which tensors a call of one of ATen's operations reads and writes."""

from __future__ import annotations

import ctypes
import functools
from array import array
from typing import Any, NamedTuple

import torch

from .. import native

# A role is one way of reading, perhaps with WRITES. `rules::elements::Reading` explains them.
NOTHING, USES, MOVES, USES_SOME, WRITES = 0, 1, 2, 3, 4

# These launch no kernel.
WITHOUT_KERNEL = {
    *("empty", "empty_strided", "resize_", "set_", "is_set_to", "record_stream", "_efficientzerotensor", "as_strided"),
    *("view", "view_as_real", "view_as_complex", "unfold", "_reshape_alias", "_nested_view_from_buffer"),
    *("_local_scalar_dense", "_fused_sdp_choice"),
}
# These have one kernel for all devices, which launches CUDA's without the dispatcher.
WITH_SHARED_KERNEL = ("copy_", "_convolution", "mode.values")

# A subclass may have overridden these methods.
_BASE: Any = torch._C.TensorBase

# The operations that write their first argument without reading it.
_OVERWRITING = {
    *("fill_", "zero_", "copy_", "_foreach_zero_", "_foreach_copy_", "bernoulli_", "cauchy_", "exponential_"),
    *("geometric_", "log_normal_", "normal_", "random_", "uniform_", "_philox_normal_", "_philox_randint_"),
    "_philox_uniform_",
}
# The operations that only move data, and the parameters whose values they move.
MOVING = {
    **dict.fromkeys(("copy_", "_foreach_copy_"), ("src",)),
    **dict.fromkeys(("cat", "_chunk_cat"), ("tensors",)),
    **dict.fromkeys(("index", "index_select", "gather", "take", "masked_select", "flip", "roll"), ("self",)),
    **dict.fromkeys(("tril", "triu", "channel_shuffle", "split_with_sizes_copy", "_foreach_clone"), ("self",)),
    **dict.fromkeys((f"{how}_pad{rank}d" for how in ("reflection", "replication") for rank in "123"), ("self",)),
    **dict.fromkeys(("tril_", "triu_"), ("self",)),
    **dict.fromkeys(("masked_fill_", "index_fill_", "fill_"), ("self", "value")),
    **dict.fromkeys(("index_copy", "index_copy_", "masked_scatter_", "put_"), ("self", "source")),
    **dict.fromkeys(("scatter", "scatter_"), ("self", "src")),
    "_index_put_impl_": ("self", "values"),
    "where": ("self", "other"),
}
# With this argument, such an operation computes with the values after all.
_COMBINING = {"_index_put_impl_": "accumulate", "put_": "accumulate", "scatter": "reduce", "scatter_": "reduce"}
# These do not read `self` when `beta` is 0.
_WITH_BETA = {name + end for name in ("addmm", "addbmm", "baddbmm", "addmv", "addr") for end in ("", "_")}
# Roles that the schemas do not show.
_STATISTICS = {"running_mean": USES | WRITES, "running_var": USES | WRITES}
_SHAPED_BY_SELF = [
    f"{name.format(rank)}_backward"
    for name in (
        "avg_pool{}d",
        "_adaptive_avg_pool{}d",
        "max_pool{}d_with_indices",
        "reflection_pad{}d",
        "replication_pad{}d",
    )
    for rank in "123"
]
_GROUPS = dict.fromkeys(("self", "mat2", "scale_a", "scale_b"), USES_SOME)
_SPECIAL = {
    "native_batch_norm": _STATISTICS,
    "cudnn_batch_norm": _STATISTICS,
    "batch_norm_update_stats": _STATISTICS,
    "_grouped_mm": _GROUPS,
    "_scaled_grouped_mm": _GROUPS,
    "_cummax_helper": {"values": WRITES, "indices": WRITES},
    "_cummin_helper": {"values": WRITES, "indices": WRITES},
    **{f"rrelu_with_noise{end}": {"noise": WRITES} for end in ("", "_")},
    **{name: {"self": NOTHING} for name in _SHAPED_BY_SELF},
    # These read a triangle, a diagonal or the rows that an index picks.
    **{
        name: {"self": USES_SOME}
        for name in ("linalg_solve_triangular", "linalg_cholesky_ex", "cholesky_inverse", "trace")
    },
    **{name: {"A": USES_SOME} for name in ("triangular_solve", "_linalg_eigh", "_cholesky_solve_helper")},
    **{f"nll_loss{rank}_{way}": {"self": USES_SOME} for rank in ("", "2d") for way in ("forward", "backward")},
    **{f"_embedding_bag{end}": {"weight": USES_SOME} for end in ("", "_forward_only", "_per_sample_weights_backward")},
}


@functools.cache
def overload_named(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


@functools.cache
def number_of(name: str) -> int:
    return int(native.function("number_name", ctypes.c_uint64, ctypes.c_char_p)(name.encode()))


@functools.cache
def _element(dtype: torch.dtype) -> tuple[int, int]:
    return number_of(str(dtype).removeprefix("torch.")), dtype.itemsize


class Parameter(NamedTuple):
    """One that takes a tensor or a list of them."""

    name: str
    # Its place among the positional arguments, or its keyword.
    key: int | str
    role: int
    is_list: bool
    is_out: bool


class Signature:
    """What is the same in all calls of an overload."""

    def __init__(self, overload: Any) -> None:
        schema = overload._schema
        self.overload = overload
        self.name: str = schema.name.partition("::")[2]
        self.number = number_of(schema.name)
        self.keys = {it.name: it.name if it.kwarg_only else place for place, it in enumerate(schema.arguments)}
        self.defaults = {it.name: it.default_value for it in schema.arguments}
        self.parameters = [self._parameter(it) for it in schema.arguments if "Tensor" in str(it.type)]
        self.has_variable_roles = self.name in _WITH_BETA or self.name in _COMBINING or "training" in self.keys
        self.has_variable_roles |= self.name == "convolution_backward" or "include_self" in self.keys

    def _parameter(self, argument: Any) -> Parameter:
        name, writes = argument.name, bool(argument.alias_info and argument.alias_info.is_write)
        if argument.is_out or (name == "self" and self.name in _OVERWRITING):
            role = WRITES
        else:
            role = (MOVES if name in MOVING.get(self.name, ()) else USES) | (WRITES if writes else 0)
        role = _SPECIAL.get(self.name, {}).get(name, role)
        return Parameter(name, self.keys[name], role, "List" in str(argument.type), argument.is_out)


class Operand:
    """A CUDA tensor of a call. It does not keep the tensor alive, so a graph may keep it."""

    __slots__ = ("address", "dtype", "holder", "key", "name", "role", "shape", "strides")

    def __init__(self, tensor: torch.Tensor, name: str, role: int, holder: Any = None, key: int | str = 0) -> None:
        self.name, self.role, self.holder, self.key = name, role, holder, key
        self.address, self.dtype = _BASE.data_ptr(tensor), tensor.dtype
        self.shape: tuple[int, ...] = _BASE.size(tensor)
        self.strides: tuple[int, ...] = _BASE.stride(tensor)

    def words(self, offsets: torch.Tensor | None = None) -> tuple[int, ...]:
        """As `preload/src/python/operands.rs` reads them. `offsets` are elements at each of which the layout starts."""
        picked = (0, 0) if offsets is None else (offsets.data_ptr(), len(offsets))
        head = (self.role, number_of(self.name), *_element(self.dtype), self.address, *picked, len(self.shape))
        return (*head, *self.shape, *self.strides)


class Call:
    """The arguments of one call, in lists and a dictionary whose tensors may be replaced."""

    __slots__ = ("arguments", "device", "foreign", "operands", "options", "signature", "stream", "tensors")

    def __init__(self, signature: Signature, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.signature, self.arguments, self.options = signature, list(arguments), dict(options)
        self.operands: list[Operand] = []
        # The tensor of each operand.
        self.tensors: list[torch.Tensor] = []
        # The tensors that are not on the first operand's device, as operands.
        self.foreign: list[Operand] = []
        self.device = -1
        for name, key, role, is_list, _ in signature.parameters:
            holder: Any = self.options if isinstance(key, str) else self.arguments
            try:
                value = holder[key]
            except LookupError:
                continue
            if is_list and value:
                items = holder[key] = list(value)
                for place in range(len(items)):
                    self._add(items, place, name, role)
            else:
                self._add(holder, key, name, role)
        if self.device < 0:
            asked = options.get("device")
            self.device = torch.cuda.current_device() if asked is None or asked.index is None else asked.index
        self.stream: int = torch._C._cuda_getCurrentRawStream(self.device)
        if signature.has_variable_roles:
            self._refine_roles()

    def _add(self, holder: Any, key: int | str, name: str, role: int) -> None:
        tensor = holder[key]
        if not isinstance(tensor, torch.Tensor):
            return
        device = tensor.get_device()
        if self.device < 0:
            self.device = device
        if device >= 0 and device == self.device:
            self.operands.append(Operand(tensor, name, role, holder, key))
            self.tensors.append(tensor)
        else:
            self.foreign.append(Operand(tensor, name, role, holder, key))

    def _refine_roles(self) -> None:
        name = self.signature.name
        combines = name in _COMBINING and self.get(_COMBINING[name])
        for operand in self.operands:
            if combines and operand.role & ~WRITES == MOVES:
                operand.role = operand.role & WRITES | USES
            elif name in _WITH_BETA and operand.name == "self" and self.get("beta") == 0:
                operand.role &= WRITES
            elif operand.name in _STATISTICS and self.get("training") is False:
                operand.role = USES
            elif operand.name == "self" and self.get("include_self") is False:
                operand.role = operand.role & WRITES | USES_SOME
            elif name == "convolution_backward" and operand.name in ("input", "weight"):
                # Each is read only for the other's gradient.
                operand.role = USES if self.get("output_mask")[operand.name == "input"] else NOTHING

    def get(self, name: str) -> Any:
        """An argument by its name, or `None` if the overload has no such parameter."""
        key = self.signature.keys.get(name)
        if isinstance(key, int) and key < len(self.arguments):
            return self.arguments[key]
        return self.options.get(name, self.signature.defaults.get(name))

    def set(self, name: str, value: Any) -> None:
        key = self.signature.keys.get(name)
        if isinstance(key, int) and key < len(self.arguments):
            self.arguments[key] = value
        else:
            self.options[name] = value

    def head(self) -> list[int]:
        return [self.signature.number, self.device, self.stream]

    def words(self) -> list[int]:
        words = self.head()
        for operand in self.operands:
            words += operand.words()
        return words


def packed(words: list[int]) -> tuple[bytes, int]:
    data = array("Q", words).tobytes()
    return data, len(data)
