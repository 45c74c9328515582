"""CuPy and Numba on a real GPU. `check` says what the marks mean."""

import sys

import cupy
import numpy

# numba-cuda 0.30 still looks for this name, which NumPy 2.5 has dropped.
numpy.row_stack = numpy.vstack
from numba import cuda

ONES = 'extern "C" __global__ void ones(float *out) { out[threadIdx.x] = 1; }'  # cupy_overrun: out-of-bounds


@cuda.jit
def ones(out):
    out[cuda.threadIdx.x] = 1  # numba_overrun: out-of-bounds


def cupy_overrun():
    arrays = [cupy.zeros(1000, "f") for _ in range(3)]
    cupy.RawKernel(ONES, "ones")((1,), (1024,), (arrays[1],))
    cupy.cuda.Device().synchronize()


def cupy_arrays():
    host = numpy.random.default_rng(0).random((301, 77), "f")

    def compute(array):
        return (array[::-1, 3:].T * 2 + array[:, :-3].T).cumsum(1).max(0)[array[:, 0] > 0.5]

    return numpy.allclose(compute(cupy.asarray(host)).get(), compute(host), rtol=1e-4)


def numba_kernel(threads=1000):
    out = cuda.to_device(numpy.zeros(1000, "f"))
    ones[1, threads](out)
    return out.copy_to_host().sum() == 1000


def numba_overrun():
    numba_kernel(1024)


# clean: cupy_arrays, numba_kernel
try:
    print("ok" if globals()[sys.argv[1]]() else "wrong")
except Exception as error:  # noqa: BLE001 (each version of Numba raises a class of its own)
    print("ok" if "illegal" in str(error).lower() else repr(error))
