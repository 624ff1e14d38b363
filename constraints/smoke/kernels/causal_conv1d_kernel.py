"""causal-conv1d's convolution, against torch's. The first argument is the device."""

import sys

import torch
from causal_conv1d import causal_conv1d_fn

device = sys.argv[1]
signal, weight = torch.randn(1, 8, 32), torch.randn(8, 4)
padded = torch.nn.functional.pad(signal, (3, 0))
right = torch.nn.functional.conv1d(padded, weight.unsqueeze(1), groups=8)
got = causal_conv1d_fn(signal.to(device), weight.to(device))
torch.testing.assert_close(got.cpu(), right, atol=0.01, rtol=0.01)
