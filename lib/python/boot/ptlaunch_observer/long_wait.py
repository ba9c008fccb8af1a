"""Keeps the records as they were during a long wait, before any timeout changed them.

At a timeout, recent PyTorch aborts the communicator at once. The ranks that were waiting then run on,
and queue or even complete further collectives. Records that are read after that no longer show who
was waiting for whom.
"""

from __future__ import annotations

import time

from .recorder import Ring

# A wait that ends this far into its timeout is taken to have been ended by some rank's timeout.
_NEARLY_TIMED_OUT = 0.7
# The launcher asks for the records within this many seconds of a timeout.
_RELEVANT_SECONDS = 10


class LongWait:
    def __init__(self) -> None:
        self._shortest_timeout = 1.0
        # When a collective last ended. None once the present pause has been looked into.
        self._quiet_since: float | None = None
        self._ring: Ring | None = None
        self._nearly_timed_out_at = 0.0
        self._ended_at: float | None = None

    def note_timeouts(self, ring: Ring) -> None:
        if ring.entries:
            self._shortest_timeout = min(entry.timeout_ms for entry in ring.entries) / 1000

    def note_completion(self) -> None:
        self._quiet_since = time.time()
        self._ended_at = self._ended_at or time.time()

    def wants_ring(self) -> bool:
        since = self._quiet_since
        return since is not None and time.time() - since >= self._shortest_timeout / 4

    def keep(self, ring: Ring | None) -> None:
        self._quiet_since = None
        if ring is None:
            return
        self.note_timeouts(ring)
        oldest = next((entry for entry in ring.entries if entry.pending), None)
        if oldest and not self.earlier_ring():
            self._ring, self._ended_at = ring, None
            self._nearly_timed_out_at = (
                oldest.created_ns / 1e9 + _NEARLY_TIMED_OUT * oldest.timeout_ms / 1000
            )

    def earlier_ring(self) -> Ring | None:
        """The records from before a timeout, if there has just been one or is about to be."""
        end = self._ended_at or time.time()
        is_relevant = end >= self._nearly_timed_out_at and time.time() - end < _RELEVANT_SECONDS
        return self._ring if is_relevant else None
