"""Times built-in operations with events, and prints `name microseconds`."""

import torch
import torch.nn.functional as F


def timed(name, work):
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    work()
    stop.record()
    stop.synchronize()
    print(name, start.elapsed_time(stop) * 1000)


a = torch.ones(1024, 1024, device="cuda")
images, weights = torch.ones(4, 64, 66, 66, device="cuda"), torch.ones(64, 64, 3, 3, device="cuda")
heads = torch.ones(2, 4, 512, 64, device="cuda")
timed("sum", lambda: a + a)
timed("product", lambda: a @ a)
timed("linear", lambda: F.linear(a, a, a[0]))
timed("convolution", lambda: F.conv2d(images, weights))
timed("attention", lambda: F.scaled_dot_product_attention(heads, heads, heads))

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    a @ a
timed("replayed", graph.replay)
