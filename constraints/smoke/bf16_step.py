"""A product and its gradient in bfloat16, against float32. The first argument is the device."""

import sys

import torch

device = sys.argv[1]
# Older GPUs emulate it, so slowly that trainers refuse.
if device.startswith("cuda") and not torch.cuda.is_bf16_supported(including_emulation=False):
    raise RuntimeError("this GPU has no bfloat16; train with fp16")
torch.manual_seed(0)
inputs, weights = torch.rand(8, 16), torch.rand(16, 8)
narrow = weights.to(device, torch.bfloat16).requires_grad_()
product = inputs.to(device, torch.bfloat16) @ narrow
product.sum().backward()
for got, right in ((product, inputs @ weights), (narrow.grad, inputs.T @ torch.ones(8, 8))):
    error = ((got.float().cpu() - right) / right).abs().max().item()
    if not error < 0.05:
        raise RuntimeError(f"bfloat16 is off by {error:.0%}")
