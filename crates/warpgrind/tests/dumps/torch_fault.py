"""A Triton kernel that stores far outside its tensor. The recorded dump has the number of that line."""

import torch
import triton
import triton.language as tl


@triton.jit
def fill(out, stride, value, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK).to(tl.int64) * stride, value)


fill[(1,)](torch.empty(128, device="cuda"), (1 << 36) + 1, 1.5, BLOCK=128)
torch.cuda.synchronize()
