"""FlashInfer's RMS norm, against torch's. The first argument is the device."""

import sys

import torch
from flashinfer.norm import rmsnorm

device = sys.argv[1]
values, weight = torch.randn(4, 128), torch.randn(128)
right = torch.nn.functional.rms_norm(values, (128,), weight, 1e-6)
got = rmsnorm(values.to(device, torch.float16), weight.to(device, torch.float16), 1e-6)
torch.testing.assert_close(got.float().cpu(), right, atol=0.05, rtol=0.05)
