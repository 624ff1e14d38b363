"""DeepSpeed's Adam, compiled at first use, against torch's. The first argument is the device."""

import sys

import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam

device = sys.argv[1]
start, gradient = torch.randn(2, 256)
theirs, ours = start.clone().requires_grad_(), start.to(device, copy=True).requires_grad_()
theirs.grad, ours.grad = gradient, gradient.to(device)
torch.optim.Adam([theirs], lr=0.1).step()
(DeepSpeedCPUAdam if device == "cpu" else FusedAdam)([ours], lr=0.1).step()
torch.testing.assert_close(ours.detach().cpu(), theirs.detach(), atol=0.001, rtol=0.001)
