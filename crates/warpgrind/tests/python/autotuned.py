"""Autotuned Triton kernels. One configuration does not fit the device, and the last one overruns its tensor."""

import torch
import triton
import triton.language as tl

hooked = []


def config(block, **options):
    return triton.Config({"BLOCK": block}, pre_hook=lambda arguments: hooked.append(arguments["BLOCK"]), **options)


@triton.autotune(
    [config(16, num_warps=64), config(32, num_warps=1), config(64, num_warps=1), config(256)],
    key=[],
    reset_to_zero=["total"],
    restore_value=["x"],
)
@triton.jit
def double_and_add_up(x, total, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    doubled = 2 * tl.load(x + i)  # BUG
    tl.store(x + i, doubled, mask=i < 128)
    tl.atomic_add(total, tl.sum(doubled))


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=["n"], cache_results=True)
@triton.jit
def fill(x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, 1.0, mask=i < n)


def grid(meta):
    return (triton.cdiv(128, meta["BLOCK"]),)


x, total = torch.empty(128, device="cuda"), torch.zeros(1).cuda()
fill[grid](x, 128)
double_and_add_up[grid](x, total)
print(*hooked)
print("ok" if x.tolist() == [2] * 128 and total.item() == 256 else "wrong")
