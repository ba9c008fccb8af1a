"""The observer's thread, which runs from the script's first process group until the script exits.

The thread counts completed collectives, samples when this rank reaches collectives, and answers the
launcher's requests for the records.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import functools
import json
import math
import os
import signal
import sys
from time import monotonic, sleep, thread_time, time
from typing import Any

import ptlaunch_stacks

from . import board, main_thread, steps, summaries
from .long_wait import LongWait
from .recorder import Recorder, Ring, make_thread_harmless_to_cuda

_POLL_SECONDS = 0.2
# Reading the records holds the GIL. So each reading is followed by a pause this many times as long.
_PAUSE_AFTER_COUNTING = 500
_PAUSE_AFTER_SAMPLING = 250

_watcher: Watcher | None = None


def attach() -> None:
    c10d: Any = sys.modules["torch.distributed.distributed_c10d"]
    update = getattr(c10d, "_update_default_pg", None)
    if update is None:
        # Without a word from the observer, the launcher would believe that there is no group yet.
        Watcher().finish()
        return

    @functools.wraps(update)
    def update_and_tell(*arguments: Any, **keywords: Any) -> Any:
        result = update(*arguments, **keywords)
        with contextlib.suppress(Exception):
            _on_default_group(c10d._world.default_pg)
        return result

    c10d._update_default_pg = update_and_tell


def _on_default_group(group: Any) -> None:
    global _watcher
    # A forked child inherits the object, but not its thread.
    if _watcher is None or _watcher.pid != os.getpid():
        _watcher = Watcher()
        _watcher.start()
    if group is None:
        _watcher.note_destruction()
    else:
        _watcher.note_new_group(group)


class Watcher:
    def __init__(self) -> None:
        shared = board.of_this_process()
        if shared is None:
            raise OSError("there is no board")
        self.pid = os.getpid()
        self._board = shared
        self._recorder: Recorder | None = None
        self._sampler = summaries.Sampler(1)
        # Set once the script has destroyed its groups: the fields of Records about its exit.
        self._exit: summaries.Message | None = None
        self._signs = {"completed_collectives": 0, "motion": 0, "request": 0}
        self._motion = main_thread.Motion()
        self._long_wait = LongWait()
        # The last sample found an unfinished call, and no collective has ended since.
        self._has_pending = False
        self._next_count = 0.0
        self._counting_cost = 0.0
        self._sampling_period = 1
        self._sampled_until = 0.0
        # The thread holds this lock while it works, and finish() takes the lock for good.
        self._working = _thread.allocate_lock()

    def start(self) -> None:
        self._board.write(board.SIGNS, json.dumps(self._signs))
        # A threading.Thread would show in threading.enumerate(), and some scripts join all of those.
        _thread.start_new_thread(self._run, ())
        atexit.register(self.finish)

    def note_new_group(self, group: Any) -> None:
        self._exit = self._recorder = None
        self._long_wait = LongWait()
        self._sampler = summaries.Sampler(group.size())
        # The records number the ranks as this group does, which is of no use if the job does not.
        if (group.rank(), group.size()) == ptlaunch_stacks.rank_and_world_size():
            self._recorder = Recorder()

    def note_destruction(self) -> None:
        self._exit = {**self._describe_main_thread(), "exiting": True}
        if self._recorder:
            self._recorder.note_groups()
            self._recorder.count_gloo_calls()

    def finish(self) -> None:
        """Ends the thread and leaves the last records, which the launcher reads after the exit."""
        if self.pid != os.getpid() or not self._working.acquire(timeout=1):
            return
        with contextlib.suppress(Exception):
            ring = self._read(on_own_thread=False)
            self._answer(ring, request=0)
            self._sample(ring, until=time())

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        duties = (
            self._answer_if_asked,
            self._look_for_motion,
            self._count_if_due,
            self._sample_if_due,
        )
        sleep(_POLL_SECONDS)  # The script is still starting, and nothing has been recorded yet.
        while self._working.acquire(blocking=False):
            for duty in duties:
                with contextlib.suppress(Exception):
                    duty()
            self._working.release()
            sleep(_POLL_SECONDS)

    def _show(self, sign: str, value: int) -> bool:
        """Returns whether the value is new."""
        if self._signs[sign] == value:
            return False
        self._signs[sign] = value
        self._board.write(board.SIGNS, json.dumps(self._signs))
        return True

    def _look_for_motion(self) -> None:
        self._show("motion", self._motion.look())
        self._board.show_waiting(self._has_pending or main_thread.is_in_unrecorded_wait())

    def _count_if_due(self) -> None:
        if not self._recorder or monotonic() < self._next_count:
            return
        start = thread_time()
        completed = self._recorder.completed()
        # The first count, and any that meets new groups, costs more than the next will.
        cost, self._counting_cost = self._counting_cost, thread_time() - start
        pause = _PAUSE_AFTER_COUNTING * min(cost, self._counting_cost)
        self._next_count = monotonic() + min(pause, 5)
        has_changed = self._show("completed_collectives", completed)
        self._has_pending &= not has_changed
        if self._long_wait.note_count(has_changed):
            self._long_wait.keep(self._read() or Ring([], False, {}))

    def _read(self, on_own_thread: bool = True) -> Ring | None:
        try:
            if on_own_thread:
                make_thread_harmless_to_cuda()
            return self._recorder.read() if self._recorder else None
        except Exception:
            return None

    def _answer_if_asked(self) -> None:
        request = self._board.request
        # The request is confirmed first. If reading should block, the launcher knows that this thread ran.
        if self._show("request", request):
            self._answer(self._read(), request)

    def _answer(self, ring: Ring | None, request: int) -> None:
        records = self._describe_main_thread()
        if self._exit and ("traceback" in self._exit or "traceback" not in records):
            records = dict(self._exit)
        records.update(request=request, handles_errors=_handles_nccl_errors())
        if ring and self._recorder:
            records.update(
                summaries.positions(self._long_wait.earlier_ring() or ring),
                overdue=summaries.is_overdue(ring),
                asynchronous=self._recorder.is_asynchronous(),
            )
        self._board.write(board.RECORDS, json.dumps(records, ensure_ascii=False))

    def _describe_main_thread(self) -> summaries.Message:
        error = main_thread.error()
        fields: summaries.Message = {
            "exiting": self._exit is not None or main_thread.is_exiting(),
            "unrecorded_wait": main_thread.is_in_unrecorded_wait(),
        }
        if error:
            fields["traceback"] = main_thread.describe(error)
            fields["unrecorded_wait"] |= main_thread.came_from_unrecorded_wait(error)
        return fields

    def _sample_if_due(self) -> None:
        # A rank that pauses holds up all others, so all ranks sample at the same moments: at
        # multiples of the period on the wall clock. Periods that differ are powers of two apart.
        due = time() // self._sampling_period * self._sampling_period
        if due <= self._sampled_until:
            return
        start = thread_time()
        if ring := self._read():
            self._long_wait.note_timeouts(ring)
            self._has_pending = any(entry.pending for entry in ring.entries)
        self._sample(ring, until=due)
        pause = _PAUSE_AFTER_SAMPLING * (thread_time() - start)
        self._sampling_period = 1 << math.ceil(math.log2(max(pause, 1)))

    def _sample(self, ring: Ring | None, until: float) -> None:
        self._sampled_until = until
        ends = list(steps.optimizer_clock.ends) or list(steps.heartbeat_clock.ends)
        if ring and (sample := self._sampler.sample(ring, ends, int(until * 1e9))):
            self._board.write(board.ARRIVALS, json.dumps(sample))


def _handles_nccl_errors() -> bool:
    def setting(name: str) -> str:
        return os.environ.get(f"TORCH_{name}", os.environ.get(name, "")).lower()

    blocks = setting("NCCL_BLOCKING_WAIT") in ("1", "y", "yes", "t", "true")
    return blocks or setting("NCCL_ASYNC_ERROR_HANDLING") in ("0", "2")
