"""The board: shared memory through which a worker shows its state to the launcher.

Writing to the board never blocks, and what was written outlives the worker. The board has one slot
for each kind of message in proto/observations.proto. agent/services/board.h describes the layout.
"""

from __future__ import annotations

import _socket
import ctypes
import functools
import mmap
import os
import struct

import ptlaunch_stacks

_BOARD_REQUEST = 4  # lib/worker/wire.h has the protocol.
_SLOT_SIZE = 256 << 10
_MFD_CLOEXEC = 1


# The slots.
OPTIMIZER_STEP, HEARTBEAT, SIGNS, ARRIVALS, RECORDS, SAVE, IMPORTS = range(1, 8)


class Board:
    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._words = memoryview(memory).cast("I")

    @property
    def request(self) -> int:
        """The launcher raises this number to ask for the records."""
        return self._words[0]

    def show_waiting(self, is_waiting: bool) -> None:
        self._words[1] = is_waiting

    def write(self, slot: int, text: str) -> None:
        data = text.encode(errors="replace")
        if len(data) > _SLOT_SIZE:
            return
        words, start = self._words, slot * _SLOT_SIZE
        version = words[2 * slot] | 1
        words[2 * slot] = version
        self._memory[start : start + len(data)] = data
        words[2 * slot + 1] = len(data)
        words[2 * slot] = (version + 1) & 0xFFFFFFFF


@functools.lru_cache(maxsize=1)
def of_this_process() -> Board | None:
    """Makes the board on first use. None if the launcher cannot be given a board."""
    # Some builds of Python lack os.memfd_create.
    descriptor = ctypes.CDLL(None).memfd_create(b"ptlaunch", _MFD_CLOEXEC)
    if descriptor < 0:
        return None
    try:
        os.ftruncate(descriptor, (IMPORTS + 1) * _SLOT_SIZE)
        board = Board(mmap.mmap(descriptor, 0))
        attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))]
        ptlaunch_stacks.call_launcher(_BOARD_REQUEST, attached).close()
        return board
    except (KeyError, OSError):
        return None
    finally:
        os.close(descriptor)


# A slot may have only one writer, so a forked child makes a board of its own.
os.register_at_fork(after_in_child=of_this_process.cache_clear)
