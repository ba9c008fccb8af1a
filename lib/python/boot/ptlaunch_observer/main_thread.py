"""What the script's main thread is doing, as seen from another thread or at exit."""

from __future__ import annotations

import linecache
import re
import resource
import sys
import threading
import traceback
from types import CodeType, FrameType

_LONGEST_TRACEBACK = 4000
_MOST_EARLIER_ERRORS = 8
# Code that can block for a peer before PyTorch records anything, as when it makes a communicator.
_WAITING_CODE = (
    r"/torch/(distributed/(?!checkpoint/filesystem)|nn/parallel/|_ops\.py)|/ptlaunch/_native\.py"
)
# The functions of torch.distributed for which gloo leaves no record at all.
_UNRECORDED = "send|recv|monitored_barrier|rendezvous|store|process_group_helper"


def _frame() -> FrameType | None:
    main = threading.main_thread().ident or 0
    # A thread that holds its own frame makes a cycle. The cycle would keep the callers' variables
    # alive, and with them a process group that the script is destroying.
    return None if main == threading.get_ident() else sys._current_frames().get(main)


def is_exiting() -> bool:
    """Whether the script has ended, or is destroying its process groups."""
    frame = _frame()
    return getattr(threading, "_SHUTTING_DOWN", False) or (
        frame is not None and frame.f_code.co_name == "destroy_process_group"
    )


def error() -> BaseException | None:
    """The error that ended the script, or else the error that the main thread is handling."""
    found: object = getattr(sys, "last_value", None)
    if found is None and hasattr(sys, "_current_exceptions"):  # From Python 3.10 on.
        found = sys._current_exceptions().get(threading.main_thread().ident or 0)
    if isinstance(found, tuple):  # Before Python 3.12.
        found = found[1]
    # A call of sys.exit() is no error, but the script may be calling it because of an error.
    while isinstance(found, SystemExit):
        found = found.__context__
    return found if isinstance(found, Exception) else None


def describe(error: BaseException) -> str:
    """The end of the traceback, after a line for each earlier error that this end does not show.

    A victim's error may be the one that a later error hides, as with `raise ... from None`.
    """
    lines = "".join(traceback.format_exception(type(error), error, error.__traceback__)).split("\n")
    text = "\n".join(line for line in lines if not line.startswith("frame #"))[-_LONGEST_TRACEBACK:]
    earlier: BaseException | None = error
    for _ in range(_MOST_EARLIER_ERRORS):
        if not (earlier := earlier and (earlier.__cause__ or earlier.__context__)):
            break
        message = "".join(traceback.format_exception_only(type(earlier), earlier))[:500]
        if message not in text:
            text = f"An earlier error: {message.rstrip()}\n{text}"
    return text


def is_in_unrecorded_wait() -> bool:
    frame = _frame()
    if frame is None or frame.f_code.co_name == "destroy_process_group":
        return False
    return bool(re.search(_WAITING_CODE, frame.f_code.co_filename)) or _waits(frame, frame.f_lineno)


def came_from_unrecorded_wait(error: BaseException) -> bool:
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    if "/torch/distributed/" in frame.f_code.co_filename:
        return bool(re.search(_UNRECORDED, frame.f_code.co_name))
    return _waits(frame, line)


def _waits(frame: FrameType, line: int) -> bool:
    """The handle that isend() or irecv() returns is waited for in C++, so only the source shows it."""
    return ".wait(" in linecache.getline(frame.f_code.co_filename, line)


class Motion:
    """Counts the signs that a script is busy although it makes no steps, as when it compiles."""

    # A script that polls for something is now and then seen away from its sleep, and back again.
    _CHANGES_PER_SIGN = 4
    _BLOCKS_PER_SIGN = 2048

    def __init__(self) -> None:
        self._place: tuple[CodeType, int] | None = None
        self._changes = 0

    def look(self) -> int:
        frame = _frame()
        place = (frame.f_code, frame.f_lasti) if frame else None
        self._changes += place != self._place
        self._place = place
        usage = resource.getrusage(resource.RUSAGE_SELF)
        blocks = usage.ru_inblock + usage.ru_oublock
        return self._changes // self._CHANGES_PER_SIGN + blocks // self._BLOCKS_PER_SIGN
