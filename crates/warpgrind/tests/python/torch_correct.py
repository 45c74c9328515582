"""Correct PyTorch programs, for `warpgrind --gpu-count 2 pytest`. The expected values are computed on the CPU."""

import copy
import ctypes
import os
import threading

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.varlen import varlen_attn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint


@triton.jit
def add_one(source, target, count, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    tl.store(target + places, tl.load(source + places, mask=places < count) + 1, mask=places < count)


def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), layer, nn.RMSNorm(32), nn.Flatten(), nn.Linear(32 * 6, 5))
    return model, torch.randint(50, (4, 6))


def cnn():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, groups=8)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)), torch.randn(4, 3, 12, 12)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru, self.rnn = nn.LSTM(3, 4, 2, bidirectional=True), nn.GRU(8, 6), nn.RNN(6, 5)

    def forward(self, steps):
        return self.rnn(self.gru(self.lstm(steps)[0])[0])[0][-1]


def recurrent():
    return Recurrent(), torch.randn(7, 4, 3)


def losses(model, inputs, device, prepare=lambda model: model):
    model, inputs, labels = copy.deepcopy(model).to(device), inputs.to(device), torch.arange(4, device=device)
    optimizer, forward, seen = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), prepare(model), []
    for _ in range(4):
        optimizer.zero_grad()
        loss = F.cross_entropy(forward(inputs), labels)
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    return seen


@pytest.mark.parametrize("make", [transformer, cnn, recurrent])
def test_a_model_trains_as_on_the_cpu(make):
    model, inputs = make()
    assert losses(model, inputs, "cuda") == pytest.approx(losses(model, inputs, "cpu"), abs=1e-4)


@pytest.mark.parametrize("make, mode", [(transformer, None), (cnn, None), (cnn, "reduce-overhead")])
def test_a_compiled_model_trains_as_on_the_cpu(make, mode):
    model, inputs = make()
    compiled = losses(model, inputs, "cuda", lambda model: torch.compile(model, mode=mode))
    assert compiled == pytest.approx(losses(model, inputs, "cpu"), abs=1e-3)


def test_mixed_precision_with_a_fused_optimiser_lowers_the_loss():
    model, inputs = (it.cuda() for it in transformer())
    optimizer, scaler, seen = (
        torch.optim.AdamW(model.parameters(), 0.01, fused=True),
        torch.GradScaler(init_scale=8),
        [],
    )
    for _ in range(8):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = F.cross_entropy(model(inputs), torch.arange(4, device="cuda"))
        scaler.scale(loss).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 100)
        scaler.step(optimizer)
        scaler.update()
        seen.append(loss.item())
    assert seen[-1] < seen[0] / 10


