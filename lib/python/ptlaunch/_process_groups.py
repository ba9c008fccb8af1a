"""Making PyTorch's process groups, each rank only those that it is in."""

from __future__ import annotations

import functools
import os
import warnings
import weakref
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore, PrefixStore, Store
from torch.distributed import ProcessGroup
from torch.distributed.rendezvous import rendezvous

from ._native import Error

FAKE = "fake"

# PyTorch names a subgroup after its ranks and the number of live groups, so one that is destroyed and
# made again would read its predecessor's keys. They therefore live as long as their default group.
_subgroups: weakref.WeakKeyDictionary[ProcessGroup, dict[object, ProcessGroup]] = (
    weakref.WeakKeyDictionary()
)


def default_group() -> ProcessGroup:
    group = dist.group.WORLD
    if group is None:
        raise Error("PyTorch's default group was destroyed; call ptlaunch.init() again")
    return group


@functools.cache
def _job_store(rank: int, world_size: int, address: str, port: str, timeout: timedelta) -> Any:
    """Kept, because where rank 0 serves the store, other ranks may still be reading it."""
    if not address or not port:
        raise Error(f"WORLD_SIZE is {world_size}, but MASTER_ADDR or MASTER_PORT is not set")
    return next(rendezvous("env://", rank, world_size, timeout=timeout))[0]


def _fresh_store(rank: int, world_size: int, timeout: timedelta) -> Store:
    address, port = os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", "")
    store = _job_store(rank, world_size, address, port, timeout)
    # The store keeps the count, so that it also covers programs that run one after another.
    return PrefixStore(f"ptlaunch/{store.add(f'ptlaunch/inits/{rank}', 1)}", store)


class Factory:
    def __init__(self, backend: str, timeout: timedelta, high_priority: bool) -> None:
        self.backend = backend
        self._timeout = timeout
        self._high_priority = high_priority
        self._made_together: dict[object, ProcessGroup] = {}

    def start_default(self, rank: int, world_size: int, nccl: Mapping[str, int]) -> None:
        if self.backend == FAKE:
            from torch.testing._internal.distributed import fake_pg  # noqa: F401

            warnings.warn(
                "ptlaunch: FAKE GROUPS. Collectives do nothing, so results are WRONG.", stacklevel=3
            )
        if "nccl" in self.backend and os.environ.pop("NCCL_COMM_ID", ""):
            warnings.warn(
                "ptlaunch: ignoring NCCL_COMM_ID, which would merge all groups", stacklevel=3
            )
        alone = world_size == 1 or self.backend == FAKE
        dist.init_process_group(
            self.backend,
            store=HashStore() if alone else _fresh_store(rank, world_size, self._timeout),
            rank=rank,
            world_size=world_size,
            timeout=self._timeout,
            pg_options=self._options(self.backend, nccl),
        )

    def _options(self, backend: str, nccl: Mapping[str, int]) -> Any:
        if "nccl" not in backend:
            return None
        options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=self._high_priority)
        options._timeout = self._timeout  # PyTorch warns if the two differ.
        for name, value in nccl.items():
            setattr(options.config, name, value)
        return options

    def twin_backend(self) -> str:
        return self.backend if self.backend == FAKE or "gloo" in self.backend else "gloo"

    def members_alone_can_meet(self, parent: ProcessGroup, device: torch.device) -> bool:
        """They can if all have made equally many groups, since that count goes into the names."""
        count = len(dist.distributed_c10d._world.pg_names)
        on_cpu = "gloo" in self.backend or self.backend == FAKE
        extremes = torch.tensor([count, -count], device="cpu" if on_cpu else device)
        dist.all_reduce(extremes, dist.ReduceOp.MAX, parent)
        return int(extremes.sum()) == 0

    def subgroup(
        self,
        family: object,
        ranks: Sequence[int],
        backend: str,
        nccl: Mapping[str, int],
        table: Sequence[Sequence[int]] | None,
    ) -> ProcessGroup:
        """One for each family, so that every rank makes the same number.

        With a table of the family's groups, all ranks make all of them together.
        """
        # Ranks that make groups together must all make the same, whatever some of them have kept.
        made = self._made_together if table else _subgroups.setdefault(default_group(), {})
        key = (family, backend, tuple(nccl.items()), self._timeout, self._high_priority)
        if key not in made:
            for members in table or [ranks]:
                group = dist.new_group(
                    list(members),
                    self._timeout,
                    backend,
                    self._options(backend, nccl),
                    use_local_synchronization=table is None,
                )
                if members[0] == ranks[0]:
                    made[key] = group
        return made[key]


def destroy_default() -> None:
    if dist.is_initialized():
        _subgroups.pop(default_group(), None)
        dist.destroy_process_group()
