"""Runs the real GPU's observer of PyTorch's operations over the virtual GPU, and compares what it reports."""

import torch
from _warpgrind.pytorch.observing import Observer
from _warpgrind.pytorch.operands import MOVES, USES, USES_SOME, WRITES

a, b, index = torch.ones(4, 2).cuda(), torch.empty(0).cuda(), torch.tensor([1]).cuda()
calls = {}
library = torch.library.Library("aten", "IMPL")
Observer(
    torch._C.DispatchKey.CUDA, lambda: True, lambda: True, lambda it: calls.update({it.signature.name: it})
).install(library)


def operands(name):
    return [(it.address, tuple(it.shape), it.role) for it in calls[name].operands]


whole = (a.data_ptr(), (4, 2))
torch.mul(a, 5, out=b)
assert operands("mul") == [(*whole, USES), (b.data_ptr(), (4, 2), WRITES)]
largest, places = a.max(0)
assert operands("max") == [(*whole, USES), (largest.data_ptr(), (2,), WRITES), (places.data_ptr(), (2,), WRITES)]
a[1].copy_(largest)
assert operands("copy_") == [(a.data_ptr() + 8, (2,), WRITES), (largest.data_ptr(), (2,), MOVES)]
a.index_fill_(0, index, 2.0)
assert operands("index_fill_") == [(*whole, USES_SOME), (index.data_ptr(), (1,), USES)]
print("ok")
