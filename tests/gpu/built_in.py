"""PyTorch's own kernels, which have no PTX, on a real GPU. `check` says what the marks mean."""

import sys
import threading

import torch
import triton
import triton.language as tl
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def label():
    model, labels = torch.nn.Linear(16, 10).cuda(), torch.tensor([1, 10, 3, 4]).cuda()
    loss = functional.cross_entropy(model(torch.randn(4, 16, device="cuda")), labels)  # label: assert
    loss.backward()
    model.weight.grad.abs().sum().item()


def index_on_side_stream():
    table, rows = torch.nn.Embedding(10, 8).cuda(), torch.arange(40).cuda()
    with torch.cuda.stream(after_current()):
        (table(rows) + 1).sum().item()  # index_on_side_stream: assert


def in_backward():
    values, index = torch.ones(4, device="cuda", requires_grad=True), torch.zeros(2, dtype=torch.long, device="cuda")
    loss = values.gather(0, index).sum()
    index.data += 9
    loss.backward()  # in_backward: assert
    torch.cuda.synchronize()


def in_graph():
    values, index, graph = torch.ones(4).cuda(), torch.zeros(2, dtype=torch.long).cuda(), torch.cuda.CUDAGraph()
    values[index]
    with torch.cuda.graph(graph):
        picked = values[index] + 1
    index += 9
    graph.replay()  # in_graph: assert
    picked.sum().item()


def far_behind():
    square, index = torch.ones(4096, 4096, device="cuda"), torch.tensor([5000]).cuda()
    square[index - 1000] @ square + 1
    for step in range(300):
        square @ square
        if step == 200:
            square[index]  # far_behind: assert
    torch.cuda.synchronize()


def stuck():
    # options of stuck: --kernel-timeout 2s
    torch.cuda._sleep(8 << 30)  # stuck: hang
    torch.cuda.synchronize()


def cudnn_attention():
    query = torch.randn(4, 8, 256, 64, device="cuda", dtype=torch.bfloat16)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return functional.scaled_dot_product_attention(query, query, query, is_causal=True).isfinite().all()


def solves():
    square = torch.randn(32, 32, device="cuda")
    return abs(torch.linalg.solve(square, square).trace().item() - 32) < 0.1


def after_current():
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    return stream


def no_wait():
    a = torch.rand(10000, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.mul(a, 5, out=a)  # no_wait: stream-race
    return True


def no_wait_back():
    a = torch.rand(10000, device="cuda")
    with torch.cuda.stream(after_current()):
        b = a.exp()
    return (b + 1).sum().item() > 0  # no_wait_back: stream-race


def no_wait_for_upload():
    a, source = torch.zeros(10000, device="cuda"), torch.ones(10000).pin_memory()
    with torch.cuda.stream(after_current()):
        a.copy_(source, non_blocking=True)
    return a.sum().item() >= 0  # no_wait_for_upload: stream-race


@triton.jit
def ones(out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), 1.0)


def no_wait_for_triton():
    a = torch.zeros(1024, device="cuda")
    with torch.cuda.stream(after_current()):
        ones[(1,)](a, 1024)
    return a.sum().item() >= 0  # no_wait_for_triton: stream-race


def hand_over(is_recorded):
    a, side = torch.ones(10000, device="cuda"), after_current()
    with torch.cuda.stream(side):
        total = a.sum()
    if is_recorded:
        a.record_stream(side)
    del a
    torch.zeros(10000, device="cuda")  # not_recorded: stream-race
    side.synchronize()
    return total.item() >= 0


def not_recorded():
    return hand_over(False)


def prefetches():
    side, total = torch.cuda.Stream(), torch.zeros((), device="cuda")
    for step in range(50):
        with torch.cuda.stream(side):
            batch = torch.full((1000,), float(step)).pin_memory().cuda(non_blocking=True) * 2
        torch.cuda.current_stream().wait_stream(side)
        batch.record_stream(torch.cuda.current_stream())
        total += batch.sum()
    return total.item() == 2000 * sum(range(50)) and hand_over(True)


def disjoint_parts():
    a, table, rows = torch.zeros(64, 64, device="cuda"), torch.zeros(2, 8, device="cuda"), torch.arange(2).cuda()
    events = [torch.cuda.Event() for _ in range(2)]
    for part, stream in enumerate([after_current(), after_current()]):
        with torch.cuda.stream(stream):
            a[:, part::2] += part + 1
            table.index_fill_(0, rows[part : part + 1], 1.0)
            events[part].record()
    for event in events:
        event.wait()
    return a.sum().item() + table.sum().item() == 64 * 32 * 3 + 16


def threads():
    weights, sums = torch.ones(64, 64, device="cuda"), []

    def work(stream):
        with torch.cuda.stream(stream):
            sums.extend((weights @ weights).sum().item() for _ in range(50))

    workers = [threading.Thread(target=work, args=(after_current(),)) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return sums == [64.0**3] * 200


def autograd_across_streams():
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    convolution = torch.nn.Sequential(torch.nn.Conv1d(8, 8, 3, padding=1), torch.nn.BatchNorm1d(8)).cuda()
    rest = torch.nn.Sequential(torch.nn.TransformerEncoderLayer(32, 2, 64), torch.nn.LSTM(32, 8)).cuda()
    optimizer, side = torch.optim.AdamW([*convolution.parameters(), *rest.parameters()]), torch.cuda.Stream()
    inputs = torch.randn(4, 8, 32, device="cuda")
    for _ in range(5):
        optimizer.zero_grad()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            features = convolution(inputs)
        torch.cuda.current_stream().wait_stream(side)
        features.record_stream(torch.cuda.current_stream())
        loss = rest(features)[0].square().mean()
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.5f}")
    return True


def captures():
    weights, inputs, graph = torch.eye(8, device="cuda"), torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side := after_current()):
        weights @ inputs
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        result = (weights @ inputs) * 2
    for _ in range(3):
        inputs += 1
        graph.replay()
    return result.sum().item() == 64


def data_parallel():
    torch.distributed.init_process_group("nccl", rank=0, world_size=1, store=torch.distributed.HashStore())
    model, side = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).cuda()), torch.cuda.Stream()
    for _ in range(5):
        with torch.cuda.stream(side):
            batch = torch.ones(4, 8).pin_memory().cuda(non_blocking=True) * 2
        torch.cuda.current_stream().wait_stream(side)
        batch.record_stream(torch.cuda.current_stream())
        model(batch).sum().backward()
    torch.distributed.destroy_process_group()
    return model.module.bias.grad.sum().item() == 160


def downloads():
    values, event = torch.ones(1 << 16, device="cuda"), torch.cuda.Event()
    for step in range(2, 20):
        copy = (values * step).to("cpu", non_blocking=True)
        event.record()
        values.sum()
        event.synchronize() if step % 2 else values.nonzero()
        assert copy.sum() == step << 16
    return True


def loads_in_workers():
    loader = torch.utils.data.DataLoader(torch.ones(64, 4).cuda().cpu(), 8, num_workers=2, pin_memory=True)
    return sum(batch.cuda(non_blocking=True).sum() for batch in loader).item() == 256


# clean: cudnn_attention, solves, prefetches, disjoint_parts, threads, captures, data_parallel, downloads, loads_in_workers
# same output: autograd_across_streams
try:
    print("ok" if globals()[sys.argv[1]]() else "wrong")
except RuntimeError as error:
    print("ok" if "CUDA error" in str(error) else error)
