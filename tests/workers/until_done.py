"""Sums over gloo until the file "done" exists."""

import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
print(f"summing in generation {os.environ['PTLAUNCH_GENERATION']}")
done = torch.zeros(1)
while not done:
    time.sleep(0.1)
    done += os.path.exists("done")
    dist.all_reduce(done)
dist.destroy_process_group()
