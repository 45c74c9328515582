"""CuPy kernels with one bug each. With the argument `fixed`, each has what its help asks for."""

import sys
import weakref

import cupy as cp
import numpy as np

FIXED = sys.argv[1:] == ["fixed"]

SOURCE = r"""
extern "C" __global__ void scale(float *values, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) values[i] *= 2;
}

extern "C" __global__ void accumulate(double *sums) {
  sums[threadIdx.x] += 1;
}

extern "C" __global__ void stage(float *values) {
  extern __shared__ float staged[];
  staged[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = staged[63 - threadIdx.x];
}
"""
scale, accumulate, stage = (cp.RawKernel(SOURCE, name) for name in ["scale", "accumulate", "stage"])
shift = cp.ElementwiseKernel("raw float32 x, int32 by", "float32 y", "y = x[i + by]", "shift")


def scale_an_image():
    image = cp.asarray(np.ones((30, 20), np.float32))
    arguments = (image, np.int32(600 if FIXED else 610))
    scale((3,), (256,), arguments)
    alive = weakref.ref(image)
    del image, arguments
    assert alive() is None, "the launch has kept the array alive"


scale_an_image()
fresh = cp.zeros(64) if FIXED else cp.empty(64)
accumulate((1,), (64,), (fresh,))
line = cp.arange(64, dtype=cp.float32)
stage((1,), (64,), (line,), shared_mem=256 if FIXED else 0)
shift(line, 0 if FIXED else 1, size=64)
first, second = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
cp.cuda.Device().synchronize()
with first:
    scale((1,), (64,), (line, np.int32(64)))
if FIXED:
    second.wait_event(first.record())
with second:
    scale((1,), (64,), (line, np.int32(64)))
cp.cuda.Device().synchronize()
print("ok")