def assert_same_with_gradients(output, got, reference, expected):
    weights = torch.randn(output.shape)
    (reference * weights).sum().backward()
    (output * weights.cuda()).sum().backward()
    for mine, theirs in zip([output, *(it.grad for it in got)], [reference, *(it.grad for it in expected)]):
        assert_close(mine.cpu().double(), theirs.double(), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.parametrize("form", ["plain", "causal", "grouped", "biased", "dropped"])
def test_attention_and_its_gradients(kernel, form):
    if (kernel, form) == ("FLASH_ATTENTION", "biased") or (kernel, form) == ("EFFICIENT_ATTENTION", "grouped"):
        form = "plain"
    heads = 2 if form == "grouped" else 4
    tensors = [torch.randn(2, count, 64, 64).half() for count in (4, heads, heads)]
    bias = torch.randn(2, 4, 64, 64).half() if form == "biased" else None
    options = {"is_causal": form == "causal", "enable_gqa": form == "grouped"}
    expected, got = [it.double().requires_grad_() for it in tensors], [it.cuda().requires_grad_() for it in tensors]

    def attend(*tensors):
        torch.cuda.manual_seed(1)
        with sdpa_kernel(getattr(SDPBackend, kernel)):
            chance = 0.25 if form == "dropped" else 0
            return F.scaled_dot_product_attention(*tensors, None if bias is None else bias.cuda(), chance, **options)

    if form == "dropped":
        # With the identity for values, the output shows which weights were kept.
        kept = attend(*got[:2], torch.eye(64, device="cuda").half().expand(2, 4, 64, 64)).cpu() != 0
        assert kept.float().mean() == pytest.approx(0.75, abs=0.02)
        reference = (expected[0] @ expected[1].mT / 8).softmax(-1) * kept / 0.75 @ expected[2]
    else:
        reference = F.scaled_dot_product_attention(*expected, None if bias is None else bias.double(), **options)
    assert_same_with_gradients(attend(*got), got, reference, expected)


@pytest.mark.parametrize("dtype", [torch.half, torch.float])
def test_attention_with_a_mask_that_ends_at_the_last_key(dtype):
    expected = [torch.randn(2, 2, length, 16).to(dtype).float().requires_grad_() for length in (4, 9, 9)]
    got = [it.detach().to("cuda", dtype).requires_grad_() for it in expected]
    reference = F.scaled_dot_product_attention(*expected, torch.ones(4, 9, dtype=torch.bool).tril(5))
    assert_same_with_gradients(F.scaled_dot_product_attention(*got, causal_lower_right(4, 9)), got, reference, expected)


def test_attention_over_sequences_of_different_lengths_with_a_window():
    expected = [torch.randn(10, 2, 16).half().float().requires_grad_() for _ in range(3)]
    got = [it.detach().cuda().half().requires_grad_() for it in expected]
    seen = torch.block_diag(torch.ones(4, 4), torch.ones(6, 6)).triu(-2).tril(1).bool()
    reference = F.scaled_dot_product_attention(*(it.transpose(0, 1) for it in expected), seen).transpose(0, 1)
    offsets = torch.tensor([0, 4, 10], dtype=torch.int32, device="cuda")
    assert_same_with_gradients(varlen_attn(*got, offsets, offsets, 6, 6, window_size=(2, 1)), got, reference, expected)


def test_the_profiler_falls_back_to_events():
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        torch.ones(5, device="cuda").sum()
    assert "aten::sum" in profile.key_averages().table()


def test_forms_that_only_cuda_has():
    values = torch.randn(8, 8).half()
    assert_close(values.cuda().softmax(1, dtype=torch.float32).cpu(), values.float().softmax(1))
    assert_close(torch.mm(values.cuda(), values.cuda(), torch.float32).cpu(), values.float() @ values.float())
    assert_close(torch.fft.rfft(values.cuda()).cpu().cfloat(), torch.fft.rfft(values.float()), atol=1e-2, rtol=1e-2)
    divisors = torch.tensor([2, 0], device="cuda")
    assert torch.where(divisors != 0, 7 // divisors, -1).tolist() == [3, -1]


def test_the_state_of_the_cuda_generator_decides_the_numbers():
    on_cpu, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = torch.rand(9, device="cuda"), torch.rand(9, device="cuda")
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(9, device="cuda"), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), on_cpu)
    torch.manual_seed(0)
    assert not torch.equal(torch.rand(9, device="cuda").cpu(), torch.rand(9))
    ones = torch.ones(99, device="cuda", requires_grad=True)
    dropped = checkpoint(F.dropout, ones, use_reentrant=False)
    dropped.sum().backward()
    assert_close(ones.grad, dropped)


def test_results_go_where_the_caller_asks():
    values = torch.arange(6.0, device="cuda")
    assert torch.add(values, 1, out=values.new_empty(0)).tolist() == [1, 2, 3, 4, 5, 6]
    with pytest.warns(UserWarning, match="resized"):
        assert torch.mul(values, 2, out=values.new_empty(2)).tolist() == [0, 2, 4, 6, 8, 10]
    torch.neg(values[:3], out=values[3:])
    assert values.tolist() == [0, 1, 2, 0, -1, -2]
    with pytest.raises(RuntimeError, match="same device"):
        values + torch.ones(6)
    with pytest.raises(RuntimeError, match="must match"):
        values + values[:4]


