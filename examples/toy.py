"""The model, data and flags that the parallel examples share."""

import argparse
import os

import torch
import torch.distributed.nn  # Imported after the group is made, it would keep the group alive at exit.
from torch import nn

import ptlaunch


def start() -> tuple[ptlaunch.Context, int]:
    """Returns the context and the number of steps."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    enough_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return ptlaunch.init(device=None if enough_gpus else "cpu", seed=0), steps


def make_model() -> nn.Sequential:
    """The same on every rank, since they share the data seed."""
    return nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1, bias=False))


def batch(step: int, ctx: ptlaunch.Context) -> tuple[torch.Tensor, torch.Tensor]:
    """This replica's part of a batch that is the same for any number of ranks."""
    dp = ctx.group("dp")
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(step))
    inputs = inputs.chunk(dp.size)[dp.rank].to(ctx.device)
    return inputs, inputs[:, :1].sin() + inputs[:, 1:2] * 0.5


def report(step: int, steps: int, loss: torch.Tensor, ctx: ptlaunch.Context) -> None:
    if step in (1, steps) or step % 50 == 0:
        dp = ctx.group("dp")
        mean = dp.all_reduce(loss.detach().clone()).item() / dp.size
        if ctx.rank == 0:
            print(f"step {step:3}  loss {mean:.7f}")
