"""Mamba's selective scan, against its plain torch form. The first argument is the device."""

import sys

import torch
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref

device = sys.argv[1]
signal, step, decay = torch.randn(1, 8, 32), torch.rand(1, 8, 32), -torch.rand(8, 4)
inputs = (signal, step, decay, torch.randn(1, 4, 32), torch.randn(1, 4, 32))
got = selective_scan_fn(*(value.to(device) for value in inputs))
torch.testing.assert_close(got.cpu(), selective_scan_ref(*inputs), atol=0.01, rtol=0.01)
