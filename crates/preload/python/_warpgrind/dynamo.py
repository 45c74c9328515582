"""The front end of `torch.compile`."""

from __future__ import annotations

from typing import Any


def hide_package(rules: Any) -> None:
    """Dynamo would otherwise compile this package's functions as if they were the program's."""
    if hasattr(rules, "SKIP_DIRS") and hasattr(rules, "_recompile_re"):
        rules.SKIP_DIRS.append(hide_package.__code__.co_filename.partition("/")[0] + "/")
        rules._recompile_re()
