"""Imports the package from the preloaded library's memory. The library runs this file first."""

from __future__ import annotations

import ctypes
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_source = ctypes.PyDLL(None).warpgrind_source
_source.argtypes, _source.restype = [ctypes.c_char_p], ctypes.c_char_p


class Importer:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.partition(".")[0] != "_warpgrind":
            return None
        for ending in ("/__init__.py", ".py"):
            path = name.replace(".", "/") + ending
            if _source(path.encode()) is not None:
                return ModuleSpec(name, self, loader_state=path, is_package=ending != ".py")  # type: ignore[arg-type]
        return None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        path = module.__spec__.loader_state
        code = compile(_source(path.encode()), f"<warpgrind>/{path}", "exec", dont_inherit=True)
        exec(code, vars(module))  # noqa: S102


if __name__ == "__warpgrind__":
    sys.meta_path.insert(0, Importer())
    __import__("_warpgrind").install()
