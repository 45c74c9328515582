"""The functions that the preloaded library exports to this package."""

from __future__ import annotations

import ctypes
from typing import Any


def function(name: str, result: Any, *parameters: Any, may_wait: bool = False) -> Any:
    """`warpgrind_NAME`. Other Python threads run during the call only if it `may_wait`."""
    prototype = ctypes.CFUNCTYPE if may_wait else ctypes.PYFUNCTYPE
    return prototype(result, *parameters)((f"warpgrind_{name}", ctypes.pythonapi))


def is_virtual() -> bool:
    """Whether kernels run on the virtual GPU."""
    return bool(function("is_virtual", ctypes.c_bool)())


def refuse(name: str, reason: str | None = None) -> None:
    """Reports that `name` is not supported, at the user's line. The run goes on, and ends with exit code 87."""
    function("refuse", None, ctypes.c_char_p, ctypes.c_char_p)(name.encode(), reason.encode() if reason else None)


def list_as_unadapted(module: str, error: str) -> None:
    function("unadapted", None, ctypes.c_char_p, ctypes.c_char_p)(module.encode(), error.encode(errors="replace"))
