"""Doubles and reverses an array with Numba. With the argument `bug`, the first kernel lacks its guard."""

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


@cuda.jit
def reverse(values):
    i = cuda.grid(1)
    mine = values[i]
    cuda.cg.this_grid().sync()
    values[values.size - 1 - i] = mine


host = np.arange(1000, dtype=np.float32)
device = cuda.to_device(host)
(unguarded if sys.argv[1] == "bug" else guarded)[4, 256](device)
reverse[10, 100](device)
print("ok" if (device.copy_to_host() == host[::-1] * 2).all() else "wrong")
