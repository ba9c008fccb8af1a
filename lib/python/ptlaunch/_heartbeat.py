"""ptlaunch.heartbeat(), which needs neither init() nor PyTorch."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import socket
import struct
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

_HEARTBEAT_REQUEST = 2  # lib/worker/wire.h has the protocol.
_next_plain_heartbeat = 0.0


def heartbeat(step: int | None = None, **numbers: Any) -> None:
    """Tells the launcher that the script is making progress.

    `step` and `numbers`, such as `loss=loss`, are shown by `ptlaunch status`, the metrics and the
    report. A number may be a tensor of one element; reading a tensor waits for its GPU. Once any
    worker has sent a heartbeat, nothing else counts as progress for `--hang-timeout SECONDS`.

    No value raises an error, and the call does nothing in a program that ptlaunch did not start.
    """
    if not os.environ.get("PTLAUNCH_SOCKET"):
        return
    values = {name: _convert(name, value, float) for name, value in numbers.items()}
    count = _convert("step", step, _as_step)
    with contextlib.suppress(Exception):
        _deliver(count, {name: value for name, value in values.items() if value is not None})


def _as_step(value: Any) -> int:
    step = int(value)
    if step.bit_length() > 62:
        raise OverflowError
    return step


def _convert(name: str, value: Any, convert: Callable[[Any], Any]) -> Any:
    if value is None:
        return None
    try:
        return convert(value.item() if hasattr(value, "item") else value)
    except Exception:
        _complain(name)
        return None


@functools.cache
def _complain(name: str) -> None:
    # Not a Python warning, which a script may have turned into an error.
    with contextlib.suppress(Exception):
        sys.stderr.write(f"ptlaunch: heartbeat() ignores {name}, which is not a single number\n")


def _deliver(step: int | None, numbers: Mapping[str, float]) -> None:
    global _next_plain_heartbeat
    observer = step_clock()
    if observer and observer.heartbeat(step, numbers):
        return
    if time.monotonic() >= _next_plain_heartbeat:
        _next_plain_heartbeat = time.monotonic() + 0.1
        with socket.socket(socket.AF_UNIX) as link:
            link.setblocking(False)
            link.connect("\0" + os.environ["PTLAUNCH_SOCKET"])
            request = struct.pack("3i", 8, _HEARTBEAT_REQUEST, int(os.environ.get("RANK", "0")))
            link.send(request, socket.MSG_NOSIGNAL)


@functools.cache
def step_clock() -> Any:
    """The launcher puts the observer into the worker, unless a wrapper replaces PYTHONPATH."""
    try:
        return importlib.import_module("ptlaunch_observer.steps")
    except Exception:
        return None
