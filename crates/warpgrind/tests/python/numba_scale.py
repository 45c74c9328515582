"""Doubles an array in a Numba kernel. With the argument `bug`, the kernel lacks its guard."""

import sys

import numpy as np
from numba import cuda


@cuda.jit
def unguarded(values):
    i = cuda.grid(1)
    values[i] *= 2  # BUG


@cuda.jit
def guarded(values):
    i = cuda.grid(1)
    if i < values.size:
        values[i] *= 2


host = np.arange(1000, dtype=np.float32)
device = cuda.to_device(host)
(unguarded if sys.argv[1] == "bug" else guarded)[4, 256](device)
print("ok" if (device.copy_to_host() == host * 2).all() else "wrong")
