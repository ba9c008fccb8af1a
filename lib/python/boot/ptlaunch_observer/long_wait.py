"""Keeps the records as they were during a long wait, before any timeout changed them.

At a timeout, recent PyTorch aborts the communicator at once. The ranks that were waiting then run on,
and queue or even complete further collectives. Records that are read after that no longer show who
was waiting for whom.
"""

from __future__ import annotations

from time import time

from .recorder import Ring

# A wait that ends this far into its timeout is taken to have been ended by some rank's timeout.
_NEARLY_TIMED_OUT = 0.7
# The launcher asks for the records within this many seconds of a timeout.
_RELEVANT_SECONDS = 10


class _Wait:
    def __init__(self, ring: Ring, nearly_timed_out_at: float) -> None:
        self.ring = ring
        self.nearly_timed_out_at = nearly_timed_out_at
        # The last time at which no collective had ended since the ring was read.
        self.lasted_until = time()
        self.has_ended = False


class LongWait:
    def __init__(self) -> None:
        self._shortest_timeout = 1.0
        # When a collective last ended. None once the present pause has been looked into.
        self._quiet_since: float | None = None
        self._wait: _Wait | None = None

    def note_timeouts(self, ring: Ring) -> None:
        if ring.entries:
            self._shortest_timeout = min(entry.timeout_ms for entry in ring.entries) / 1000

    def note_count(self, has_changed: bool) -> bool:
        """Call it with each count of completed collectives. Returns whether to call keep()."""
        now = time()
        if self._wait and not self._wait.has_ended:
            self._wait.has_ended = has_changed
            if not has_changed:
                self._wait.lasted_until = now
        if has_changed:
            self._quiet_since = now
        return self._is_due() and self.earlier_ring() is None

    def _is_due(self) -> bool:
        # PyTorch can take a second to mark a call as ended, so an early reading would mislead.
        since = self._quiet_since
        return since is not None and time() - since >= self._shortest_timeout / 2

    def keep(self, ring: Ring) -> None:
        self.note_timeouts(ring)
        if not self._is_due():
            return
        self._quiet_since = None
        if oldest := next((entry for entry in ring.entries if entry.pending), None):
            timeout = oldest.timeout_ms / 1000
            self._wait = _Wait(ring, oldest.created_ns / 1e9 + _NEARLY_TIMED_OUT * timeout)

    def earlier_ring(self) -> Ring | None:
        """The records from before a timeout, if there has just been one or is about to be."""
        wait = self._wait
        if wait is None or wait.lasted_until < wait.nearly_timed_out_at:
            return None
        return wait.ring if time() - wait.lasted_until < _RELEVANT_SECONDS else None
