"""PyTorch programs with one bug each, for `warpgrind --keep-going pytest`. Its line is marked with the kind."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def copy_through(address, target, BLOCK: tl.constexpr):
    source = address.to(tl.pointer_type(tl.float32))
    tl.store(target + tl.arange(0, BLOCK), tl.load(source + tl.arange(0, BLOCK)))  # BUG use-after-free


@triton.jit
def double(values, BLOCK: tl.constexpr):
    places = values + tl.arange(0, BLOCK)
    tl.store(places, 2 * tl.load(places))  # BUG uninitialized-read


@triton.jit
def clear(values, BLOCK: tl.constexpr):
    tl.store(values + tl.arange(0, BLOCK), 0)


def test_a_kernel_reads_what_operations_have_only_moved():
    values = torch.cat([torch.ones(32, device="cuda"), torch.empty(32, device="cuda")]).flip(0)
    double[(1,)](values, 64)


def test_an_operation_reads_what_a_kernel_has_left_out():
    values = torch.empty(65, device="cuda")
    clear[(1,)](values, 64)
    values.sum()  # BUG uninitialized-read


def test_a_number_that_was_never_written_goes_to_the_host():
    torch.empty(1, device="cuda").item()  # BUG uninitialized-read


def test_the_host_does_not_wait_for_its_copy():
    on_host = torch.ones(4096, device="cuda").to("cpu", non_blocking=True)
    on_host.sum()  # BUG stream-race
    torch.cuda.synchronize()


def test_an_index_picks_a_row_that_was_never_written():
    cache = torch.empty(8, 4, device="cuda")
    cache[torch.tensor([1, 2], device="cuda")] = 1
    picked = cache[torch.tensor([2, 3], device="cuda")]
    picked.exp()  # BUG uninitialized-read


def test_a_backward_pass_gets_an_undefined_gradient():
    result = torch.ones(9, device="cuda", requires_grad=True).exp()
    gradient = torch.empty(9, device="cuda")
    result.backward(gradient)  # BUG uninitialized-read


def test_a_pointer_outlives_its_tensor():
    address = torch.ones(64, device="cuda").data_ptr()
    successor = torch.zeros(64, device="cuda")
    copy_through[(1,)](address, successor, 64)


def test_a_graphs_input_is_replaced():
    given, graph = torch.ones(64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        given.neg()  # BUG use-after-free
    given = torch.zeros(64, device="cuda")
    graph.replay()


def test_a_stream_does_not_wait_for_its_input():
    values = torch.rand(99, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.mul(values, 5, out=values)  # BUG stream-race
    torch.cuda.synchronize()


def test_an_operation_does_not_wait_for_a_kernel():
    values = torch.ones(8, 8, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        clear[(1,)](values[7], 8)
    values[:, 3].sum()  # BUG stream-race
    torch.cuda.synchronize()


def test_the_pool_is_not_told_of_a_stream():
    side, tensor = torch.cuda.Stream(), torch.ones(777, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        tensor.sum()  # BUG use-after-free
    del tensor
    torch.zeros(777, device="cuda")
    torch.cuda.synchronize()


def test_a_new_tensor_is_used_on_another_stream_at_once():
    torch.ones(555, device="cuda").sum()
    fresh = torch.empty(555, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        fresh.zero_()  # BUG stream-race
    torch.cuda.synchronize()


def test_a_token_is_not_in_the_table():
    with pytest.raises(RuntimeError, match="device-side assert"):
        torch.nn.Embedding(10, 4).cuda()(torch.tensor([3, 10], device="cuda"))  # BUG assert


def test_an_index_is_too_large():
    with pytest.raises(RuntimeError, match="device-side assert"):
        torch.ones(4, device="cuda")[torch.tensor([4], device="cuda")]  # BUG assert


def test_a_bag_has_a_token_that_is_not_in_the_table():
    with pytest.raises(RuntimeError, match="device-side assert"):
        torch.nn.EmbeddingBag(10, 4).cuda()(torch.tensor([[3, 10]], device="cuda"))  # BUG assert


def test_a_class_is_too_large():
    with pytest.raises(RuntimeError, match="device-side assert"):
        torch.nn.functional.one_hot(torch.tensor([5], device="cuda"), 5)  # BUG assert


def test_a_probability_is_negative():
    with pytest.raises(RuntimeError, match="device-side assert"):
        torch.multinomial(torch.tensor([0.5, -1], device="cuda"), 1)  # BUG assert


def test_a_storage_has_shrunk():
    values = torch.ones(64, device="cuda")
    values.untyped_storage().resize_(128)
    with pytest.raises(RuntimeError, match="illegal memory access"):
        values.sum()  # BUG out-of-bounds
