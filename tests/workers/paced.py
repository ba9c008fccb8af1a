"""Trains with a pace that argv[1] names, for the tests of stragglers and of --hang-timeout auto.

Usage: paced.py SCENARIO BACKEND STEPS
"""

import os
import sys
import time

import torch
import torch.distributed as dist

import ptlaunch

scenario, backend, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])
device = "cuda" if backend == "nccl" else "cpu"
if backend == "nccl":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group(backend)
rank, size = dist.get_rank(), dist.get_world_size()
pair = dist.new_subgroups(2)[0]
across = dist.new_subgroups_by_enumeration([list(range(i, size, 2)) for i in (0, 1)])[0]
weights = torch.ones(4, requires_grad=True)
weights.grad = torch.ones(4)
optimizer = torch.optim.SGD([weights], lr=0.01)
pause = float(os.environ.get("PAUSE", 0))


def compute(seconds):
    """The main thread gives up the GIL at one instruction only, so it never seems to move."""
    end, matrix = time.monotonic() + seconds, torch.ones(300, 300)
    while time.monotonic() < end:
        matrix @ matrix


def write_checkpoint(seconds):
    end = time.monotonic() + seconds
    with open("checkpoint", "wb", buffering=0) as file:
        while time.monotonic() < end:
            file.write(bytes(1 << 20))
            time.sleep(0.2)


def pass_through_the_pipeline(seconds):
    """Each stage works in turn, while all others idle in a receive."""
    token = torch.ones(1).to(device)
    if rank > 0:
        dist.recv(token, rank - 1)
    token.item()
    compute(seconds)
    if rank < size - 1:
        dist.send(token, rank + 1)


def pause_as_a_healthy_job_does(step):
    if step == 10 and rank == 0:
        compute(pause)  # An evaluation.
    if step == 15 and rank == 0:
        write_checkpoint(pause)
    if step == 20:
        pass_through_the_pipeline(pause / 2)


if scenario == "pauses":
    time.sleep(pause)  # Loading the data.
for step in range(1, steps + 1):
    time.sleep(0.02)
    if scenario == "pauses":
        pause_as_a_healthy_job_does(step)
    if scenario == "pipeline":
        pass_through_the_pipeline(0.02)
    if scenario == "stuck" and (step, rank) == (20, size - 1):
        time.sleep(600)
    for layer, group in enumerate([pair, pair, pair, across, None]):
        if (scenario, layer, rank) == ("late", 2, size - 1):
            time.sleep(0.03)
        total = torch.ones(4).to(device)
        dist.all_reduce(total, group=group)
        total.cpu()
    optimizer.step()
    if scenario == "late":
        ptlaunch.heartbeat(loss=1 / step)
while scenario == "late" and os.path.exists("hold"):
    time.sleep(0.05)
dist.destroy_process_group()
if scenario == "pauses" and rank == 0:
    time.sleep(2 * pause)  # An upload, after the other ranks have finished.
