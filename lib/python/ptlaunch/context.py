from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup

from . import _default_group, _device, _heartbeat, _native, _process_groups
from ._native import Error
from ._seeds import Streams
from .group import Group

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

_MESH_AXES = ("pp", "dp", "cp", "tp")


class Context:
    """This rank's view of the job. Made by `init()`."""

    def __init__(
        self,
        handle: _native.Handle,
        device: torch.device,
        backend: str,
        groups: list[Group],
        owns_default: bool,
    ) -> None:
        self.device = device
        self.backend = backend
        self._handle = handle
        self._groups = {group.name: group for group in groups}
        self._owned = _default_group.default_group() if owns_default else None
        self._mesh: DeviceMesh | None = None
        self._seed_shift = 0
        self._virtual_stage: int | None = None

    def __enter__(self) -> Context:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an error, destroying could wait for peers, or make them fail first and take the blame.
        if kind is None:
            self.destroy()

    @property
    def rank(self) -> int:
        return self._handle.number("rank")

    @property
    def world_size(self) -> int:
        return self._handle.number("world_size")

    @property
    def local_rank(self) -> int:
        return self._handle.number("local_rank")

    @property
    def host_nproc(self) -> int:
        """The ranks on this hostname, over all agents."""
        return self._handle.number("host_nproc")

    @property
    def host_rank(self) -> int:
        return self._handle.number("host_rank")

    @property
    def generation(self) -> int:
        return self._handle.number("generation")

    @property
    def mics_span_nodes(self) -> int:
        return self._handle.number("mics_span_nodes")

    @property
    def groups(self) -> Mapping[str, Group]:
        if not self._groups:
            raise Error("this context was destroyed; call ptlaunch.init() for a new one")
        return self._groups

    def group(self, name: str) -> Group:
        if name not in self.groups:
            raise Error(f"this layout has no group {name!r}; it has {', '.join(self.groups)}")
        return self.groups[name]

    @property
    def mesh(self) -> DeviceMesh:
        """A DeviceMesh over pp, dp, cp and tp, made of this context's process groups."""
        from torch.distributed.device_mesh import DeviceMesh

        axes = [self.group(name) for name in _MESH_AXES]
        if self._mesh is None:
            world = self.group("world")
            ranks = torch.tensor(world.ranks, device="cpu")
            strides = [axis.stride for axis in axes]
            self._mesh = DeviceMesh.from_group(
                [axis.process_group for axis in axes],
                self.device.type,
                ranks.as_strided([axis.size for axis in axes], strides).contiguous(),
                mesh_dim_names=_MESH_AXES,
            )
        return self._mesh

    @property
    def virtual_pp(self) -> int:
        return self._handle.number("virtual_pp")

    @property
    def virtual_stage(self) -> int | None:
        """The model chunk that this rank is running. While it is None, chunks are ignored."""
        return self._virtual_stage

    @virtual_stage.setter
    def virtual_stage(self, stage: int | None) -> None:
        self._virtual_stage = self._checked(stage)

    def _checked(self, stage: int | None) -> int | None:
        if stage is not None and not 0 <= stage < self.virtual_pp:
            raise Error(f"virtual stage {stage} is not below virtual_pp={self.virtual_pp}")
        return stage

    def _at_end(self, end: str, stage: int | None, ignore_virtual: bool) -> bool:
        stage = self._virtual_stage if stage is None else self._checked(stage)
        return bool(self._handle.number(end, -1 if ignore_virtual or stage is None else stage))

    def is_first_stage(
        self, virtual_stage: int | None = None, *, ignore_virtual: bool = False
    ) -> bool:
        return self._at_end("is_first_stage", virtual_stage, ignore_virtual)

    def is_last_stage(
        self, virtual_stage: int | None = None, *, ignore_virtual: bool = False
    ) -> bool:
        return self._at_end("is_last_stage", virtual_stage, ignore_virtual)

    @property
    def data_seed(self) -> int:
        return self._handle.number("data_seed") + self._seed_shift

    @property
    def tensor_seed(self) -> int:
        return self._handle.number("tensor_seed") + self._seed_shift

    def seed(self, base: int | None = None) -> None:
        """Starts both streams afresh, for Python, NumPy and torch."""
        if base is not None:
            self._seed_shift += base - self.data_seed
        self._streams.seed(self.data_seed, self.tensor_seed)

    @functools.cached_property
    def _streams(self) -> Streams:
        return Streams(self.device, self.tensor_seed)

    def tensor_rng(self) -> AbstractContextManager[None]:
        """Within this block, random numbers differ by tp rank and stage, but not by replica.

        To recompute such a block in the backward pass, use `checkpoint()` below.
        """
        return self._streams.tensor()

    def checkpoint(
        self, function: Callable[..., Any], *args: Any, use_reentrant: bool = False, **kwargs: Any
    ) -> Any:
        """As `torch.utils.checkpoint.checkpoint`, but the recomputation replays both streams."""
        from torch.utils.checkpoint import checkpoint

        replaying = self._streams.replaying(function)
        return checkpoint(replaying, *args, use_reentrant=use_reentrant, **kwargs)

    def get_rng_state(self) -> dict[str, Any]:
        """This rank's states of both streams, in a form that `torch.save` and `torch.load` keep."""
        return self._streams.state()

    def set_rng_state(self, state: Mapping[str, Any]) -> None:
        """Puts both streams back to what `get_rng_state()` returned."""
        self._streams.restore(state)

    def heartbeat(self, step: int | None = None, **numbers: object) -> None:
        """The same as `ptlaunch.heartbeat()`."""
        _heartbeat.heartbeat(step, **numbers)

    def destroy(self) -> None:
        """Ends the default group if `init()` made it. Afterwards `init()` can run again."""
        self._mesh = None
        for group in self._groups.values():
            group._torch = None
        self._groups = {}
        self._handle.close()
        if self._owned is not None and self._owned is dist.group.WORLD:
            self._owned = None
            _process_groups.destroy_default()


