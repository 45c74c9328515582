"""A Triton kernel is launched again and again, while PyTorch's operations change its tensors now and then."""

import torch
import triton
import triton.language as tl


@triton.jit
def smooth(x, y, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i)
    for _ in range(200):
        value = value * 0.5 + 1.0
    tl.store(y + i, value + tl.load(x + i))


x, y = torch.zeros(4096, device="cuda"), torch.empty(4096, device="cuda")
for step in range(60):
    if step % 20 == 10:
        x[step] += step
    if step % 20 == 19:
        y[7:9].zero_()
    smooth[(16,)](x, y, BLOCK=256)
    assert torch.equal(y.cpu(), x.cpu() + 2), step
print("ok")
