"""Triton's compiler."""

from __future__ import annotations

import hashlib
import os
import re
from typing import Any

_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LINE_DIRECTIVE = re.compile(r"^\s*\.loc\s.*\n", re.MULTILINE)


def keep_lines(compiler: Any) -> None:
    """Triton 3.9 counts the source line up within a load's inline assembly, which would blame a later line."""
    backend = getattr(compiler, "CUDABackend", None)
    if backend is None or not hasattr(backend, "make_ptx") or isinstance(vars(backend).get("make_ptx"), staticmethod):
        return
    make_ptx = backend.make_ptx

    def make_ptx_with_true_lines(*arguments: Any, **options: Any) -> Any:
        return without_lines_in_assembly(make_ptx(*arguments, **options))

    backend.make_ptx = make_ptx_with_true_lines


def keep_files(jit: Any) -> None:
    """Triton's cache ignores where a function's source lies, so a moved script would be blamed at its old place."""
    owner = next((it for it in jit.JITFunction.__mro__ if isinstance(vars(it).get("cache_key"), property)), None)
    if owner is None:
        return
    key_of = vars(owner)["cache_key"].fget

    def key_with_file(function: Any) -> str:
        file = os.fsencode(os.path.abspath(function.fn.__code__.co_filename))
        return hashlib.sha256(key_of(function).encode() + file).hexdigest()

    owner.cache_key = property(key_with_file)


def without_lines_in_assembly(ptx: str) -> str:
    """The directive before each piece of inline assembly then holds for all of it."""
    return _INLINE_ASSEMBLY.sub(lambda assembly: _LINE_DIRECTIVE.sub("", assembly[0]), ptx)