def test_the_programs_modes_do_not_reach_the_kernels():
    values = torch.randn(8, 8)
    expected = values @ values
    with torch.autocast("cpu"), torch.device("cuda"), torch.inference_mode():
        assert_close((values.cuda() @ values.cuda()).cpu(), expected)
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(values.cuda().exp().cpu(), values.exp())
    finally:
        torch.use_deterministic_algorithms(False)


def test_undefined_elements_may_be_moved_and_left_out():
    cache, rows = torch.empty(8, 4, device="cuda"), torch.tensor([1, 6], device="cuda")
    cache[rows] = torch.ones(2, 4, device="cuda")
    cache[:, 0] = 2
    assert cache.index_select(0, rows).sum().item() == 10
    assert torch.cat([cache, cache]).flip(0).half()[1].sum().item() == 5
    assert torch.where(torch.arange(4, device="cuda") == 0, cache, 0).sum().item() == 16
    assert torch.empty(4, 4, device="cuda").triu(9).sum().item() == 0
    assert torch.addmm(torch.empty(2, 2, device="cuda"), cache[rows], cache[rows].T, beta=0).sum().item() == 28


def test_an_operand_that_gives_only_its_shape_may_be_undefined():
    values, gradient = torch.ones(2, 4, 8, 8), torch.ones(2, 4, 6, 6)
    expected = torch.nn.grad.conv2d_weight(values, (4, 4, 3, 3), gradient)
    assert_close(torch.nn.grad.conv2d_weight(values.cuda(), (4, 4, 3, 3), gradient.cuda()).cpu(), expected)


def test_a_forked_child_may_drop_a_tensor():
    tensor = torch.ones(9, device="cuda") + 1
    child = os.fork()
    if not child:
        del tensor
        os._exit(0)
    assert (os.waitpid(child, 0)[1], tensor.sum().item()) == (0, 18)


def test_a_number_promotes_as_a_number():
    small = torch.tensor([1, 200], dtype=torch.uint8)
    for function in (lambda it: torch.copysign(it, -1), lambda it: it % 300, lambda it: torch.xlogy(it, 300)):
        assert_close(function(small.cuda()).cpu(), function(small))
    with pytest.raises(NotImplementedError, match="not implemented for 'Byte'"):
        small.cuda()[None] @ small.cuda()[:, None]


def test_cuda_may_be_the_default_type():
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    try:
        values, picks = torch.arange(6.0).view(2, 3), torch.tensor([[1, 0]])
        assert values[picks].sum().item() == 15 and values.gather(0, picks).tolist() == [[3, 1]]
        heads = torch.ones(1, 1, 4, 8)
        assert F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5, is_causal=True).is_cuda
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)


@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.SparseAdam])
def test_sparse_gradients_and_products(optimiser):
    tables = [nn.Embedding(9, 4, sparse=True)]
    tables.append(copy.deepcopy(tables[0]).cuda())
    for table in tables:
        device = table.weight.device
        neighbours = torch.eye(3, device=device).flip(0).to_sparse_csr()
        (neighbours @ table(torch.tensor([1, 1, 7], device=device))).square().sum().backward()
        optimiser(table.parameters(), 0.1).step()
    assert_close(tables[1].weight.cpu(), tables[0].weight)


def test_results_are_laid_out_as_compiled_code_expects():
    images = torch.randn(2, 3, 8, 8, device="cuda").contiguous(memory_format=torch.channels_last)
    weights, table = torch.randn(4, 3, 3, 3, device="cuda"), torch.randn(9, 4, device="cuda")
    indices = torch.tensor([0, 1, 5, 5], device="cuda")
    for overload, *arguments in [
        (torch.ops.aten.convolution, images, weights, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1),
        (torch.ops.aten.reflection_pad2d, images, [1] * 4),
        (torch.ops.aten._linalg_svd, table),
        (torch.ops.aten._fft_r2c, images, [1, 3], 0, True),
        (torch.ops.aten._embedding_bag, table, indices, indices[:2]),
    ]:
        eager, graph = overload(*arguments), torch.cuda.CUDAGraph()
        with FakeTensorMode(allow_non_fake_inputs=True):
            expected = [(it.shape, it.stride()) for it in tree_leaves(overload(*arguments))]
        assert [(it.shape, it.stride()) for it in tree_leaves(eager)] == expected
        if overload != torch.ops.aten._linalg_svd:
            with torch.cuda.graph(graph):
                captured = overload(*arguments)
            graph.replay()
            assert_close(captured, eager, check_stride=True)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_the_gradient_of_a_bag_of_embeddings(mode):
    expected = torch.randn(9, 4, requires_grad=True)
    got, indices, offsets = (
        expected.detach().cuda().requires_grad_(),
        torch.tensor([0, 1, 5, 5]),
        torch.tensor([0, 1, 1]),
    )
    output = F.embedding_bag(indices.cuda(), got, offsets.cuda(), mode=mode)
    assert_same_with_gradients(output, [got], F.embedding_bag(indices, expected, offsets, mode=mode), [expected])


