"""A job of four ranks in which one rank commits a fault. It runs under torchrun too.

Usage: faulty.py BACKEND FAULT:RANK...

Each start of the workers takes the next FAULT:RANK. A wait for peers times out after $TIMEOUT seconds.
"""

import atexit
import ctypes
import datetime
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

backend = sys.argv[1]
start = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
fault, culprit = sys.argv[2 + start].split(":")
rank, culprit = int(os.environ["RANK"]), int(culprit)
timeout = datetime.timedelta(seconds=float(os.environ.get("TIMEOUT", 4)))
device = "cuda" if backend == "nccl" else "cpu"
step = 0


def commits(name):
    return (fault, rank, step) == (name, culprit, 0 if name == "before_init" else 3)


def load():
    if commits("loader") or commits("three_groups") or commits("before_init"):
        time.sleep(600)
    if commits("gil"):
        ctypes.PyDLL(None).system(b"exec sleep 600")
    if commits("sigstop"):
        os.kill(os.getpid(), signal.SIGSTOP)
    if commits("raise"):
        atexit.register(time.sleep, 3)  # As a metrics logger that flushes.
        raise ValueError("bad batch")
    if commits("cut_link") or commits("cut_data_link"):
        set_link("eth0" if fault == "cut_link" else "data0", "down")


def set_link(name, state):
    subprocess.run(["ip", "link", "set", name, state], check=True)


class Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        if commits("backward"):
            time.sleep(600)
        return gradient


def group_of(ranks, name):
    group = dist.new_group(sorted(ranks), timeout=timeout, group_desc=name)
    return [group] if rank in ranks else []


def train():
    global step
    if fault == "three_groups":
        # Only the first group has the culprit, and each group shares one rank with the next.
        groups = [
            group
            for place, name in enumerate(["first", "second", "third"])
            for group in group_of({(culprit + place) % 4, (culprit + place + 1) % 4}, name)
        ]
    else:
        groups = [None, *group_of(range(4), "other")]
    weights = torch.ones(64, device=device, requires_grad=True)
    for step in range(1, 20):  # noqa: B007 - commits() reads it.
        load()
        Layer.apply(weights * torch.ones(64).to(device)).sum().backward()
        for group in reversed(groups) if commits("swapped") else groups:
            dist.all_reduce(torch.ones(32 if commits("shape") else 64).to(device), group=group)
        if fault != "three_groups":
            if not commits("skipped"):
                dist.all_reduce(weights.grad)
            dist.barrier()
        if rank == 0:
            weights.sum().item()
    weights.sum().item()


if fault == "cut_data_link":
    set_link("data0", "up")
if backend == "nccl":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.ones(1).to(device)
# The timeout is short, so the ranks first meet through files, however long their imports take.
Path(f"ready-{start}-{rank}").write_text(str(time.time()))
while len(list(Path().glob(f"ready-{start}-*"))) < 4:
    time.sleep(0.02)
if os.environ.get("HEARTBEAT"):
    __import__("ptlaunch").heartbeat()
load()
dist.init_process_group(backend, timeout=timeout)
try:
    train()
finally:
    dist.destroy_process_group()
