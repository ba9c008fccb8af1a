"""An ordinary DDP script, with nothing of ptlaunch in it. It runs the same under torchrun."""

import argparse
import hashlib
import os

import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported after the group is made, it would keep the group alive at exit.
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def train(steps: int, device: torch.device) -> nn.Module:
    rank = dist.get_rank()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
    ddp = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.05, momentum=0.9)
    data = torch.Generator().manual_seed(rank)  # Each rank sees its own samples.

    for step in range(1, steps + 1):
        inputs = torch.randn(64, 8, generator=data).to(device)
        targets = inputs[:, :1].sin() + inputs[:, 1:2] * 0.5
        loss = nn.functional.mse_loss(ddp(inputs), targets)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if rank == 0 and (step == 1 or step % 50 == 0):
            print(f"step {step:3}  loss {loss.item():.4f}")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps

    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    weights = nn.utils.parameters_to_vector(train(steps, device).parameters())
    digest = hashlib.sha256(repr(weights.tolist()).encode()).hexdigest()[:16]
    # One write, so that the ranks' lines cannot mix.
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} has weights {digest}\n", end="")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
