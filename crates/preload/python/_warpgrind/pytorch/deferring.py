"""Leaves an operation for later, when its stream is busy or is being captured into a graph."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from .. import native
from . import errors, memory, randomness
from .computing import Computation
from .isolation import isolated
from .operands import WRITES, Operand, packed

_defer = native.function("defer_operation", ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.py_object)
_META = torch.device("meta")


def _predict(call: Computation) -> Any:
    """The result on the meta device, which has shapes and no values."""
    for it in call.operands:
        it.holder[it.key] = torch.empty_strided(it.shape, it.strides, dtype=it.dtype, device=_META)
    if "device" in call.options:
        call.options["device"] = _META
    if "generator" in call.signature.keys:
        call.set("generator", None)
    try:
        return call.signature.overload(*call.arguments, **call.options)
    except Exception as error:  # noqa: BLE001
        return _rehearse(call, isinstance(error, NotImplementedError))


def _rehearse(call: Computation, lacks_meta_kernel: bool) -> Any:
    """The result for zeros. If the arguments are wrong, this raises the real kernel's exception."""
    for it in call.operands:
        it.holder[it.key] = torch.zeros(it.shape, dtype=it.dtype, device=memory.CPU)
    try:
        return call.function(*call.arguments, **call.options)
    except (RuntimeError, IndexError):
        if lacks_meta_kernel:
            raise errors.refusal(call, "its shapes cannot be told before it runs, as a graph needs") from None
        raise


def defer(call: Computation) -> Any:
    """Returns the call's results, which hold no values yet."""
    for it in call.foreign:
        it.holder[it.key] = it.holder[it.key].clone()
    # Each launch of a graph draws new numbers.
    if call.signature.is_random and not torch.cuda.is_current_stream_capturing():
        call.seed = randomness.draw_seed(call.generator, call.device)
    predicted = _predict(call)
    if call.signature.may_resize:
        call.follow_resizes()
    results: list[Operand] = []

    def allocate(like: torch.Tensor) -> torch.Tensor:
        tensor = memory.allocate_like(call.arrange(like) if call.arrange else like, call.device)
        results.append(Operand(tensor, "result", WRITES))
        return tensor

    result = call.map_result(predicted, allocate, call.given())
    call.tensors = []
    places = call.map_result(predicted, lambda _: True, {})
    status = _defer(*packed(call.head()), isolated(lambda: _take_turn(call, results, places)))
    if status:
        raise errors.cuda_error(status)
    return result


def _take_turn(call: Computation, results: list[Operand], places: Any) -> None:
    """`places` is shaped like the result, with `True` for each of the `results`."""
    try:
        call.begin()
        computed = call.map_result(call.compute(), lambda it: it, {})
        pairs = zip(_flat(places), _flat(computed))
        for result, values in zip(results, (values for place, values in pairs if place is True)):
            # The CPU leaves out some results that only a GPU's own backward pass needs.
            if values is not None and values.shape == result.shape:
                memory.write(result, values)
        call.finish(results)
    except Exception as error:  # noqa: BLE001
        # The call has long returned. What has ended the context is reported already.
        if not hasattr(error, "error_code"):
            errors.refusal(call, str(error).partition("\n")[0])


def _flat(result: Any) -> list[Any]:
    return [leaf for it in result for leaf in _flat(it)] if isinstance(result, (list, tuple)) else [result]
