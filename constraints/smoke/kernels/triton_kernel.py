"""A Triton kernel, compiled and run. The first argument is the device."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def double(source, target, size: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(target + offsets, tl.load(source + offsets) * 2)


values = torch.randn(64, device=sys.argv[1])
got = torch.zeros_like(values)
double[(1,)](values, got, size=64)
torch.testing.assert_close(got, values * 2)
