"""A DDP worker. After each step, the last rank adds "TIME PID WORLD_SIZE" to the file argv[1]."""

import os
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
with open(sys.argv[1], "a", buffering=1) as log:
    while True:
        optimizer.zero_grad()
        model(torch.ones(8, 32)).sum().backward()
        optimizer.step()
        if dist.get_rank() == dist.get_world_size() - 1:
            log.write(f"{time.monotonic()} {os.getpid()} {dist.get_world_size()}\n")
        time.sleep(0.02)
