"""Lets JAX find the virtual GPU."""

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
