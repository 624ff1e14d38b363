"""One distributed training step on a small model. Put your own training script in its place."""

import os

import torch
import torch.distributed

has_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if has_gpu else torch.device("cpu")
torch.distributed.init_process_group("nccl" if has_gpu else "gloo")
rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()

# Each rank has its own data, so the weights stay equal only if the gradients are averaged.
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
inputs = torch.randn(256, 16, device=device)


def loss() -> torch.Tensor:
    """Returns how far the model is from adding up its inputs."""
    return torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))


before = loss()
before.backward()
optimizer.step()
with torch.no_grad():
    after, weights = loss(), model.module.weight.sum()
print(f"rank {rank} of {world_size}: loss {before:.3f} -> {after:.3f}, weights {weights:.5f}")
torch.distributed.destroy_process_group()
