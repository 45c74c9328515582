"""Finds the arrays that a launch is given, so that a report can show their names, element types and shapes.

The library calls `read` from inside the launch, and it looks at the frames that led there. So no function of a
framework is replaced, and one whose frames are not recognised only gives a plainer report.
"""

from __future__ import annotations

import ctypes
import dis
import functools
import json
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from . import native

# How many frames a framework may have between its launcher and CUDA.
MAX_LAUNCHER_DEPTH = 4
# A list that is longer holds data, not arguments.
MAX_ITEMS = 64
_OPTIMIZED, _VARIABLE_ARGUMENTS = 1, 4


class Array(NamedTuple):
    address: int
    dtype: Any
    element_size: int
    shape: tuple[int, ...]


def install(_: object) -> None:
    native.function("set_array_reader", None, ctypes.py_object)(read)


def read() -> str:
    """A list of `findings::ScriptArray`, as JSON."""
    try:
        return _encode(*_named_values(sys._getframe(1)))
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        # Another version of a framework keeps its arguments elsewhere.
        return "[]"


def _named_values(top: FrameType) -> tuple[Iterable[tuple[str, Any]], bool]:
    """The launch's arguments, and whether their names are those of the kernel's parameters."""
    frame: FrameType | None = top
    for _ in range(MAX_LAUNCHER_DEPTH):
        if frame is None:
            break
        code = frame.f_code
        if code.co_name in _LAUNCHERS:
            ending, parameters = _LAUNCHERS[code.co_name]
            if code.co_filename.endswith(ending):
                return parameters(frame), True
        frame = frame.f_back
    return _variables(top, _names_in_call(top.f_code, top.f_lasti)), False


def _triton_parameters(frame: FrameType) -> Iterable[tuple[str, Any]]:
    return list(_variable(frame, "bound_args").items())


def _inductor_parameters(frame: FrameType) -> Iterable[tuple[str, Any]]:
    return _variables(frame, frame.f_code.co_varnames[: frame.f_code.co_argcount])


