"""Numba kernels with one bug each. With the argument `fixed`, each has what its help asks for."""

import sys

import numpy as np
from numba import cuda, float32

FIXED = sys.argv[1:] == ["fixed"]


@cuda.jit
def add_rows(scale, rows, bias):
    i = cuda.grid(1)
    if not FIXED or i < rows.size:
        rows[i // 10, i % 10] += scale * bias[i % 10]


@cuda.jit
def reverse(values):
    spare = cuda.shared.array(64, float32)
    tile = cuda.shared.array(shape=64, dtype=float32)
    i = cuda.threadIdx.x
    spare[i] = 1
    tile[i] = values[i]
    if FIXED:
        cuda.syncthreads()
    values[i] = tile[63 - i] + spare[i]


@cuda.jit
def count(values, total):
    if FIXED:
        cuda.atomic.add(total, 0, values[cuda.grid(1)])
    else:
        total[0] += values[cuda.grid(1)]


@cuda.jit
def accumulate(sums):
    sums[cuda.grid(1)] += 1


@cuda.jit
def split(values):
    i = cuda.threadIdx.x
    if FIXED or i < 32:
        values[i] = 1
        cuda.syncthreads()
    else:
        cuda.syncthreads()
        values[i] = 2


@cuda.jit
def stage(values):
    staged = cuda.shared.array(0, float32)
    staged[cuda.threadIdx.x] = values[cuda.threadIdx.x]
    cuda.syncthreads()
    values[cuda.threadIdx.x] = staged[63 - cuda.threadIdx.x]


table = cuda.to_device(np.ones((10, 10), np.float32))
add_rows[4, 32](2.0, table, np.ones(10, np.float32))
line = cuda.to_device(np.arange(64, dtype=np.float32))
reverse[1, 64](line)
count[2, 32](np.arange(64, dtype=np.int32), np.zeros(1, np.int32))
fresh = cuda.device_array(64, np.float64)
if FIXED:
    fresh.copy_to_device(np.zeros(64))
accumulate[1, 64](fresh)
split[1, 64](line)
stage[1, 64, 0, 256 if FIXED else 0](line)
first, second = cuda.stream(), cuda.stream()
accumulate[1, 64, first](line)
if FIXED:
    done = cuda.event()
    done.record(first)
    done.wait(second)
accumulate[1, 64, second](line)
cuda.synchronize()
print("ok")
