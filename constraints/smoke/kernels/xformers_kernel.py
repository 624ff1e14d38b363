"""xformers' attention, against torch's. The first argument is the device."""

import sys

import torch
import xformers.ops

device = sys.argv[1]
heads_first = torch.randn(1, 2, 128, 64)
right = torch.nn.functional.scaled_dot_product_attention(*[heads_first] * 3)
values = heads_first.transpose(1, 2).to(device, torch.float16).contiguous()
got = xformers.ops.memory_efficient_attention(values, values, values).transpose(1, 2)
torch.testing.assert_close(got.float().cpu(), right, atol=0.05, rtol=0.05)
