"""Triton's matrix products through tensor descriptors, made on the host and on the device."""

import sys

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# clean: host, device
M, N, K = 384, 264, 200
BLOCK = 64


@triton.jit
def accumulate(a, b, c, depth, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(0, depth, BLOCK):
        total = tl.dot(a.load([row, step]), b.load([column, step]).T, total)
    c.store([row, column], total.to(tl.float16))


@triton.jit
def with_own_descriptors(a, b, c, rows, columns, depth, BLOCK: tl.constexpr):
    a = tl.make_tensor_descriptor(a, [rows, depth], [depth, 1], [BLOCK, BLOCK])
    b = tl.make_tensor_descriptor(b, [columns, depth], [depth, 1], [BLOCK, BLOCK])
    c = tl.make_tensor_descriptor(c, [rows, columns], [columns, 1], [BLOCK, BLOCK])
    accumulate(a, b, c, depth, BLOCK)


a, b = (torch.randint(-2, 3, (rows, K)).half() for rows in (M, N))
expected = a.float() @ b.float().T
a, b, c = a.cuda(), b.cuda(), torch.empty(M, N, dtype=torch.float16, device="cuda")
grid = (triton.cdiv(M, BLOCK), triton.cdiv(N, BLOCK))
if sys.argv[1] == "device":
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    with_own_descriptors[grid](a, b, c, M, N, K, BLOCK)
else:
    accumulate[grid](*(TensorDescriptor.from_tensor(tensor, [BLOCK, BLOCK]) for tensor in (a, b, c)), K, BLOCK)
print("ok" if torch.equal(c.cpu().float(), expected) else "wrong")
