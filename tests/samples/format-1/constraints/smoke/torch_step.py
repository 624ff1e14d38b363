"""One optimizer step with torch alone. The first argument is the device."""

import sys

import torch

device = sys.argv[1]
model = torch.nn.Linear(4, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
inputs = torch.ones(2, 4, device=device)
losses = []
for _ in range(2):
    optimizer.zero_grad()
    loss = (model(inputs) - 5).pow(2).mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
if not losses[1] < losses[0]:
    raise RuntimeError(f"the loss did not fall: {losses}")
