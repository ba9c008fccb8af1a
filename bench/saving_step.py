"""The worker of saves.py. Usage: saving_step.py SCENARIO MEBIBYTES. Rank 0 prints JSON."""

import ctypes
import functools
import importlib
import json
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import count
from statistics import median
from typing import Any

import torch

import ptlaunch
from ptlaunch import _native

RANK, SIZE = int(os.environ["RANK"]), int(sys.argv[2]) << 20
SAMPLES, WARM_UPS, TENSORS = 7, 2, 64
# Only rank 0 has much to save, so that bytes flow one way, as in the plain copy.
state = {f"weight{i}": torch.rand(SIZE // 4 // TENSORS if RANK == 0 else 1) for i in range(TENSORS)}
steps = count(1)


def save() -> None:
    ptlaunch.checkpoint.save(next(steps), state)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(measures: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The measures take turns, so that all of them see the same machine."""
    rounds = [[measure() for measure in measures.values()] for _ in range(WARM_UPS + SAMPLES)]
    return dict(zip(measures, map(median, zip(*rounds[WARM_UPS:], strict=True)), strict=True))


def pause() -> dict[str, float]:
    reused = [torch.zeros_like(tensor) for tensor in state.values()]

    def ours() -> float:
        result = seconds(save)
        ptlaunch.checkpoint.wait()
        return result

    def plain() -> None:
        for place, tensor in zip(reused, state.values(), strict=True):
            place.copy_(tensor)

    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        measures = {
            "ours": ours,
            "plain": lambda: seconds(plain),
            "torch.save": lambda: seconds(lambda: torch.save(state, f"{folder}/state")),
        }
        try:
            flash: Any = importlib.import_module("dlrover.trainer.torch.flash_checkpoint.ddp")
        except ImportError as error:
            print(f"DLRover does not run here: {error}", file=sys.stderr)
            return medians(measures)
        theirs, memory = flash.DdpCheckpointer(folder), flash.StorageType.MEMORY
        measures["DLRover"] = lambda: seconds(
            lambda: theirs.save_checkpoint(next(steps), state, storage_type=memory)
        )
        result = medians(measures)
        assert theirs.load_checkpoint()["weight0"].equal(state["weight0"])
        return result


def replication() -> dict[str, float]:
    context, world = _native.Handle({"device": "none"}), ctypes.c_void_p()
    _native.check("find_group", context.pointer, b"world", ctypes.byref(world))
    barrier = functools.partial(_native.check, "barrier", world)
    buffer, address = memoryview(bytearray(b"x") * SIZE), ("127.0.0.1", 23999)
    listener = socket.create_server(address) if RANK == 1 else None

    def plain() -> None:
        if listener:
            with listener.accept()[0] as link:
                rest = buffer
                while rest:
                    rest = rest[link.recv_into(rest) :]
        else:
            with socket.create_connection(address) as link:
                link.sendall(buffer)
                link.recv(1)

    def timed(work: Callable[[], None], first: Callable[[], None] = lambda: None) -> float:
        barrier()
        first()
        return seconds(work)

    def slowest_barrier(
        work: Callable[[], None], first: Callable[[], None] = lambda: None
    ) -> float:
        """A barrier crosses both agents' loops and the coordinator's stream, as a heartbeat does."""
        barrier()
        first()
        thread = threading.Thread(target=work)
        thread.start()
        slowest = 0.0
        for _ in range(SIZE >> 23):
            slowest = max(slowest, seconds(barrier))
            time.sleep(0.003)
        thread.join()
        return slowest

    wait = ptlaunch.checkpoint.wait
    return medians(
        {
            "ours": lambda: timed(wait, save),
            "plain": lambda: timed(plain),
            "our barrier": lambda: slowest_barrier(wait, save),
            "plain barrier": lambda: slowest_barrier(plain),
        }
    )


def many_saves() -> dict[str, float]:
    for done in range(1, 1001):
        save()
        if done % 10 == 0 and RANK == 0:
            print(flush=True)
    ptlaunch.checkpoint.wait()
    return {}


figures = globals()[sys.argv[1]]()
if RANK == 0:
    print(json.dumps(figures))
