"""vLLM's compiled RMS norm, against torch's. The first argument is the device."""

import sys

import torch
from vllm._custom_ops import rms_norm

device = sys.argv[1]
values, weight = torch.randn(4, 128), torch.randn(128)
got = torch.zeros(4, 128, device=device)
rms_norm(got, values.to(device), weight.to(device), 1e-6)
right = torch.nn.functional.rms_norm(values, (128,), weight, 1e-6)
torch.testing.assert_close(got.cpu(), right, atol=0.01, rtol=0.01)
