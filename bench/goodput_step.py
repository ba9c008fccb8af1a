"""The one training script of the goodput benchmark. Usage: goodput_step.py FOLDER LIBRARY.

LIBRARY says whose checkpoints and heartbeats the script uses, and is a key of LIBRARIES.
The script reports to the benchmark, and takes its faults from it, through files in FOLDER.
"""

import importlib
import os
import signal
import socket
import sys
import time
from datetime import timedelta
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.distributed as dist
from goodput_rules import (
    COMPUTE,
    HANG_TIMEOUT,
    MEBIBYTES,
    RANKED_HOSTS,
    SAVING_SHARE,
    TRIAL_INTERVAL,
    TRIAL_STEPS,
    Event,
    Fault,
    Order,
)

FOLDER, HOST, RANK = Path(sys.argv[1]), socket.gethostname(), int(os.environ["RANK"])
SAVED, INTERVAL = FOLDER / "saved", FOLDER / "interval"


def report(what: str, step: int, value: float = 0) -> None:
    Event(time.monotonic(), HOST, RANK, what, step, value).append_to(FOLDER)


class Plain:
    """torch.save to the shared disk, as in PyTorch's tutorial on fault tolerance."""

    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.model, self.optimizer = model, optimizer
        # This stands for the rest of a large model. Its gradients would keep the CPUs busy.
        self.bulk = [torch.ones(1 << 20) for _ in range(MEBIBYTES // 4)]

    def pack(self, step: int) -> dict[str, Any]:
        model, optimizer = self.model.state_dict(), self.optimizer.state_dict()
        return {"step": step, "model": model, "optimizer": optimizer, "bulk": self.bulk}

    def unpack(self, state: dict[str, Any]) -> int:
        if not state:
            return 0
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        for place, tensor in zip(self.bulk, state["bulk"], strict=True):
            place.copy_(tensor)
        return int(state["step"])

    def save(self, step: int) -> None:
        if RANK == 0:
            torch.save(self.pack(step), SAVED / "new")
            (SAVED / "new").replace(SAVED / "latest")

    def restore(self) -> int:
        latest = SAVED / "latest"
        return self.unpack(torch.load(latest, mmap=True) if latest.exists() else {})

    def heartbeat(self) -> None:
        pass


class Ptlaunch(Plain):
    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(model, optimizer)
        self.package = importlib.import_module("ptlaunch")
        self.checkpoint = self.package.checkpoint
        self.state = {"model": model, "optimizer": optimizer, "bulk": self.bulk}

    def save(self, step: int) -> None:
        self.checkpoint.save(step, self.state)

    def restore(self) -> int:
        return self.checkpoint.restore(self.state) or 0

    def heartbeat(self) -> None:
        self.package.heartbeat()


class Nvrx(Plain):
    """Heartbeats for ft_launcher. Its asynchronous and local checkpoints need CUDA."""

    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(model, optimizer)
        package = importlib.import_module("nvidia_resiliency_ext.fault_tolerance")
        self.monitor = package.RankMonitorClient()
        self.monitor.init_workload_monitoring()

    def heartbeat(self) -> None:
        self.monitor.send_heartbeat()


class Flash(Plain):
    """DLRover's Flash Checkpoint: a save goes to memory, and the agent then writes it to disk."""

    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(model, optimizer)
        flash = importlib.import_module("dlrover.trainer.torch.flash_checkpoint.ddp")
        storage = importlib.import_module("dlrover.python.common.storage")
        keep = storage.KeepLatestStepStrategy(3, str(SAVED))
        self.checkpointer = flash.DdpCheckpointer(str(SAVED), deletion_strategy=keep)

    def save(self, step: int) -> None:
        self.checkpointer.save_checkpoint(step, self.pack(step))

    def restore(self) -> int:
        return self.unpack(self.checkpointer.load_checkpoint())


LIBRARIES = {"torch": Plain, "ptlaunch": Ptlaunch, "nvrx": Nvrx, "dlrover": Flash}


def suffer_any_fault(step: int) -> None:
    order = Order.read(FOLDER, HOST)
    if not order or not order.times or step < order.step:
        return
    # If the fault repeats, it strikes this host's next worker in its first step.
    Order(order.fault, 0, order.times - 1).write(FOLDER, HOST)
    report("fault", step)
    if order.fault in (Fault.KILL, Fault.FAILING):
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(3600)  # A hang, or a wait for the benchmark to take the host away.


def choose_interval(pauses: list[float]) -> int:
    """The steps between saves at which the slowest rank's pauses take SAVING_SHARE of the time."""
    pause = torch.tensor(median(pauses))
    dist.all_reduce(pause, dist.ReduceOp.MAX)
    interval = max(1, round(pause.item() / SAVING_SHARE / COMPUTE))
    if RANK == 0:
        INTERVAL.write_text(str(interval))
        report("interval", interval, pause.item())
    return interval


def main() -> None:
    report("imported", 0)
    dist.init_process_group("gloo")
    assert dist.get_world_size() == RANKED_HOSTS
    report("grouped", 0)
    model = torch.nn.Linear(32, 32)
    optimizer = torch.optim.AdamW(model.parameters())
    library = LIBRARIES[sys.argv[2]](model, optimizer)
    done = library.restore()
    assert not done or library.bulk[-1][-1] == done, "the checkpoint holds the wrong values"
    report("restored", done)
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    interval = int(INTERVAL.read_text()) if INTERVAL.exists() else 0
    # The timeout is shortened only now, so that a slow start does not count as a hang.
    world: Any = dist.group.WORLD
    world.set_timeout(timedelta(seconds=HANG_TIMEOUT))

    pauses = []
    for step in count(done + 1):
        library.heartbeat()
        suffer_any_fault(step)
        time.sleep(COMPUTE)
        optimizer.zero_grad()
        ddp(torch.ones(8, 32)).sum().backward()
        optimizer.step()
        library.bulk[-1][-1] = step
        report("step", step)
        if step % (interval or TRIAL_INTERVAL) == 0:
            began = time.monotonic()
            library.save(step)
            pauses.append(time.monotonic() - began)
            report("saved", step, pauses[-1])
            if not interval and step >= TRIAL_STEPS:
                interval = choose_interval(pauses)


main()
