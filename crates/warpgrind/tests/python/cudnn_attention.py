"""Correct. cuDNN compiles this kernel with NVRTC at run time. It must print ok."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

q = torch.randn(4, 8, 256, 64, device="cuda", dtype=torch.bfloat16)
with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
    out = torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
print("ok" if out.isfinite().all() else "FAILED")
