"""Triton kernels with one bug each, and two correct ones. With the argument `fixed`, each has what its help asks for."""

import sys

import torch
import triton
import triton.language as tl

FIXED = tl.constexpr(sys.argv[1:] == ["fixed"])


@triton.jit
def add_one(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if FIXED:
        tl.store(y + i, tl.load(x + i, mask=i < n, other=0.0) + 1, mask=i < n)
    else:
        tl.store(y + i, tl.load(x + i, mask=i < n, other=0.0) + 1)


@triton.jit
def copy_rows(WIDTH: tl.constexpr, stride, pair, rows):
    row, columns = tl.program_id(0), tl.arange(0, WIDTH)
    values = tl.load(
        pair[0] + row * stride + columns,
        mask=(row < rows if FIXED else row <= rows) & (columns < stride),
    )
    tl.store(pair[1] + row * WIDTH + columns, values)


@triton.jit
def accumulate(sums, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(sums + i, tl.load(sums + i) + 1)


@triton.jit
def add_up(x, total, BLOCK: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    if FIXED:
        tl.atomic_add(total, part)
    else:
        tl.store(total, tl.load(total) + part)


@triton.jit
def reverse(line, result, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(line + i, i)
    if FIXED:
        tl.debug_barrier()
    tl.store(result + i, tl.load(line + BLOCK - 1 - i))


@triton.jit
def dot(x, y, result, BLOCK: tl.constexpr):
    """Correct. Each thread stores its own copy of the sum to shared memory, and the copies differ in rounding."""
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(result + tl.program_id(0), tl.sum(tl.load(x + i) * tl.load(y + i)))


@triton.jit
def normalise(x, best, BLOCK: tl.constexpr):
    """Correct. Spare warps load, reduce and branch on what the first ones overwrite, but they store nothing."""
    i = tl.arange(0, BLOCK)
    values = tl.load(x + i)
    tl.store(best, tl.min(tl.where(values > 0, i, BLOCK)))
    total = tl.log(tl.sum(tl.exp(values)))
    tl.store(x + i, tl.load(x + i, cache_modifier=".cg") - total)


noise = torch.randn(2, 64 * 64, generator=torch.manual_seed(0)).cuda()
dot[(64,)](noise[0], noise[1], torch.empty(64, device="cuda"), BLOCK=64, enable_fp_fusion=True)
for block in [8, 64]:
    normalise[(1,)](noise, torch.empty(1, dtype=torch.int32, device="cuda"), BLOCK=block, num_warps=8)
ones = torch.ones(100).cuda()
twos = torch.empty_like(ones)
add_one[(1,)](ones, twos, 100, BLOCK=256)
matrix = torch.ones(6, 10, dtype=torch.float16).cuda()
copy_rows[(7,)](16, 10, (matrix, torch.empty(7, 16, dtype=torch.float16, device="cuda")), rows=6)
fresh = torch.empty(128, device="cuda")
if FIXED:
    fresh.copy_(torch.zeros(128))
accumulate[(1,)](fresh, BLOCK=128)
add_up[(4,)](torch.arange(128.0).cuda(), torch.zeros(1).cuda(), BLOCK=32)
line = torch.zeros(128, dtype=torch.int32).cuda()
reverse[(1,)](line, torch.empty_like(line), BLOCK=128)
side = torch.cuda.Stream()
accumulate[(1,)](line, BLOCK=128)
if FIXED:
    side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    accumulate[(1,)](line, BLOCK=128)
torch.cuda.synchronize()
print("ok")
