"""Turns PyTorch's ring of records into the small messages of proto/observations.proto."""

from __future__ import annotations

import bisect
import collections
import time
from collections.abc import Sequence
from typing import Any

from .recorder import Entry, Ring

Message = dict[str, Any]

_LAST_CALLS = 3
_MOST_TRANSFERS = 16
# A late rank is late at the first collectives after its delay, so the rest of a step is left out.
_ARRIVALS_PER_KIND_AND_STEP = 2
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
    now_ns = time.time_ns()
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


def arrivals(
    ring: Ring, step_ends: Sequence[tuple[int, int]], span_ns: tuple[int, int], world_size: int
) -> Message | None:
    """When this rank reached a sample of the collectives that it queued within `span_ns`.

    A collective is of use only if all of its members report it, so each rank chooses by rules that
    give the same result on its peers.
    """
    chosen = list(_with_steps(_comparable(ring, world_size), step_ends))
    most = max(16, min(128, (1 << 20) // world_size))
    chosen = [pair for pair in chosen if span_ns[0] <= pair[0].created_ns < span_ns[1]][-most:]
    now_ns, now = time.time_ns(), time.monotonic()
    groups: dict[str, Message] = {}
    for entry, step in chosen:
        empty = {"size": len(entry.group.members), "numbers": [], "steps": [], "offsets": []}
        group = groups.setdefault(entry.key, {"key": entry.key, **empty})
        group["numbers"].append(entry.number)
        group["steps"].append(step)
        group["offsets"].append((entry.created_ns - now_ns) // 1000)
    return {"time": now, "groups": list(groups.values())} if groups else None


def _comparable(ring: Ring, world_size: int) -> list[Entry]:
    """Pipeline stages arrive at different times by design, so groups that join stages are left out."""
    pipelines = {entry.key for entry in ring.entries if entry.is_transfer}
    return [
        entry
        for entry in ring.entries
        if entry.key not in pipelines
        and len(entry.group.members) > 1
        and not (pipelines and len(entry.group.members) == world_size)
    ]


def _with_steps(
    entries: list[Entry], step_ends: Sequence[tuple[int, int]]
) -> list[tuple[Entry, int]]:
    if not step_ends:
        latest: dict[str, int] = {}
        numbered = []
        for entry in entries:
            latest[entry.key] = entry.number
            numbered.append((entry, sum(latest.values()) // _COLLECTIVES_PER_STEP))
        return numbered
    times = [end for _, end in step_ends]
    seen: collections.Counter[tuple[int, str, str]] = collections.Counter()
    chosen = []
    for entry in entries:
        # The first step that is remembered has no known beginning.
        if index := bisect.bisect(times, entry.created_ns):
            step = step_ends[index - 1][0]
            seen[step, entry.key, entry.kind] += 1
            if seen[step, entry.key, entry.kind] <= _ARRIVALS_PER_KIND_AND_STEP:
                chosen.append((entry, step))
    return chosen
