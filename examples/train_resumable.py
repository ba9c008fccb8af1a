"""DDP that saves every step in the launcher's memory, and carries on after a rank is lost.

ptlaunch --nproc-per-node 4 --max-restarts 1 examples/train_resumable.py --lose-rank-at 120
"""

import argparse
import hashlib
import os
import signal

import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported after the group is made, it would keep the group alive at exit.
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import ptlaunch


def train(steps: int, lose_rank_at: int, device: torch.device) -> nn.Module:
    rank = dist.get_rank()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
    # Without this option, DDP adds gradients in another order in a process's first step than in
    # later steps. The weights would then differ from an undisturbed run's in their last bits.
    ddp = DistributedDataParallel(model, find_unused_parameters=True)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.05, momentum=0.9)
    data = torch.Generator().manual_seed(rank)  # Each rank sees its own samples.

    state = {"model": model, "optimizer": optimizer, "data": data}
    done = ptlaunch.checkpoint.restore(state) or 0
    for step in range(done + 1, steps + 1):
        if step == lose_rank_at and rank == dist.get_world_size() - 1 and done == 0:
            ptlaunch.checkpoint.wait()  # So that the demonstration always resumes at this step.
            os.kill(os.getpid(), signal.SIGKILL)
        inputs = torch.randn(64, 8, generator=data).to(device)
        loss = nn.functional.mse_loss(ddp(inputs), inputs[:, :1].sin() + inputs[:, 1:2] * 0.5)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        ptlaunch.checkpoint.save(step, state)
        if rank == 0 and (step == done + 1 or step % 50 == 0):
            print(f"step {step:3}  loss {loss.item():.4f}", flush=True)
    ptlaunch.checkpoint.wait()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument(
        "--lose-rank-at", type=int, default=0, help="the last rank dies at this step"
    )
    options = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    model = train(options.steps, options.lose_rank_at, device)
    weights = nn.utils.parameters_to_vector(model.parameters())
    digest = hashlib.sha256(repr(weights.tolist()).encode()).hexdigest()[:16]
    # One write, so that the ranks' lines cannot mix.
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} has weights {digest}\n", end="")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
