"""Fused attention and its gradient, against the formula. The first argument is the device."""

import sys

import torch

device = sys.argv[1]
# A GPU's fast kernels take half precision alone.
dtype = torch.float32 if device == "cpu" else torch.float16
torch.manual_seed(0)
values = torch.randn(1, 2, 16, 64, requires_grad=True)
future = torch.ones(16, 16, dtype=torch.bool).triu(1)
scores = (values @ values.transpose(-1, -2) / 8).masked_fill(future, float("-inf"))
right = scores.softmax(-1) @ values
right.sum().backward()

there = values.detach().to(device, dtype).requires_grad_()
got = torch.nn.functional.scaled_dot_product_attention(there, there, there, is_causal=True)
got.float().sum().backward()
for result, expected in ((got, right), (there.grad, values.grad)):
    error = (result.float().cpu() - expected).abs().max().item()
    if not error < 0.1:
        raise RuntimeError(f"attention is off by {error:.3g}")
