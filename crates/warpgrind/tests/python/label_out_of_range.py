"""A label equals the number of classes. The first finding must be an `assert` at the marked line."""

import torch

model = torch.nn.Linear(16, 10).cuda()
labels = torch.tensor([1, 10, 3, 4]).cuda()
scores = model(torch.randn(4, 16, device="cuda"))
loss = torch.nn.functional.cross_entropy(scores, labels)  # BUG
loss.backward()
print(model.weight.grad.abs().sum().item())
