"""Turns PyTorch's ring of records into the small messages of proto/observations.proto."""

from __future__ import annotations

import bisect
import collections
import itertools
from collections.abc import Sequence
from time import monotonic, time_ns
from typing import Any

from .recorder import Entry, Ring

Message = dict[str, Any]

_LAST_CALLS = 3
_MOST_TRANSFERS = 16
# In a script that shows no steps, this many collectives stand for one step.
_COLLECTIVES_PER_STEP = 4


def positions(ring: Ring) -> Message:
    """The fields of Records that say where this rank is."""
    by_group: dict[str, dict[int, tuple[int, Entry]]] = collections.defaultdict(dict)
    transfers = []
    for order, entry in enumerate(ring.entries):
        if not entry.is_transfer:
            by_group[entry.key].setdefault(entry.number, (order, entry))
        elif entry.pending and (transfer := entry.transfer()):
            transfers.append({"peer": transfer[0], "sends": transfer[1], "order": order})
    return {
        "readable": True,
        "groups": [_group_calls(list(calls.values())) for calls in by_group.values()],
        "transfers": transfers[:_MOST_TRANSFERS],
        "overflowed": ring.overflowed,
    }


def is_overdue(ring: Ring) -> bool:
    now_ns = time_ns()
    return any(
        entry.pending and now_ns - entry.created_ns >= entry.timeout_ms * 1_000_000
        for entry in ring.entries
    )


def _group_calls(calls: list[tuple[int, Entry]]) -> Message:
    oldest_pending = [call for call in calls[:-_LAST_CALLS] if call[1].pending][:1]
    entry = calls[0][1]
    return {
        "key": entry.key,
        "name": entry.group.name,
        "members": _strided_runs(sorted(entry.group.members)),
        "calls": [_call(*call) for call in oldest_pending + calls[-_LAST_CALLS:]],
    }


def _call(order: int, entry: Entry) -> Message:
    call = {"number": entry.number, "kind": entry.kind, "pending": entry.pending, "order": order}
    if entry.size:
        call.update(elements=entry.size[0], size=f"{entry.size[0]} x {entry.size[1]}")
    return call


def _strided_runs(ranks: Sequence[int]) -> list[int]:
    """[0, 2, 4, 9] gives [0, 2, 3, 9, 1, 1]: the first rank, the stride and the count of each run."""
    runs: list[int] = []
    for rank in ranks:
        if runs and runs[-1] == 1:
            runs[-2:] = rank - runs[-3], 2
        elif runs and rank == runs[-3] + runs[-2] * runs[-1]:
            runs[-1] += 1
        else:
            runs += rank, 1, 1
    return runs


class Sampler:
    """Says when this rank reached a sample of its collectives.

    A collective is of use only if all of its members report it, so each rank chooses by rules that
    give the same result on its peers.
    """

    def __init__(self, world_size: int) -> None:
        self._world_size = world_size
        # The coordinator hears from every rank.
        self._most = max(16, min(512, (1 << 21) // world_size))
        self._until_ns = 0
        self._unrecorded: dict[str, int] = {}
        self._times_grown: collections.Counter[str] = collections.Counter()

    def sample(
        self, ring: Ring, step_ends: Sequence[tuple[int, int]], until_ns: int
    ) -> Message | None:
        """Covers the latest steps that ended between the last sample and `until_ns`."""
        entries = self._comparable(ring)
        steps = _whole_steps(entries, step_ends, ring) if step_ends else _made_up_steps(entries)
        chosen: list[tuple[int, Entry]] = []
        for number, end_ns, collectives in reversed(steps):
            if self._until_ns <= end_ns < until_ns:
                if chosen and len(chosen) + len(collectives) > self._most:
                    break
                # A rank is late because of what came earlier in its step, so only the end may be cut.
                chosen[:0] = [(number, entry) for entry in collectives[: self._most]]
        self._until_ns = until_ns
        return _arrivals(chosen) if chosen else None

    def _comparable(self, ring: Ring) -> list[Entry]:
        """Pipeline stages arrive at different times by design, so groups that join them are left out."""
        grown = {name for name, n in ring.unrecorded.items() if n > self._unrecorded.get(name, 0)}
        self._unrecorded = ring.unrecorded
        # A single unrecorded call may be a monitored barrier. A pipeline makes such calls again and again.
        self._times_grown.update(grown)
        pipelines = grown | {name for name, times in self._times_grown.items() if times >= 3}
        pipelines |= {entry.group.id for entry in ring.entries if entry.is_transfer}
        return [
            entry
            for entry in ring.entries
            if entry.group.id not in pipelines
            and len(entry.group.members) > 1
            and not (pipelines and len(entry.group.members) == self._world_size)
        ]


# Its number, the time of its end, and its collectives.
_Step = tuple[int, int, list[Entry]]


def _whole_steps(entries: list[Entry], ends: Sequence[tuple[int, int]], ring: Ring) -> list[_Step]:
    times = [entry.created_ns for entry in entries]
    oldest_ns = ring.entries[0].created_ns if ring.overflowed and ring.entries else 0
    return [
        (number, end, entries[bisect.bisect(times, start) : bisect.bisect(times, end)])
        for (_, start), (number, end) in itertools.pairwise(ends)
        if start >= oldest_ns
    ]


def _made_up_steps(entries: list[Entry]) -> list[_Step]:
    """For a script that shows no steps. Each stands for a fixed number of collectives."""
    latest: dict[str, int] = {}
    steps: dict[int, list[Entry]] = collections.defaultdict(list)
    for entry in entries:
        latest[entry.key] = entry.number
        steps[sum(latest.values()) // _COLLECTIVES_PER_STEP].append(entry)
    return [(number, step[-1].created_ns, step) for number, step in steps.items()][:-1]


def _arrivals(chosen: list[tuple[int, Entry]]) -> Message:
    now_ns, now = time_ns(), monotonic()
    groups: dict[str, Message] = {}
    for step, entry in chosen:
        empty = {"size": len(entry.group.members), "numbers": [], "steps": [], "offsets": []}
        group = groups.setdefault(entry.key, {"key": entry.key, **empty})
        group["numbers"].append(entry.number)
        group["steps"].append(step)
        group["offsets"].append((entry.created_ns - now_ns) // 1000)
    return {"time": now, "groups": list(groups.values())}
