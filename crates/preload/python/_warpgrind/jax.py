"""Lets JAX find the virtual GPU, and has its compiler keep the PTX."""

from __future__ import annotations

import os
from typing import Any

from . import native


def show_device(hardware: Any) -> None:
    if native.is_virtual():
        # JAX looks for the driver's files in /dev before it asks CUDA.
        hardware.has_visible_nvidia_gpu = lambda: True
        # Its check of the libraries' versions starts CUPTI, which needs the real driver.
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")


def adapt_compiler(_: Any) -> None:
    """XLA reads these when it starts. Of two equal flags the last wins, so the user's come after ours."""
    # A cubin with line information holds its PTX.
    flags = ["--xla_gpu_generate_line_info=true"]
    if native.is_virtual():
        # Timings mean nothing here.
        flags.append("--xla_gpu_autotune_level=0")
        # Without the pool, each array has its own bounds.
        os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")
    own = os.environ.get("XLA_FLAGS", "")
    # Anything else is the name of a file of flags.
    if not own.strip() or own.lstrip().startswith("-"):
        os.environ["XLA_FLAGS"] = " ".join([*flags, own])
