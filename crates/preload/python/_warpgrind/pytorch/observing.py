"""Tells which tensors each of ATen's operations uses on a real GPU, and leaves the work to ATen's own kernels.

The observer is a kernel for `BackendSelect`, the last key before a device's own. Unlike a dispatch mode, it is not seen
by the program, by its modes or by `torch.compile`, and it serves all threads.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from .isolation import not_compiled
from .numbers import call_wrapping_numbers, guard_functions
from .operands import (
    USES_SOME,
    WITH_SHARED_KERNEL,
    WITHOUT_KERNEL,
    WRITES,
    Call,
    Operand,
    Signature,
    overload_named,
    packed,
)
from .selections import SELECTING

_KEY = torch._C.DispatchKey

_libraries: list[torch.library.Library] = []


class Observer:
    """Brackets the operations on one kind of device, and reports those that leave kernels running."""

    def __init__(
        self, device: Any, begin: Callable[[], bool], end: Callable[[], bool], report: Callable[[Call], None]
    ) -> None:
        self.device, self.begin, self.end, self.report = device, begin, end, report
        guard_functions()
        not_compiled(Observer.run)

    def install(self, library: torch.library.Library) -> None:
        registered = torch._C._dispatch_get_registrations_for_dispatch_key
        names = set(registered(self.device.name)) | {f"aten::{name}" for name in WITH_SHARED_KERNEL}
        for name in names.difference(registered("BackendSelect")):
            space, _, name = name.partition("::")
            if space == "aten" and name.partition(".")[0] not in WITHOUT_KERNEL:
                # The methods of `Library` would keep the program from registering such a kernel too.
                library.m.impl(name, "BackendSelect", functools.partial(self.run, name), True)  # type: ignore[union-attr]

    def run(self, name: str, keys: Any, /, *arguments: Any, **options: Any) -> Any:
        overload, keys = overload_named(name), keys.remove(_KEY.BackendSelect)
        if keys.highestPriorityTypeId() != self.device or not self.begin():
            return call_wrapping_numbers(overload.redispatch, keys, *arguments, **options)
        try:
            result = call_wrapping_numbers(overload.redispatch, keys, *arguments, **options)
        finally:
            is_running = self.end()
        if is_running:
            with torch._C.DisableTorchFunction():
                self.report(_finished_call(name, arguments, options, result))
        return result


@functools.cache
def _signature(name: str) -> Signature:
    signature = Signature(overload_named(name))
    if signature.name in SELECTING:
        # The indices are on the device, so the elements that they pick are not known.
        signature.parameters = [it._replace(role=USES_SOME) if it.name == "self" else it for it in signature.parameters]
    return signature


def _finished_call(name: str, arguments: tuple[Any, ...], options: dict[str, Any], result: Any) -> Call:
    """It is read afterwards, since an operation may resize what it writes."""
    call = Call(_signature(name), arguments, options)
    returns = call.signature.overload._schema.returns
    for returned, value in zip(returns, (result,) if len(returns) == 1 else result or ()):
        if not returned.alias_info:
            tensors = value if isinstance(value, (list, tuple)) else [value]
            call.operands += [Operand(it, "result", WRITES) for it in tensors if _is_plain(it)]
    return call


def _is_plain(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda and value.layout == torch.strided and not value.is_nested


def observe_later() -> None:
    """Observing is slow, so it starts only once the program uses a second stream."""
    begin, end = (native.function(f"{name}_observed", ctypes.c_bool) for name in ("begin", "end"))
    add = native.function("add_observed", None, ctypes.c_char_p, ctypes.c_size_t)
    try:
        observer = Observer(_KEY.CUDA, begin, end, lambda call: add(*packed(call.words())))
    except (AttributeError, OSError):
        # Then the work on a second stream is listed as unchecked.
        return

    @not_compiled
    def start() -> None:
        _libraries.append(torch.library.Library("aten", "IMPL"))  # type: ignore[no-untyped-call]
        observer.install(_libraries[0])

    native.function("observe_with", None, ctypes.py_object)(start)
