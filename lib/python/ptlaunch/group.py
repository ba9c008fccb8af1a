from __future__ import annotations

import ctypes
import os
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup

from . import _native
from ._native import Error

_NCCL_OPTIONS = ("cga_cluster_size", "min_ctas", "max_ctas")


class Group:
    """The one group of a name that this rank is in. Members ascend by global rank."""

    def __init__(self, handle: _native.Handle, index: int, global_ranks: list[int] | None) -> None:
        self._handle = handle
        self._index = index
        self._global_ranks = global_ranks  # Within a caller's group, what its ranks stand for.
        # The process group, and a function that returns the one for CPU tensors.
        self._torch: tuple[ProcessGroup, Callable[[], ProcessGroup]] | None = None
        self.name: str = _native.call("group_name", self._pointer).decode()

    def __repr__(self) -> str:
        return f"<ptlaunch.Group {self.name}>"

    @property
    def _pointer(self) -> ctypes.c_void_p:
        return self._handle.group(self._index)

    @property
    def rank(self) -> int:
        """This rank's place in the group."""
        return int(_native.call("group_rank", self._pointer))

    @property
    def size(self) -> int:
        return int(_native.call("group_size", self._pointer))

    def member(self, place: int) -> int:
        """The global rank at a place. Places wrap around."""
        rank = int(_native.call("group_member", self._pointer, place))
        return rank if self._global_ranks is None else self._global_ranks[rank]

    @property
    def stride(self) -> int:
        """How far apart the first two members are in the layout."""
        first, second = (_native.call("group_member", self._pointer, place) for place in (0, 1))
        return int(second - first)

    @property
    def ranks(self) -> list[int]:
        return [self.member(place) for place in range(self.size)]

    @property
    def next_rank(self) -> int:
        return self.member(self.rank + 1)

    @property
    def prev_rank(self) -> int:
        return self.member(self.rank - 1)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def is_last(self) -> bool:
        return self.rank == self.size - 1

    @property
    def nccl_options(self) -> dict[str, int]:
        values = {
            n: _native.call("group_nccl_option", self._pointer, n.encode()) for n in _NCCL_OPTIONS
        }
        return {name: value for name, value in values.items() if value >= 0}

    def _both(self) -> tuple[ProcessGroup, Callable[[], ProcessGroup]]:
        if self._torch is None:
            raise Error("this context was destroyed; call ptlaunch.init() for a new one")
        return self._torch

    @property
    def process_group(self) -> ProcessGroup:
        return self._both()[0]

    @property
    def cpu_group(self) -> ProcessGroup:
        """The same ranks on gloo, connected on first use. On gloo this is `process_group`."""
        return self._both()[1]()

    def group_for(self, tensor: torch.Tensor) -> ProcessGroup:
        return self.cpu_group if tensor.is_cpu else self.process_group

    def barrier(self) -> None:
        """Waits for every member's host. It does not wait for their devices."""
        dist.barrier(self.cpu_group)

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sums in place, and returns the tensor. Autograd does not see it."""
        if self.size > 1:
            data = tensor.detach()
            dense = data.contiguous()
            dist.all_reduce(dense, group=self.group_for(tensor))
            if dense is not data:
                data.copy_(dense)
        return tensor

    def all_gather(self, tensor: torch.Tensor, dim: int = -1) -> torch.Tensor:
        """Joins the members' equally shaped tensors: (n, m) becomes (n, size * m)."""
        if self.size == 1:
            return tensor
        own = torch.atleast_1d(tensor.detach()).contiguous()
        parts = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(parts, own, self.group_for(tensor))
        return torch.cat(parts, dim)

    def nccl_unique_id(self) -> bytes:
        """A fresh ID, good for one communicator. Every member must call this."""
        data = ctypes.create_string_buffer(_native.UNIQUE_ID_BYTES)
        if os.environ.get("PTLAUNCH_SOCKET") and self._global_ranks is None:
            _native.check("nccl_unique_id", self._pointer, data)
            return data.raw

        # With no coordinator, the gloo twin carries it.
        version = ctypes.c_int()
        problem = ""
        try:
            _native.check("nccl_version", self._handle.pointer, ctypes.byref(version))
            if self.is_first:
                _native.check("make_nccl_unique_id", self._handle.pointer, data)
        except Error as error:
            problem = str(error)
        offers = [(problem, version.value, data.raw)] * self.size
        dist.all_gather_object(offers, offers[0], self.cpu_group)
        for rank, (problem, other, _) in zip(self.ranks, offers, strict=True):
            if problem:
                raise Error(f"rank {rank}: {problem}")
            if other != offers[0][1]:
                raise Error(
                    f"rank {rank} has NCCL {other}, but rank {self.member(0)} has {offers[0][1]}"
                )
        return offers[0][2]
