"""DDP that resumes from its checkpoint. It takes as many steps as the file "allowed" says, of argv[1]."""

import hashlib
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported after the group is made, it would keep the group alive at exit.

dist.init_process_group("gloo")
rank, generation = dist.get_rank(), os.environ["PTLAUNCH_GENERATION"]
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
saved = [torch.load("checkpoint") if rank == 0 and Path("checkpoint").exists() else None]
dist.broadcast_object_list(saved)
step = 0
if saved[0]:
    step = saved[0]["step"]
    model.load_state_dict(saved[0]["model"])
    optimizer.load_state_dict(saved[0]["optimizer"])
# This keeps DDP from reordering its buckets after a first step, which would change the rounding.
ddp = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)

while step < int(sys.argv[1]):
    allowed = torch.tensor(len(Path("allowed").read_text()))
    dist.broadcast(allowed, 0)
    if step >= allowed:
        time.sleep(0.02)
        continue
    inputs = torch.randn(16, 8, generator=torch.Generator().manual_seed(step * 100 + rank))
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(ddp(inputs), inputs[:, :1].sin()).backward()
    optimizer.step()
    step += 1
    if rank == 0:
        torch.save(
            {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()},
            f"draft{generation}",
        )
        os.rename(f"draft{generation}", "checkpoint")
        Path("reached").write_text("." * step)

digest = hashlib.sha256(repr([p.tolist() for p in model.parameters()]).encode()).hexdigest()
os.write(1, f"rank {rank} of 3 has weights {digest}\n".encode())
dist.barrier()
dist.destroy_process_group()
