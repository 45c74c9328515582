"""Scenarios for `warpgrind profile`. Each kernel must get its time, and a line of this file."""

import sys

import torch
import triton
import triton.language as tl


def training_step():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.LazyLinear(10))
    images, labels = torch.randn(64, 3, 32, 32, device="cuda"), torch.randint(10, (64,), device="cuda")
    model.cuda()(images)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[-1] < losses[0]


@triton.jit
def add_row_sums(rows, sums, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    tl.atomic_add(sums + row, tl.sum(tl.load(rows + row * WIDTH + tl.arange(0, WIDTH))))


def triton_rows():
    rows, sums = torch.ones(4096, 1024, device="cuda"), torch.zeros(4096, device="cuda")
    for _ in range(3):
        add_row_sums[(4096,)](rows, sums, 1024)
    return bool((sums == 3 * 1024).all())


print("ok" if globals()[sys.argv[1]]() else "wrong")
