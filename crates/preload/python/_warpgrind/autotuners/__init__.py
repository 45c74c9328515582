"""Autotuners on the virtual GPU.

Its timings say nothing about a real GPU, and a benchmark's hundreds of launches would take hours. So an autotuner
takes its first configuration that fits the device, or with `--all-configs` runs each of them once. No choice is kept
on disk, where it would hide the other configurations from a later run.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from .. import native

# What every configuration that works is said to take. Of equal times, an autotuner keeps the first.
MILLISECONDS = 1.0


def can_adapt(owner: object, *attributes: str) -> bool:
    """Whether kernels run on the virtual GPU, and this version of the framework has what an adapter replaces."""
    return native.is_virtual() and all(hasattr(owner, name) for name in attributes)


def checks_all() -> bool:
    return bool(native.function("checks_all_configs", ctypes.c_bool)())


def list_unchecked(kernel: str, chosen: object, others: int | None) -> None:
    """`others` is `None` for a search, which makes up configurations as it goes."""
    if others != 0:
        tell = native.function("configs_skipped", None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int)
        tell(kernel.encode(), f"`{chosen}`".encode(), -1 if others is None else others)


def spelt(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def spelt_config(config: Any) -> str:
    """For a `triton.Config`."""
    return spelt({**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages})


def run_once(function: Callable[[], object], *_: object, **options: Any) -> Any:
    """Stands in for `triton.testing.do_bench` and its kin."""
    function()
    quantiles = options.get("quantiles")
    if quantiles and len(quantiles) > 1:
        return [MILLISECONDS] * len(quantiles)
    return [MILLISECONDS] if options.get("return_mode") == "all" else MILLISECONDS
