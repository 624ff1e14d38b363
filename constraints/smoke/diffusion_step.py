"""Trains a tiny diffusion model for a step, and samples it. The first argument is the device."""

import sys

import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

device = sys.argv[1]
torch.manual_seed(0)
model = UNet2DModel(
    sample_size=8,
    block_out_channels=(8,),
    norm_num_groups=4,
    layers_per_block=1,
    down_block_types=("DownBlock2D",),
    up_block_types=("UpBlock2D",),
).to(device)
scheduler = DDPMScheduler(num_train_timesteps=10)
picture, noise = torch.randn(2, 1, 3, 8, 8, device=device)
time = torch.tensor([5], device=device)
noisy = scheduler.add_noise(picture, noise, time)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
losses = []
for _ in range(2):
    optimizer.zero_grad()
    loss = (model(noisy, time).sample - noise).pow(2).mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
if not losses[1] < losses[0]:
    raise RuntimeError(f"the loss did not fall: {losses}")

images = DDPMPipeline(model, scheduler)(num_inference_steps=2, output_type="np").images
if not torch.tensor(images).isfinite().all():
    raise RuntimeError("the pipeline's picture is not finite")
