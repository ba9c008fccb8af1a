"""The checkpoint calls of libptlaunch.so, which talks to the agent or else to the folder."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from typing import NamedTuple

import torch
import torch.distributed as dist

from .. import _native

_INTERRUPTED = 2  # PTLAUNCH_INTERRUPTED


class Opened(NamedTuple):
    step: int
    saved_world_size: int
    rank: int
    world_size: int


class Link:
    def __init__(self, ranks: tuple[int, int] | None) -> None:
        rank, world_size = ranks or (None, None)
        self._handle = _native.Handle({"device": "none", "rank": rank, "world_size": world_size})
        self.lock = threading.Lock()
        # That of the last save.
        self.header_size = 0

    def begin(self, step: int, size: int, gpu: torch.device | None) -> memoryview:
        """Returns the slot to fill. With `gpu`, the slot is pinned."""
        address = c_void_p()
        with torch.cuda.device(gpu) if gpu else contextlib.nullcontext():
            if gpu:
                torch.cuda.current_stream().synchronize()  # The thread then has a CUDA context.
            self._call("begin", c_int64(step), c_size_t(size), gpu is not None, byref(address))
        return _view(address, size)

    def end(self) -> None:
        self._call("end")

    def wait(self) -> None:
        self._call("await")

    @contextlib.contextmanager
    def open(self) -> Iterator[Opened | None]:
        step, saved_world_size = c_int64(), c_int()
        self._call("open", byref(step), byref(saved_world_size))
        ranks = self._handle.number("rank"), self._handle.number("world_size")
        yield Opened(step.value, saved_world_size.value, *ranks) if step.value >= 0 else None
        # After an error the files stay mapped, since a debugger may print the tensors that view them.
        _native.call("checkpoint_close", self._handle.pointer)

    def part(self, rank: int) -> memoryview:
        """What that rank saved. The memory is gone once open() has ended."""
        address, size = c_void_p(), c_size_t()
        self._call("part", rank, byref(address), byref(size))
        return _view(address, size.value)

    def verify(self, rank: int) -> None:
        self._call("verify", rank)

    def _call(self, name: str, *arguments: object) -> None:
        # Python runs the script's signal handlers between two tries.
        status = _INTERRUPTED
        while status == _INTERRUPTED:
            status = _native.call(f"checkpoint_{name}", self._handle.pointer, *arguments)
        if status != 0:
            raise _native.last_error()


def _view(address: c_void_p, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address.value or 0)).cast("B")


@functools.cache
def _link(pid: int, ranks: tuple[int, int] | None) -> Link:
    return Link(ranks)


def _own_ranks() -> tuple[int, int] | None:
    """The rank and the world size, if the script's process group is not what the variables say."""
    if not dist.is_available() or not dist.is_initialized():
        return None
    ranks = dist.get_rank(), dist.get_world_size()
    stated = os.environ.get("RANK", "0"), os.environ.get("WORLD_SIZE", "1")
    return None if tuple(map(str, ranks)) == stated else ranks


@contextlib.contextmanager
def connection() -> Iterator[Link]:
    link = _link(os.getpid(), _own_ranks())
    if not link.lock.acquire(blocking=False):
        raise _native.Error(
            "a checkpoint call has begun while another is under way; in a signal handler, set a "
            "flag and let the training loop save"
        )
    try:
        yield link
    finally:
        link.lock.release()
