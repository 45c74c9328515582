"""NVIDIA Warp, which has its own copy of NVRTC."""

from __future__ import annotations

import sys
from typing import Any


def keep_lines(warp: Any) -> None:
    """A cubin with line information holds its PTX. The option is part of the key of Warp's cache."""
    warp.config.lineinfo = True
    # Warp loads its library late, when the script's kernels have already copied the option into their modules.
    context = sys.modules.get("warp._src.context") or sys.modules["warp.context"]
    for module in context.user_modules.values():
        module.options["lineinfo"] = True