def test_the_pool_keeps_its_books():
    before = torch.cuda.memory_allocated()
    tensor = torch.ones(1000, device="cuda") + 1
    assert torch.cuda.memory_allocated() == before + 4096
    assert torch._lazy_clone(tensor).add_(1)[0] == 3
    tensor.untyped_storage().resize_(0)
    assert torch.cuda.memory_allocated() == before


def test_ordered_streams_and_disjoint_elements():
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    table, rows = torch.zeros(8, 8, device="cuda"), torch.arange(8, device="cuda")
    for theirs, mine in [((..., slice(0, 8, 2)), (..., slice(1, 8, 2))), (rows[:4], rows[4:])]:
        side.wait_stream(main)
        with torch.cuda.stream(side):
            table[theirs] += 1
        table[mine] += 1
        main.wait_stream(side)
    assert table.sum().item() == 128


@pytest.mark.parametrize("way", ["record_stream", "wait_stream"])
def test_a_tensor_is_freed_while_another_stream_may_use_it(way):
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    tensor = torch.ones(777, device="cuda")
    side.wait_stream(main)
    with torch.cuda.stream(side):
        total = tensor.sum()
    if way == "record_stream":
        tensor.record_stream(side)
    del tensor
    if way == "wait_stream":
        main.wait_stream(side)
    others = [torch.zeros(777, device="cuda") for _ in range(50)]
    torch.cuda.synchronize()
    assert (total.item(), sum(others).sum().item()) == (777, 0)


def test_a_graph_replays_operations_and_kernels_with_its_private_pool():
    given, graph = torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()

    def step():
        doubled, result = given * 2, torch.empty_like(given)
        add_one[(1,)](doubled, result, 100, 128)
        return result.sum(), torch.rand(9, device="cuda")

    step()
    with torch.cuda.graph(graph):
        total, noise = step()
    seen = []
    for value in (1, 2):
        given.fill_(value)
        graph.replay()
        seen.append((total.item(), noise.tolist()))
    assert [total for total, _ in seen] == [300, 500] and seen[0][1] != seen[1][1]


def test_a_graphed_model_trains_as_on_the_cpu():
    model, inputs = transformer()
    graphed = losses(model, inputs, "cuda", lambda model: torch.cuda.make_graphed_callables(model, (inputs.cuda(),)))
    assert graphed == pytest.approx(losses(model, inputs, "cpu"), abs=1e-4)


def test_operations_queue_behind_work_that_waits_for_the_host():
    released, stream = threading.Event(), torch.cuda.Stream()
    wait = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: released.wait() and None)
    with torch.cuda.stream(stream):
        ones = torch.ones(100, device="cuda")
        assert ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(ctypes.c_void_p(stream.cuda_stream), wait, None) == 0
        total = (ones * 2 + 1).sum()
        del ones
        assert not stream.query()
        released.set()
        assert total.item() == 300


def test_tensors_move_between_devices_and_the_host():
    values = torch.randn(4, 6)
    second = values.pin_memory().to("cuda:0", non_blocking=True).T.to("cuda:1", torch.float64)
    assert (second * 2).device == torch.device("cuda:1")
    assert_close((second * 2).cpu(), values.T.double() * 2)
    with pytest.raises(RuntimeError, match="same device"):
        second + second.to("cuda:0")
