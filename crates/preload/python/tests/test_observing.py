"""The observer must change nothing that a program can see. Here it watches the CPU's operations."""

import contextlib

import pytest
import torch
from _warpgrind.pytorch.observing import Observer
from torch.utils.flop_counter import FlopCounterMode


@contextlib.contextmanager
def observed():
    begun = []
    library = torch.library.Library("aten", "IMPL")
    Observer(torch._C.DispatchKey.CPU, lambda: begun.append(1) or True, lambda: False, print).install(library)
    try:
        yield
    finally:
        library._destroy()
    assert begun


def numbers():
    whole, half = torch.arange(1, 5), torch.ones(3, dtype=torch.half)
    return [whole * 2.5, whole % 3, 7 % whole, whole & 6, half * 0.1, 2**half, torch.where(whole > 2, 1.0, whole)]


def training():
    model = torch.nn.Sequential(
        torch.nn.Conv1d(2, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.Dropout(), torch.nn.GRU(6, 3)
    )
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    with torch.autocast("cpu"):
        model(torch.randn(5, 2, 8))[0].sum().backward()
    optimizer.step()
    return [*model.state_dict().values(), *(torch.tensor(it._version) for it in model.parameters())]


def fast_path():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    with torch.inference_mode(), torch.profiler.profile() as profile:
        result = layer(torch.randn(2, 3, 8))
    return [result, torch.tensor(any("_transformer_encoder_layer_fwd" in it.name for it in profile.events()))]


def compiled():
    torch._dynamo.reset()
    function = torch.compile(lambda x: (x @ x.T).softmax(0) * x.shape[0], backend="aot_eager", fullgraph=True)
    return [function(torch.randn(rows, 3, requires_grad=True)) for rows in (2, 3)]


def modes_and_layouts():
    with FlopCounterMode(display=False) as counter:
        product = torch.ones(2, 3) @ torch.ones(3, 2)
    gradients = torch.func.vmap(torch.func.grad(lambda x: x.sin().sum()))(product)
    conjugate = torch.randn(2, dtype=torch.cfloat).conj() * 1j
    return [torch.tensor(counter.get_total_flops()), gradients, conjugate, (product.to_sparse() * 2).to_dense()]


@pytest.mark.parametrize("program", [numbers, training, fast_path, compiled, modes_and_layouts])
def test_results_are_those_without_the_observer(program):
    torch.manual_seed(0)
    expected = program()
    torch.manual_seed(0)
    with observed():
        results = program()
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def test_an_error_keeps_its_type_and_its_text():
    with observed(), pytest.raises(IndexError, match="index out of range in self"):
        torch.ones(2, 2).index_select(0, torch.tensor([2]))