def _numba_parameters(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """Numba copies a host's array for the launch, so addresses are taken from the words that it passes."""
    code = _variable(frame.f_back or frame, "self").py_func.__code__
    words = [getattr(word, "value", word) for word in _variable(frame, "kernelargs")]
    names = list(code.co_varnames[: code.co_argcount])
    types = _variable(frame, "self").argument_types
    if code.co_flags & _VARIABLE_ARGUMENTS:
        names += [f"{code.co_varnames[len(names)]}[{index}]" for index in range(len(types) - len(names))]
    at = 0

    def arrays(name: str, type_: Any) -> Iterator[tuple[str, Any]]:
        nonlocal at
        if hasattr(type_, "ndim"):
            # An array is passed as two null pointers, its size, its element's size, its address, shape and strides.
            _, _, _, element_size, address, *shape = words[at : at + 5 + type_.ndim]
            yield name, Array(int(address), getattr(type_.dtype, "name", "record"), element_size, tuple(shape))
            at += 5 + 2 * type_.ndim
        elif hasattr(type_, "types"):
            for index, member in enumerate(type_.types):
                yield from arrays(f"{name}[{index}]", member)
        else:
            at += 2 if type_.name.startswith("complex") else 1

    found = [array for name, type_ in zip(names, types) for array in arrays(name, type_)]
    return iter(found if at == len(words) else ())


def _tilelang_parameters(frame: FrameType) -> Iterable[tuple[str, Any]]:
    adapter = _variable(frame, "self")
    names, values = _buffer_names(adapter), frame.f_locals.get("tensor_list")
    if values is None:
        # The kernel's own host code allocates the results.
        names = [name for index, name in enumerate(names) if index not in adapter.result_idx]
    return zip(names, values or _variable(frame, "inputs"))


def _buffer_names(adapter: Any) -> list[str]:
    if adapter not in _BUFFER_NAMES:
        function = adapter.prim_func
        buffers = function.buffer_map
        _BUFFER_NAMES[adapter] = [str((buffers[it] if it in buffers else it).name) for it in function.params]  # noqa: SIM401
    return _BUFFER_NAMES[adapter]


_BUFFER_NAMES: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()

# By a launcher's name: how its file's name ends, and how its frame gives the kernel's parameters.
_LAUNCHERS: dict[str, tuple[str, Callable[[FrameType], Iterable[tuple[str, Any]]]]] = {
    "run": ("/triton/runtime/jit.py", _triton_parameters),
    "launcher": ("<string>", _inductor_parameters),
    "func": ("/tilelang/jit/adapter/tvm_ffi.py", _tilelang_parameters),
    "launch": ("/numba/cuda/dispatcher.py", _numba_parameters),
}


@functools.lru_cache(maxsize=1024)
def _names_in_call(code: CodeType, offset: int) -> tuple[str, ...]:
    """The variables that are loaded from the first line of the call at `offset` on."""
    starts, line, loads = dict(dis.findlinestarts(code)), 0, []
    for instruction in dis.get_instructions(code):
        if instruction.offset > offset:
            break
        line = starts.get(instruction.offset) or line
        if any(f"LOAD_{scope}" in instruction.opname for scope in ("FAST", "DEREF", "NAME", "GLOBAL")):
            names = instruction.argval
            loads += [(line, name) for name in (names if isinstance(names, tuple) else [names])]
    return tuple(dict.fromkeys(name for at, name in loads if at >= line))


def _variables(frame: FrameType, names: Iterable[str]) -> list[tuple[str, Any]]:
    scope, code = frame.f_locals, frame.f_code
    values = [(name, scope[name] if name in scope else frame.f_globals.get(name)) for name in names]
    # Before Python 3.13 this is a copy that stays with the frame, and would keep arrays alive after their `del`.
    # If the program holds it too, from `locals()`, it stays as it is.
    if code.co_flags & _OPTIMIZED and type(scope) is dict and sys.getrefcount(scope) <= 3:
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            scope.pop(name, None)
    return values


def _variable(frame: FrameType, name: str) -> Any:
    """For a framework's own frame, which ends with the launch."""
    return frame.f_locals[name]


def _encode(values: Iterable[tuple[str, Any]], is_parameter: bool) -> str:
    entries = []
    for name, value in values:
        for part, array in _arrays(name, value):
            entries.append(f"{_head(part, is_parameter, *array[1:])}{array.address}}}")
    return f"[{','.join(entries)}]"


@functools.lru_cache(maxsize=4096)
def _head(name: str, is_parameter: bool, dtype: Any, element_size: int, shape: tuple[int, ...]) -> str:
    array = {"element": str(dtype).rpartition(".")[2], "element_size": element_size, "shape": list(shape)}
    return json.dumps({"name": name, "is_parameter": is_parameter, "array": array})[:-1] + ', "address": '


def _arrays(name: str, value: Any) -> list[tuple[str, Array]]:
    reader = _reader(type(value))  # type: ignore[arg-type]
    if reader:
        array = reader(value)
        return [(name, array)] if array else []
    if isinstance(value, (tuple, list)) and len(value) <= MAX_ITEMS:
        readers = [(index, _reader(type(item)), item) for index, item in enumerate(value)]  # type: ignore[arg-type]
        items = [(index, reader(item)) for index, reader, item in readers if reader]
        return [(f"{name}[{index}]", array) for index, array in items if array]
    return []


def _tensor(tensor: Any) -> Array | None:
    # The program's own modes and subclasses must not see these calls.
    with sys.modules["torch"]._C.DisableTorchFunction():
        try:
            return Array(tensor.data_ptr(), tensor.dtype, tensor.element_size(), tensor.shape)
        except RuntimeError:
            # A sparse or a wrapped tensor has no address.
            return None


def _wrapped(wrapper: Any) -> Array | None:
    reader = _reader(type(wrapper.base))  # type: ignore[arg-type]
    return reader(wrapper.base) if reader else None


# By the package and the name of a class.
_READERS: dict[tuple[str, str], Callable[[Any], Array | None]] = {
    ("_warpgrind", "Array"): lambda array: array,
    ("torch", "Tensor"): _tensor,
    ("cupy", "ndarray"): lambda array: Array(array.data.ptr, array.dtype, array.itemsize, array.shape),
    ("triton", "TensorDescriptor"): _wrapped,
    ("triton", "TensorWrapper"): _wrapped,
}


@functools.lru_cache(maxsize=256)
def _reader(type_: type) -> Callable[[Any], Array | None] | None:
    keys = ((str(base.__module__).partition(".")[0], base.__name__) for base in type_.__mro__)
    return next((_READERS[key] for key in keys if key in _READERS), None)
