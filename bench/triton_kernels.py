#!/usr/bin/env python3
"""Times a matrix product and an attention in Triton under warpgrind, beside the bare GPU or PyTorch on the CPU."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable

import torch
import triton
import triton.language as tl

Workload = tuple[Callable[[], None], torch.Tensor, torch.Tensor]  # a launch, its result, and what that should be


@triton.jit  # type: ignore[untyped-decorator]
def product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    steps = tl.arange(0, DEPTH)
    left, right = a + rows * k + steps[None, :], b + steps[:, None] * n + columns
    total = tl.zeros((TILE, TILE), tl.float32)
    for done in range(0, k, DEPTH):
        x = tl.load(left, mask=(rows < m) & (steps[None, :] < k - done), other=0.0)
        y = tl.load(right, mask=(steps[:, None] < k - done) & (columns < n), other=0.0)
        total = tl.dot(x, y, total)
        left += DEPTH
        right += DEPTH * n
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), mask=(rows < m) & (columns < n))


@triton.jit  # type: ignore[untyped-decorator]
def attend(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, length: tl.tensor, WIDTH: tl.constexpr, TILE: tl.constexpr
) -> None:
    """Causal, with a running softmax."""
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, WIDTH)
    head = tl.program_id(1) * length * WIDTH + columns[None, :]
    queries = tl.load(q + head + rows[:, None] * WIDTH)
    peak, weight = tl.full((TILE,), -1e30, tl.float32), tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * TILE, 64):
        seen = first + tl.arange(0, 64)
        scores = tl.dot(queries, tl.trans(tl.load(k + head + seen[:, None] * WIDTH))) * WIDTH**-0.5
        scores = tl.where(rows[:, None] >= seen[None, :], scores, -1e30)
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        values = tl.load(v + head + seen[:, None] * WIDTH)
        total = tl.dot(shares.to(tl.float16), values, total * decay[:, None])
        peak, weight = higher, weight * decay + tl.sum(shares, 1)
    tl.store(out + head + rows[:, None] * WIDTH, (total / weight[:, None]).to(tl.float16))


def matmul(size: int, dtype: torch.dtype, tile: int, depth: int) -> Workload:
    a, b, c = (torch.randn(size, size, device="cuda", dtype=dtype) for _ in range(3))
    launch = product[triton.cdiv(size, tile), triton.cdiv(size, tile)]
    return lambda: launch(a, b, c, size, size, size, tile, depth), c, a @ b


def attention(heads: int, length: int, width: int, tile: int) -> Workload:
    q, k, v, out = (torch.randn(heads, length, width, device="cuda", dtype=torch.float16) for _ in range(4))
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return lambda: attend[length // tile, heads](q, k, v, out, length, width, tile), out, expected


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "matmul": lambda: matmul(4096, torch.float16, 128, 64),
    "matmul-tf32": lambda: matmul(2048, torch.float32, 64, 32),
    "attention": lambda: attention(32, 4096, 64, 128),
}
# For the virtual GPU.
SMALL_WORKLOADS: dict[str, Callable[[], Workload]] = {
    "matmul": lambda: matmul(1024, torch.float16, 128, 64),
    "attention": lambda: attention(4, 1024, 64, 128),
}


def median_time(work: Callable[[], object], runs: int) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=runs))


def measure(name: str, is_small: bool) -> float:
    """The median time of a launch and its synchronisation."""
    launch, result, expected = (SMALL_WORKLOADS if is_small else WORKLOADS)[name]()

    def launch_and_wait() -> None:
        launch()
        torch.cuda.synchronize()

    seconds = median_time(launch_and_wait, 7 if is_small else 21)
    if (result - expected).abs().max() > 0.01 * expected.abs().max():
        sys.exit(f"{name}: the result is wrong")
    return seconds


def measure_on_cpu() -> dict[str, float]:
    """The small workloads in floats, by PyTorch's own kernels for the CPU."""
    (a, b), (q, k, v) = torch.randn(2, 1024, 1024), torch.randn(3, 1, 4, 1024, 64)
    attend_on_cpu = torch.nn.functional.scaled_dot_product_attention
    return {
        "matmul": median_time(lambda: a @ b, 21),
        "attention": median_time(lambda: attend_on_cpu(q, k, v, is_causal=True), 21),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--virtual", action="store_true", help="smaller sizes on the virtual GPU, beside the CPU")
    parser.add_argument("warpgrind", nargs=argparse.REMAINDER, help="the command and its options; none for raw times")
    options = parser.parse_args()
    checker, names = options.warpgrind, SMALL_WORKLOADS if options.virtual else WORKLOADS
    bare = measure_on_cpu() if options.virtual and checker else {name: measure(name, options.virtual) for name in names}
    if not checker:
        return print(json.dumps(bare))
    command = [*checker, "--backend", "gpu", sys.executable, __file__]
    if options.virtual:
        command = [*checker, "--backend", "cpu", "--run-repeats", sys.executable, __file__, "--virtual"]
    checked = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{'':12}{'ours, ms':>10}{'bare, ms':>10}{'ratio':>8}")
    for name, seconds in bare.items():
        print(f"{name:12}{1000 * checked[name]:10.3f}{1000 * seconds:10.3f}{checked[name] / seconds:8.2f}")


if __name__ == "__main__":
    main()
