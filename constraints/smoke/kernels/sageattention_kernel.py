"""SageAttention's 8-bit attention, against torch's. The first argument is the device."""

import sys

import torch
from sageattention import sageattn

device = sys.argv[1]
inputs = torch.randn(3, 1, 2, 128, 64)
right = torch.nn.functional.scaled_dot_product_attention(*inputs)
got = sageattn(*inputs.to(device, torch.float16))
torch.testing.assert_close(got.float().cpu(), right, atol=0.1, rtol=0.1)
