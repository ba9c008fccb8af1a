"""Reads PyTorch's flight recorder, which is a ring of the latest collectives of this process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import math
import re
import sys
from collections.abc import Iterator
from time import time_ns
from typing import Any

# The kinds for which all members must give the same number of elements, of the same type.
_SAME_SIZE = r"all_?reduce|broadcast|reduce|_(all_?gather|reduce_scatter)_base"
_TRANSFER = r"(send|recv) \d+(?:->|<-)(\d+)"


# These three are plain classes, because making named tuples would add a millisecond to each start.
class Group:
    def __init__(self, id: str, name: str, members: list[int]) -> None:
        # PyTorch's name for the group, and the name for people.
        self.id, self.name = id, name
        # The global ranks, in the order of the ranks within the group.
        self.members = members


class Entry:
    def __init__(self, record: Any, group: Group, pending: bool) -> None:
        backend, _, kind = record["profiling_name"].partition(":")
        # The same on all members, and for no other group.
        self.key = f"{backend}:{group.id}:{group.members[0]}:{len(group.members)}"
        self.group = group
        self.kind: str = "barrier" if kind == "all_reduce_barrier" else kind
        # The group's count of collectives. Sends and receives do not raise it.
        self.number: int = record["collective_seq_id"]
        self.is_transfer: bool = record["is_p2p"]
        self.pending = pending
        self.created_ns: int = record["time_created_ns"]
        self.timeout_ms: int = record["timeout_ms"]
        # The element count and the type, where all members must agree on them.
        self.size: tuple[int, str] | None = None
        if _needs_same_size(kind) and len(record["input_sizes"]) == 1:
            self.size = math.prod(record["input_sizes"][0]), record["input_dtypes"][0]

    def transfer(self) -> tuple[int, bool] | None:
        """The peer's global rank, and whether this rank sends."""
        found = re.fullmatch(_TRANSFER, self.kind)
        return (self.group.members[int(found[2])], found[1] == "send") if found else None


class Ring:
    def __init__(self, entries: list[Entry], overflowed: bool, unrecorded: dict[str, int]) -> None:
        # Oldest first.
        self.entries = entries
        self.overflowed = overflowed
        # By the id of a gloo group, how many of its calls left no record. Most are sends and receives.
        self.unrecorded = unrecorded


class Recorder:
    """The records since the default process group was made. Any method may raise."""

    def __init__(self) -> None:
        self._since_ns = time_ns()
        # PyTorch forgets its groups when they are destroyed, but their records are still needed.
        self._groups: dict[str, Group] = {}
        self._backends: set[str] = set()
        # By the name of a gloo group, its count of all calls.
        self._gloo_calls: dict[str, int] = {}

    def note_groups(self) -> None:
        world = sys.modules["torch.distributed.distributed_c10d"]._world
        for group, name in list(world.pg_names.items()):
            if name in self._groups or not (places := world.pg_group_ranks.get(group)):
                continue
            self._groups[name] = Group(name, _label(group, name), sorted(places, key=places.get))
            config = world.pg_backend_config[group].split(",")
            self._backends = self._backends | {part.rpartition(":")[2] for part in config}

    def is_asynchronous(self) -> bool:
        """Whether the rank may be waiting for a collective whose call has returned."""
        others = self._backends - {"gloo"}
        return any("nccl" not in backend for backend in others) or (
            bool(others) and sys.modules["torch.cuda"].is_initialized()
        )

    def completed(self) -> int:
        """A number that changes whenever a collective ends. It is cheap to read."""
        return sum(
            int(status["last_completed_collective"])
            for dump in self._dumps(with_entries=False)
            for status in dump.get("pg_status", {}).values()
        )

    def read(self) -> Ring:
        """Takes about 50 ms for a full ring, and holds the GIL meanwhile."""
        entries: list[Entry] = []
        overflowed = False
        self.count_gloo_calls()
        for dump in self._dumps(with_entries=True):
            records = dump.get("entries", [])
            overflowed |= bool(records) and records[0]["record_id"] > 0
            entries += self._entries(records)
        entries.sort(key=lambda entry: entry.created_ns)
        recorded = {entry.group.id: entry.number for entry in entries}
        unrecorded = {name: n - recorded.get(name, 0) for name, n in self._gloo_calls.items()}
        return Ring(entries, overflowed, unrecorded)

    def count_gloo_calls(self) -> None:
        # Since PyTorch has had this hook, it records gloo's sends and receives too.
        if hasattr(sys.modules["torch._C"]._distributed_c10d, "FlightRecorderHook"):
            return
        world = sys.modules["torch.distributed.distributed_c10d"]._world
        for group, (backend, _) in list(world.pg_map.items()):
            if backend == "gloo":
                with contextlib.suppress(Exception):
                    self._gloo_calls[group.group_name] = group._get_sequence_number_for_group()

    def _dumps(self, with_entries: bool) -> Iterator[Any]:
        """Each backend has a ring of its own."""
        self.note_groups()
        c10d = sys.modules["torch._C"]._distributed_c10d
        generic = getattr(c10d, "_dump_fr_trace_json", None)
        others = self._backends - {"gloo"}
        if "gloo" in self._backends:
            yield json.loads(c10d._dump_fr_trace_json(with_entries, False))
        if any("nccl" in backend for backend in others):
            yield json.loads(c10d._dump_nccl_trace_json(with_entries, False))
        if generic and others and "backend" in generic.__doc__:
            # From PyTorch 2.15 on, "nccl" usually stands for a backend that is called nccl2.
            for backend in others | {"nccl2"}:
                yield json.loads(generic(with_entries, False, backend=backend))

    def _entries(self, records: list[Any]) -> Iterator[Entry]:
        # The older NCCL backend records each call of a batch, but marks the end only in an extra
        # record that follows them. Those records all have the same counts.
        def batch(record: Any) -> tuple[str, int, int]:
            return record["process_group"][0], record["collective_seq_id"], record["p2p_seq_id"]

        ended = {batch(record) for record in records if record["retired"]}
        for record in records:
            group = self._groups.get(record["process_group"][0])
            is_extra = record["profiling_name"].endswith(":coalesced")
            if group and record["time_created_ns"] >= self._since_ns and not is_extra:
                yield Entry(record, group, pending=batch(record) not in ended)


@functools.cache
def _needs_same_size(kind: str) -> bool:
    return bool(re.fullmatch(_SAME_SIZE, kind))


def _label(group: Any, name: str) -> str:
    description = str(getattr(group, "group_desc", ""))
    if description in ("", "undefined"):
        return name
    # A DeviceMesh describes the group of its dimension "tp" as "mesh_tp".
    return "world" if description == "default_pg" else re.sub("^mesh_", "", description)


def make_thread_harmless_to_cuda() -> None:
    """Call this before each Recorder.read() that is not on the script's own thread.

    Reading the records queries CUDA events. On a new thread, a query would open a context on GPU 0,
    which takes memory there. A query would also spoil a CUDA graph that another thread is capturing.
    """
    torch: Any = sys.modules["torch"]
    if not torch.cuda.is_initialized():
        return
    for device in range(torch.cuda.device_count()):
        if torch._C._cuda_hasPrimaryContext(device):
            torch._C._cuda_setDevice(device)
            break
    if exchange := getattr(ctypes.CDLL("libcuda.so.1"), "cuThreadExchangeStreamCaptureMode", None):
        relaxed = ctypes.c_int(2)
        exchange(ctypes.byref(relaxed))
