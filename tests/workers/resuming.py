"""Trains and saves every step. Usage: resuming.py ddp|fsdp|tp [STEPS]

Without STEPS, it goes up to the number in the file "allowed", waits there, and ends once the file
"enough" exists too. The file "fuse" names a rank, which is killed half way through its next save.
Each rank notes its restores and saves in the file "journal".
"""

import hashlib
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported after the group is made, it would keep the group alive at exit.
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import parallel

import ptlaunch

dist.init_process_group("gloo")
rank, world_size, kind = dist.get_rank(), dist.get_world_size(), sys.argv[1]
journal = os.open("journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


class Fuse(torch.Tensor):
    """It is copied after the model and before the optimizer."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        is_saved = function is torch.Tensor.copy_ and isinstance(args[1], Fuse)
        if is_saved and Path("fuse").exists() and Path("fuse").read_text() == str(rank):
            Path("fuse").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__torch_function__(function, types, args, kwargs)


def is_allowed(step):
    if len(sys.argv) > 2:
        return step <= int(sys.argv[2])
    while True:
        limits = torch.tensor([Path("enough").exists(), int(Path("allowed").read_text())])
        dist.broadcast(limits, 0)
        if step <= limits[1] or limits[0]:
            return step <= limits[1]
        time.sleep(0.02)


def whole(tensor):
    return (tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor).tolist()


def main():
    torch.manual_seed(0)
    # 3 and 4 ranks divide the layers unevenly, and leave some ranks an empty shard of the last.
    model = nn.Sequential(nn.Linear(8, 20), nn.Tanh(), nn.Dropout(0.1), nn.Linear(20, 1))
    forward = model
    if kind == "ddp":
        # This keeps DDP from reordering its buckets after a first step, which changes the rounding.
        forward = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    elif kind == "fsdp":
        fully_shard(model, mesh=init_device_mesh("cpu", (world_size,)))
    else:
        mesh = init_device_mesh("cpu", (world_size // 2, 2), mesh_dim_names=("dp", "tp"))
        plan = {"0": parallel.ColwiseParallel(), "3": parallel.RowwiseParallel()}
        fully_shard(parallel.parallelize_module(model, mesh["tp"], plan), mesh=mesh["dp"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    torch.manual_seed(rank // 2 if kind == "tp" else rank)

    state = {"model": model, "fuse": torch.zeros(1).as_subclass(Fuse), "optimizer": optimizer}
    state |= {"scheduler": scheduler, "label": ""}
    step = ptlaunch.checkpoint.restore(state) or 0
    os.write(journal, f"restored {rank} {step}\n".encode())
    while is_allowed(step + 1):
        step += 1
        inputs = torch.randn(16, 8)
        optimizer.zero_grad()
        nn.functional.mse_loss(forward(inputs), inputs[:, :1].sin()).backward()
        optimizer.step()
        scheduler.step()
        state["label"] = f"<step {step} of rank {rank}>"
        ptlaunch.checkpoint.save(step, state)
        os.write(journal, f"saved {rank} {step}\n".encode())

    values = [whole(weight) for weight in model.parameters()]
    values += [whole(value) for entry in optimizer.state.values() for value in entry.values()]
    digest = hashlib.sha256(repr([values, scheduler.get_last_lr()]).encode()).hexdigest()
    os.write(1, f"rank {rank} of {world_size} has weights {digest}\n".encode())


main()
dist.barrier()
dist.destroy_process_group()
