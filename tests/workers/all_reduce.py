"""Sums the ranks over gloo. In each of the first KILLS generations, one rank is killed mid-job."""

import os
import signal
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
dist.barrier(dist.new_group(list(range(size))))

if restarts < int(os.environ.get("KILLS", "0")) and rank == (restarts + 1) % size:
    os.kill(os.getpid(), signal.SIGKILL)

total = torch.tensor([rank + 1])
dist.all_reduce(total)
assert total.item() == size * (size + 1) // 2
sys.stdout.write(
    f"summed: rank {rank} of {size}, restarts {restarts}, "
    f"agent store {os.environ['TORCHELASTIC_USE_AGENT_STORE']}, torch {torch.__version__}\n"
)
dist.barrier()
dist.destroy_process_group()
