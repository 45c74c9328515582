"""PyTorch."""

from __future__ import annotations

import os
from typing import Any


def adapt(cuda: Any) -> None:
    # The extensions that PyTorch builds in this process then keep their PTX and their source lines.
    os.environ["NVCC_APPEND_FLAGS"] = os.environ.get("NVCC_APPEND_FLAGS", "") + " -lineinfo"
