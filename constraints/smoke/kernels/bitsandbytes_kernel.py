"""bitsandbytes' 4-bit quantization, there and back. The first argument is the device."""

import sys

import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit

device = sys.argv[1]
values = torch.randn(64, 64)
packed, state = quantize_4bit(values.to(device), quant_type="nf4")
error = ((dequantize_4bit(packed, state).cpu() - values).norm() / values.norm()).item()
if not error < 0.25:
    raise RuntimeError(f"quantized values are off by {error:.0%}")