def _existing_world(group: ProcessGroup | None) -> tuple[dict[str, int], list[int] | None]:
    """The ranks that a group which already exists imposes, and the global ranks they stand for."""
    if not dist.is_initialized():
        if group is not None:
            raise Error("group= needs PyTorch's default group to exist")
        return {}, None
    found = {"rank": dist.get_rank(group), "world_size": dist.get_world_size(group)}
    if found["rank"] < 0:
        raise Error("this rank is not in the group that was passed")
    members = dist.get_process_group_ranks(group or _default_group.default_group())
    if members != sorted(members):
        raise Error("the ranks of the group that was passed must ascend")
    if len(members) < dist.get_world_size() or "WORLD_SIZE" not in os.environ:
        return found, members
    for key, value in found.items():
        if os.environ.get(key.upper(), "0").strip() != str(value):
            raise Error(
                f"the existing process group has {key} {value}, but {key.upper()} is {os.environ.get(key.upper())}"
            )
    return {}, None


def _connect(groups: list[Group], factory: _process_groups.Factory, parent: ProcessGroup) -> None:
    """Gives each group its process groups. Groups with the same members share them."""
    world = groups[0]
    for group in groups:
        ranks, nccl = group.ranks, group.nccl_options
        if group.size == world.size and nccl == world.nccl_options:
            main = parent
        else:
            main = factory.subgroup(ranks, factory.backend, nccl)
            _process_groups.describe(main, group.name)
        group._torch = (main, factory.cpu_group(ranks, main))


def init(
    *,
    tp: int | None = None,
    pp: int | None = None,
    cp: int | None = None,
    ep: int | None = None,
    dp: int | None = None,
    order: str | None = None,
    tp_mode: str | None = None,
    tp_depth: int | None = None,
    virtual_pp: int | None = None,
    mics_shard_size: int | None = None,
    mics_hierarchical: bool | None = None,
    seed: int | None = None,
    device: torch.device | str | int | None = None,
    backend: str | None = None,
    timeout: timedelta | float | None = None,
    group: ProcessGroup | None = None,
    memory_fraction: float | None = None,
    high_priority_stream: bool = True,
    nccl: Mapping[str, Mapping[str, int]] | None = None,
    threads: int | None = None,
    fake_if_debug: bool = False,
    verbose: bool = False,
) -> Context:
    """Selects this rank's device and makes its process groups. Every rank must call it.

    The sizes add to the launcher's layout, and may not contradict it. docs/python.md has the rest.
    """
    own_world, global_ranks = _existing_world(group)
    handle = _native.Handle(
        {
            "tp": tp,
            "pp": pp,
            "cp": cp,
            "ep": ep,
            "dp": dp,
            "order": order,
            "tp_mode": tp_mode,
            "tp_depth": tp_depth,
            "virtual_pp": virtual_pp,
            "mics_shard_size": mics_shard_size,
            "mics_hierarchical": mics_hierarchical,
            "seed": seed,
            "timeout": timeout.total_seconds() if isinstance(timeout, timedelta) else timeout,
            "memory_fraction": memory_fraction,
            "device": "none",  # PyTorch selects it.
            "python": sys.executable,
            **own_world,
            **{
                f"{name}.{key}": value
                for name, options in (nccl or {}).items()
                for key, value in options.items()
            },
        }
    )
    groups: list[Group] = []
    while handle.group(len(groups)):
        groups.append(Group(handle, len(groups), global_ranks))

    reuse = dist.is_initialized()
    if reuse:
        existing = str(dist.get_backend(group))
        if backend not in (None, existing):
            raise Error(f"the existing process group uses {existing}, not {backend}")
        backend = existing
    if backend == "gloo" and device is None:
        device = "cpu"
    chosen = _device.select(device, handle.number("local_rank"), handle.real("memory_fraction"))
    if threads is not None:
        torch.set_num_threads(threads)
    switches = ["PTLAUNCH_FAKE_GROUPS", "DEBUG"] if fake_if_debug else ["PTLAUNCH_FAKE_GROUPS"]
    if not reuse and any(os.environ.get(name) == "1" for name in switches):
        backend = _process_groups.FAKE
    if backend in (None, "undefined"):  # PyTorch's word for one backend for each kind of device.
        backend = _device.backend_for(chosen)

    assert backend is not None
    if "nccl" in backend and not (chosen.type == "cuda" and dist.is_nccl_available()):
        raise Error(f"nccl needs a GPU and a PyTorch that has NCCL, but this rank is on {chosen}")
    factory = _process_groups.Factory(
        backend, chosen, timedelta(seconds=handle.real("timeout")), high_priority_stream
    )
    if not reuse:
        factory.start_default(
            handle.number("rank"), handle.number("world_size"), groups[0].nccl_options
        )
    _connect(groups, factory, group or _default_group.default_group())
    if not reuse and "nccl" in backend:
        _default_group.bind(chosen)

    context = Context(handle, chosen, backend, groups, owns_default=not reuse)
    if handle.number("has_seed"):
        context.seed()
    if verbose:
        places = ", ".join(f"{g.name} {g.rank}/{g.size}" for g in groups if g.size > 1)
        sys.stderr.write(
            f"ptlaunch: rank {context.rank} on {chosen} with {backend}: {places or 'alone'}; seeds {context.data_seed} and {context.tensor_seed}\n"
        )
    return context
