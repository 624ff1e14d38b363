"""A LoRA step on a layer in 4 bits, against the exact layer. The first argument is the device."""

import sys

import torch
from bitsandbytes.nn import Linear4bit
from peft import LoraConfig, get_peft_model

device = sys.argv[1]
torch.manual_seed(0)
exact = torch.nn.Linear(64, 64, bias=False)
inputs = torch.randn(8, 64)
right = exact(inputs).detach()
layer = Linear4bit(64, 64, bias=False, compute_dtype=torch.float32, quant_type="nf4")
layer.load_state_dict(exact.state_dict())
# The move quantizes it.
model = torch.nn.Sequential(layer).to(device)
if layer.weight.quant_state is None:
    raise RuntimeError("the layer was not quantized")
error = ((model(inputs.to(device)).float().cpu() - right).norm() / right.norm()).item()
if not error < 0.25:
    raise RuntimeError(f"the 4-bit layer is off by {error:.0%}")

# peft looks for the mark that transformers leaves on a quantized model.
model.is_loaded_in_4bit = True
model = get_peft_model(model, LoraConfig(r=2, target_modules=["0"]))
optimizer = torch.optim.SGD([value for value in model.parameters() if value.requires_grad], lr=0.1)
losses = []
for _ in range(2):
    optimizer.zero_grad()
    # The gradient of the inputs passes through the 4-bit weights, as in a deeper model.
    loss = model(inputs.to(device, copy=True).requires_grad_()).pow(2).mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
if not losses[1] < losses[0]:
    raise RuntimeError(f"the loss did not fall: {losses}")
