"""Runs a function just after a module has been imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def after_import(name: str, function: Callable[[ModuleType], None]) -> None:
    """The module may be imported later, be in the middle of its import, or be there already."""
    _waiting.setdefault(name, []).append(function)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if name in sys.modules:
        spec = sys.modules[name].__spec__
        if spec and getattr(spec, "_initializing", False):
            _watch(spec, name)
        else:
            _imported(name)


def _imported(name: str) -> None:
    # A module whose import has failed is gone, and may be imported again.
    if name in sys.modules:
        for function in _waiting.pop(name, []):
            function(sys.modules[name])


def _watch(spec: ModuleSpec, name: str) -> None:
    """importlib marks the end of an import on the spec. Unlike a wrapped loader, this serves one that has begun."""
    plain: Any = type(spec)

    def set_attribute(self: ModuleSpec, attribute: str, value: object) -> None:
        plain.__setattr__(self, attribute, value)
        if attribute == "_initializing" and not value:
            self.__class__ = plain
            _imported(name)

    spec.__class__ = type(plain.__name__, (plain,), {"__setattr__": set_attribute})


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others: list[Any] = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        for finder in others[others.index(cls) + 1 :]:
            spec: ModuleSpec | None = finder.find_spec(name, path, target)
            if spec:
                _watch(spec, name)
                return spec
        return None
