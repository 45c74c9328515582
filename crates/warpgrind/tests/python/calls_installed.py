"""Asks an installed library for a launch with too many threads in a block."""

import pathlib
import sys

import cupy as cp

sys.path.append(str(pathlib.Path(__file__).parent / "site-packages"))
import installed_kernels


def prepare(values):
    installed_kernels.fill(values, 2048)  # BUG


prepare(cp.empty(2048, dtype=cp.float32))
