"""PyTorch and Triton on a real GPU. `check` says what the marks mean."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def ones(out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), 1.0)  # triton_overrun: out-of-bounds


@triton.jit
def softmax(out, rows, width, BLOCK: tl.constexpr):
    cells = tl.program_id(0) * width + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < width
    row = tl.load(rows + cells, mask=inside, other=float("-inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + cells, powers / tl.sum(powers, axis=0), mask=inside)


@triton.jit
def matmul(out, left, right, n, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, TILE):
        inner = start + tl.arange(0, TILE)
        a = tl.load(left + rows[:, None] * n + inner[None, :], mask=(rows[:, None] < n) & (inner[None, :] < n), other=0)
        b = tl.load(
            right + inner[:, None] * n + columns[None, :], mask=(inner[:, None] < n) & (columns[None, :] < n), other=0
        )
        total += tl.dot(a, b)
    tl.store(out + rows[:, None] * n + columns[None, :], total, mask=(rows[:, None] < n) & (columns[None, :] < n))


@triton.jit
def statistics(sums, running, transposed, histogram, rows, BLOCK: tl.constexpr):
    cells = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    tile = tl.load(rows + tl.program_id(0) * BLOCK * BLOCK + cells)
    tl.atomic_add(sums + tl.arange(0, BLOCK), tl.sum(tile, axis=0))
    tl.store(running + tl.program_id(0) * BLOCK * BLOCK + cells, tl.cumsum(tile, axis=1))
    tl.store(transposed + tl.program_id(0) * BLOCK * BLOCK + cells, tl.trans(tl.sort(tile, dim=1)))
    tl.store(histogram + tl.program_id(0) * 8 + tl.arange(0, 8), tl.histogram(tl.argmax(tile, axis=1) % 8, 8))


@triton.jit
def attention(out, queries, keys, values, n, TILE: tl.constexpr):
    cells = tl.arange(0, TILE)[:, None] * TILE + tl.arange(0, TILE)[None, :]
    query = tl.load(queries + tl.program_id(0) * TILE * TILE + cells)
    largest, weight = tl.full((TILE,), float("-inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, TILE):
        scores = tl.dot(query, tl.trans(tl.load(keys + start * TILE + cells)))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        powers, scale = tl.exp(scores - new_largest[:, None]), tl.exp(largest - new_largest)
        total = total * scale[:, None] + tl.dot(powers.to(tl.float16), tl.load(values + start * TILE + cells))
        largest, weight = new_largest, weight * scale + tl.sum(powers, 1)
    tl.store(out + tl.program_id(0) * TILE * TILE + cells, total / weight[:, None])


def triton_layouts():
    is_right = True
    for size, warps in [(16, 4), (32, 8), (64, 4)]:
        rows, sums = torch.randn(9, size, size, device="cuda"), torch.zeros(size, device="cuda")
        running, transposed = torch.empty_like(rows), torch.empty_like(rows)
        histogram = torch.empty(72, device="cuda", dtype=torch.int32)
        statistics[(9,)](sums, running, transposed, histogram, rows, size, num_warps=warps)
        is_right &= torch.allclose(transposed, rows.sort(2).values.transpose(1, 2))
        queries, keys, values = torch.randn(3, 4 * size, size, device="cuda", dtype=torch.float16)
        out = torch.empty(4 * size, size, device="cuda")
        attention[(4,)](out, queries, keys, values, 4 * size, size, num_warps=warps)
        is_right &= torch.allclose(out, (queries.float() @ keys.float().T).softmax(1) @ values.float(), atol=0.02)
    return is_right


def triton_overrun():
    tensors = [torch.zeros(1000, device="cuda") for _ in range(3)]
    ones[(1,)](tensors[1], 1024)
    torch.cuda.synchronize()


def triton_kernels():
    rows = torch.randn(50, 777, device="cuda")
    out = torch.empty_like(rows)
    softmax[(50,)](out, rows, 777, 1024)
    left, right = torch.randn(2, 400, 400, device="cuda", dtype=torch.float16)
    product = torch.empty(400, 400, device="cuda")
    matmul[(7, 7)](product, left, right, 400, 64)
    return torch.allclose(out, rows.softmax(1)) and torch.allclose(product, left.float() @ right.float(), atol=0.01)


def extension_overrun():
    from torch.utils.cpp_extension import load_inline

    source = """
    __global__ void ones(float *out) { out[threadIdx.x] = 1; } // extension_overrun: out-of-bounds
    void fill(long address) { ones<<<1, 1024>>>((float *)address); }
    extern "C" void fill_from_python(long address) { fill(address); }
    """
    path = load_inline("ones", "", source, is_python_module=False, no_implicit_headers=True)
    import ctypes

    tensor = torch.zeros(1000, device="cuda")
    ctypes.CDLL(path).fill_from_python(ctypes.c_long(tensor.data_ptr()))
    torch.cuda.synchronize()


def train(mode=None):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(50, 70), torch.nn.LayerNorm(70), torch.nn.GELU(), torch.nn.Linear(70, 10)]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs, labels = torch.randn(33, 50, device="cuda"), torch.randint(10, (33,), device="cuda")

    def loss_of(inputs, labels):
        return torch.nn.functional.cross_entropy(model(inputs), labels)

    step = torch.compile(loss_of, mode=mode) if mode else loss_of
    for _ in range(20):
        optimizer.zero_grad()
        loss = step(inputs, labels)
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.6f}")
    return True


@triton.jit
def double(cells, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(cells + offsets, 2 * tl.load(cells + offsets, mask=offsets < count), mask=offsets < count)


def triton_in_place():
    cells = torch.ones(1000, device="cuda")
    for size in (1, 16, 64, 256):
        double[(triton.cdiv(1000, size),)](cells, 1000, size)
    return cells.sum().item() == 16000


def train_compiled():
    return train("reduce-overhead")


# clean: triton_kernels, triton_layouts, triton_in_place
# same output: train, train_compiled
try:
    print("ok" if globals()[sys.argv[1]]() else "wrong")
except torch.AcceleratorError as error:
    print("ok" if "illegal memory access" in str(error) else error)
