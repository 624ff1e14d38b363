"""Steps of Adam with its state in 8 bits, against torch's. The first argument is the device."""

import sys

import torch
from bitsandbytes.optim import Adam8bit

device = sys.argv[1]
results = []
for kind in (torch.optim.Adam, Adam8bit):
    # A smaller tensor would keep its state in 32 bits.
    weights = torch.linspace(1, 2, 4096, device=device).requires_grad_()
    optimizer = kind([weights], lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        weights.pow(2).sum().backward()
        optimizer.step()
    results.append(weights.detach())
error = (results[0] - results[1]).abs().max().item()
if not error < 0.02:
    raise RuntimeError(f"the 8-bit optimizer is off by {error:.3g}")
