"""Finds out whether this process can still be forked safely."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import warnings
from typing import Any


def fork_problem() -> str | None:
    """What the last import did that makes forking wrong, if anything."""
    if not all(map(is_usable, (sys.__stdout__, sys.__stderr__))):
        return "closed or detached a standard stream"
    if cuda_has_started():
        return "initialised CUDA"
    threads = [thread.name for thread in threading.enumerate()[1:]]
    if not threads and native_threads():
        # Pools that are made for forking, such as OpenBLAS's, end their threads at the first fork.
        child = fork()
        if child == 0:
            os._exit(0)
        os.waitpid(child, 0)
        threads = native_threads()
    return f"started threads: {', '.join(threads)}" if threads else None


def is_usable(stream: Any) -> bool:
    try:
        stream.fileno()
    except ValueError:
        return False
    return True


def cuda_has_started() -> bool:
    torch: Any = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def native_threads() -> list[str]:
    names = []
    for task in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/stat") as file:
            name, fields = file.read().split("(", 1)[1].rsplit(")", 1)
            exiting = int(fields.split()[6]) & 4
            if not exiting and not name.startswith("jemalloc"):
                names.append(name)
    return names


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Threads were checked for.
        return os.fork()
