"""flash-attn's attention, against torch's. The first argument is the device."""

import sys

import torch
from flash_attn import flash_attn_func

device = sys.argv[1]
heads_first = torch.randn(1, 2, 128, 64)
right = torch.nn.functional.scaled_dot_product_attention(*[heads_first] * 3, is_causal=True)
values = heads_first.transpose(1, 2).to(device, torch.float16).contiguous()
got = flash_attn_func(values, values, values, causal=True).transpose(1, 2)
torch.testing.assert_close(got.float().cpu(), right, atol=0.05, rtol=0.05)
