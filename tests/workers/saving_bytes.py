"""Runs its argument as Python, with the C API's checkpoints at hand. It needs no PyTorch."""

import ctypes
import os
import signal
import sys
import time
from ctypes import byref, c_int64, c_size_t
from pathlib import Path

library = ctypes.CDLL(os.environ["LIBPTLAUNCH"])
library.ptlaunch_last_error.restype = ctypes.c_char_p
context = ctypes.c_void_p()
rank, generation = (int(os.environ.get(name, 0)) for name in ("RANK", "PTLAUNCH_GENERATION"))


def call(name, *arguments):
    if getattr(library, f"ptlaunch_{name}")(*arguments):
        raise RuntimeError(library.ptlaunch_last_error().decode())


def say(text):
    os.write(1, f"{text}\n".encode())


def label(step):
    return f"<step {step} of rank {rank}>".encode()


def save(*steps, size=0):
    for step in steps:
        data = label(step).ljust(size)
        call("checkpoint_save", context, c_int64(step), data, c_size_t(len(data)))


def restore():
    data, size, step = ctypes.create_string_buffer(1 << 22), c_size_t(), c_int64()
    call("checkpoint_restore", context, data, c_size_t(len(data)), byref(size), byref(step))
    assert step.value < 0 or data.raw[: size.value].strip() == label(step.value)
    say(f"rank {rank} has step {step.value}")
    return max(step.value, 0)


def wait():
    call("checkpoint_wait", context)


def hold(name="go"):
    say("holding")
    while not Path(name).exists():
        time.sleep(0.02)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


call("init", None, byref(context))
exec(sys.argv[1])
