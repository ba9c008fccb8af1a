"""Making PyTorch's process groups, each rank only those that it is in.

`dist.new_group` can wait for ranks outside the new group, in two ways. It names a group after how
many groups the rank has made, so members that have made different numbers never meet. And if the
default group is bound to a device, it splits the default communicator, which takes every rank of the
job. So this module names its groups itself, and calls the private helper that `new_group` uses.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore, PrefixStore, Store
from torch.distributed import ProcessGroup
from torch.distributed.rendezvous import rendezvous

from ._default_group import bound_by_pytorch, c10d, default_group, lock, unbound
from ._native import Error

FAKE = "fake"


# For each default group and list of members, the subgroups by their settings. A subgroup that was
# destroyed and made again would read its predecessor's keys in the store. Subgroups therefore live
# as long as their default group.
_subgroups: weakref.WeakKeyDictionary[ProcessGroup, dict[tuple[int, ...], dict[object, Any]]] = (
    weakref.WeakKeyDictionary()
)


@functools.cache
def _job_store(rank: int, world_size: int, address: str, port: str, timeout: timedelta) -> Any:
    """Rank 0 may serve the store while other ranks still read it, so the store is never dropped."""
    if not address or not port:
        raise Error(f"WORLD_SIZE is {world_size}, but MASTER_ADDR or MASTER_PORT is not set")
    return next(rendezvous("env://", rank, world_size, timeout=timeout))[0]


def _fresh_store(rank: int, world_size: int, timeout: timedelta) -> Store:
    address, port = os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", "")
    store = _job_store(rank, world_size, address, port, timeout)
    # The store keeps the count, so that it also covers programs that run one after another.
    return PrefixStore(f"ptlaunch/{store.add(f'ptlaunch/inits/{rank}', 1)}", store)


@contextlib.contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _connecting_lazily() -> contextlib.AbstractContextManager[None]:
    """A gloo group that is made in this block connects two ranks when they first exchange data."""
    return _variable("TORCH_GLOO_LAZY_INIT", os.environ.get("TORCH_GLOO_LAZY_INIT", "1"))


def _gloo_can_connect_lazily() -> bool:
    if os.environ.get("TORCH_GLOO_LAZY_INIT") == "0":
        return False
    return "lazy_init" in (c10d.ProcessGroupGloo.create_device.__doc__ or "")


def _make_group(
    name: str, ranks: Sequence[int], backend: str, store: Store, options: Any, **keywords: Any
) -> ProcessGroup:
    helper = c10d._new_process_group_helper
    renamed = "backend_options" in inspect.signature(helper).parameters
    keywords |= {"group_name": name, "backend_options" if renamed else "pg_options": options}
    place = ranks.index(dist.get_rank())
    with unbound():
        group: ProcessGroup = helper(
            len(ranks), place, list(ranks), dist.Backend(backend), store, **keywords
        )[0]
    c10d._world.pg_group_ranks[group] = {rank: place for place, rank in enumerate(ranks)}
    return group


def describe(group: ProcessGroup, name: str) -> None:
    """Gives the name that diagnoses and PyTorch's logs show. A shared group keeps its first name."""
    if getattr(group, "group_desc", None) in ("", "undefined"):
        group._set_group_desc(name)


class CpuGroup:
    """A gloo group that has no socket and no thread until it is first asked for."""

    def __init__(self, name: str, ranks: Sequence[int], timeout: timedelta) -> None:
        self._name, self._ranks, self._timeout = name, ranks, timeout
        self._group: ProcessGroup | None = None
        # PyTorch names some groups after the length of pg_names. The placeholder keeps that length
        # equal on all ranks, whether or not they have used this group.
        self._placeholder = ProcessGroup(HashStore(), 0, 1)
        c10d._world.pg_names[self._placeholder] = name

    def __call__(self) -> ProcessGroup:
        with lock:
            if self._group is None:
                default_group()  # It raises if there is none.
                c10d._world.pg_names.pop(self._placeholder, None)
                # gloo waits in the store for its peers, which must not hold up the store's other users.
                store = c10d._get_default_store().clone()
                with _connecting_lazily():
                    self._group = _make_group(
                        self._name, self._ranks, "gloo", store, None, timeout=self._timeout
                    )
            return self._group


class Factory:
    def __init__(
        self, backend: str, device: torch.device, timeout: timedelta, high_priority: bool
    ) -> None:
        self.backend = backend
        self._device = device
        self._timeout = timeout
        self._high_priority = high_priority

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
        with self._beside_gloo(self.backend), contextlib.ExitStack() as stack:
            if "nccl" in self.backend:
                # Recent PyTorch binds the group by itself, to the GPU that this variable names.
                stack.enter_context(_variable("LOCAL_RANK", str(self._device.index)))
            dist.init_process_group(
                self.backend,
                store=HashStore() if alone else _fresh_store(rank, world_size, self._timeout),
                rank=rank,
                world_size=world_size,
                timeout=self._timeout,
                pg_options=self._options(self.backend, nccl),
            )

    def subgroup(self, ranks: Sequence[int], backend: str, nccl: Mapping[str, int]) -> ProcessGroup:
        def make(name: str) -> ProcessGroup:
            keywords: dict[str, object] = {"timeout": self._timeout}
            if "nccl" in backend and bound_by_pytorch():
                keywords["device_id"] = self._device
            store, options = c10d._get_default_store(), self._options(backend, nccl)
            with self._beside_gloo(backend):
                return _make_group(name, ranks, backend, store, options, **keywords)

        group: ProcessGroup = self._find_or_make(ranks, (backend, *nccl.items()), make)
        return group

    def cpu_group(self, ranks: Sequence[int], main: ProcessGroup) -> Callable[[], ProcessGroup]:
        """A function that returns the group for the CPU tensors of `main`'s members."""
        if self.backend == FAKE or "gloo" in self.backend:
            return lambda: main
        if not _gloo_can_connect_lazily():
            # Making the group then waits for all members, and not all of them may ever ask for it.
            group = self.subgroup(ranks, "gloo", {})
            return lambda: group
        later: CpuGroup = self._find_or_make(
            ranks, CpuGroup, lambda name: CpuGroup(name, ranks, self._timeout)
        )
        return later

    def _find_or_make(self, ranks: Sequence[int], kind: object, make: Callable[[str], Any]) -> Any:
        # Each of these ranks has made the same groups over these ranks, so all count to the same name.
        made = _subgroups.setdefault(default_group(), {}).setdefault(tuple(ranks), {})
        key = (kind, self._timeout, self._high_priority)
        if key not in made:
            members = hashlib.sha256(repr(tuple(ranks)).encode()).hexdigest()[:16]
            made[key] = make(f"ptlaunch_{members}_{len(made)}")
        return made[key]

    @staticmethod
    def _beside_gloo(backend: str) -> contextlib.AbstractContextManager[None]:
        """In a backend such as "cpu:gloo,cuda:nccl", gloo is the rarely used half."""
        return _connecting_lazily() if "," in backend else contextlib.nullcontext()

    def _options(self, backend: str, nccl: Mapping[str, int]) -> Any:
        if "nccl" not in backend:
            return None
        options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=self._high_priority)
        options._timeout = self._timeout  # PyTorch warns if the two differ.
        for name, value in nccl.items():
            setattr(options.config, name, value)
        return options


def destroy_default() -> None:
    if dist.is_initialized():
        _subgroups.pop(default_group(), None)
        dist.destroy_process_group()
