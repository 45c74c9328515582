"""A suite in which some tests need what the virtual GPU does not support."""

import cupy as cp
import pytest

module = cp.RawModule(
    code="""
    extern "C" __global__ void fill(int *out, int reaches) {
      int value = 1;
      if (reaches) asm volatile("vmad.u32.u32.u32.shr7 %0, %0, %0, %0;" : "+r"(value));
      out[threadIdx.x] = value;
    }
    """
)


def fill(reaches):
    out = cp.empty(32, dtype=cp.int32)
    module.get_function("fill")((1,), (32,), (out, cp.int32(reaches)))
    return int(out.sum())


@pytest.mark.parametrize("attempt", [1, 2])
def test_instruction(attempt):
    fill(1)


def test_call():
    cp.cuda.runtime.ipcGetMemHandle(cp.empty(8).data.ptr)


def test_library():
    cp.linalg.cholesky(cp.eye(4))


def test_operation():
    from _warpgrind import native

    native.refuse("aten::example", "it has no CPU kernel")


def test_afterwards():
    assert fill(0) == 32
