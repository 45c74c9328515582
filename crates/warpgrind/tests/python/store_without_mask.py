"""A Triton store has no mask and lands in the next tensor. It must be `out-of-bounds` at the marked line."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_one(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n, other=0.0) + 1)  # BUG


x = torch.ones(100).cuda()
y = torch.empty_like(x)
neighbour = torch.full((100,), 7.0).cuda()
add_one[(1,)](x, y, 100, BLOCK=256)
print(neighbour.cpu()[:3])
