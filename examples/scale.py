import torch
import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def scale(x: tl.tensor, y: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, mask=i < n))


x = torch.rand(1000, device="cuda")
y = torch.empty_like(x)
scale[(4,)](x, y, 1000, BLOCK=256)
print(torch.equal(y, 2 * x))
