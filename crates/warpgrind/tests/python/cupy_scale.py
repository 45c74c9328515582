"""Doubles an array in a CuPy raw kernel. With the argument `bug`, the kernel is told too large a size."""

import sys

import cupy as cp
import numpy as np

scale = cp.RawKernel(
    """
    extern "C" __global__ void scale(float *values, int size) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < size) values[i] *= 2;
    }
    """,
    "scale",
)

values = cp.arange(1000, dtype=cp.float32)
size = np.int32(1010 if sys.argv[1] == "bug" else 1000)
scale((4,), (256,), (values, size))  # BUG
print("ok" if float((values + 1).sum()) == 1000 * 1000 else "wrong")
