"""Bugs under `torch.compile`, and in the library that the argument names. Its kernel has no guard and no stream."""

import ctypes
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def copy(x, y, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < 100))


@torch.compile
def with_own_kernel(x):
    y = torch.empty_like(x)
    copy[(1,)](x, y, BLOCK=128)
    return y


@torch.compile(mode="max-autotune-no-cudagraphs")
def row_sums(a):
    return (a @ a).relu().sum(1)


class Spy(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        seen.append(function.__name__)
        return function(*arguments, **options or {})


with_own_kernel(torch.ones(100, device="cuda"))
fresh = torch.empty(64, 100, device="cuda")
torch.compile(lambda x: x * 2 + 1)(fresh)
sums = row_sums(torch.ones(64, 64, device="cuda", dtype=torch.float16))

run, seen = ctypes.CDLL(sys.argv[1]).run, []
run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]
square = torch.ones(10, 10, device="cuda")
doubled = torch.empty_like(square)
with Spy():
    run(square.data_ptr(), doubled.data_ptr(), 100)
with torch.cuda.stream(torch.cuda.Stream()):
    line = torch.ones(64, device="cuda")
    run(line.data_ptr(), doubled.data_ptr(), 64)
torch.cuda.synchronize()
print("ok" if sums.tolist() == [4096] * 64 and seen == ["data_ptr", "data_ptr"] else "wrong")
