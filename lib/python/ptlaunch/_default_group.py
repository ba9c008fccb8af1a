"""PyTorch's default group, and its binding to this rank's GPU."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore
from torch.distributed import ProcessGroup, distributed_c10d

from ._native import Error

c10d: Any = distributed_c10d  # Its private parts differ between releases.
# Held while a group is being made.
lock = threading.RLock()

# The default groups that bind() has bound.
_bound_here: weakref.WeakSet[ProcessGroup] = weakref.WeakSet()


def default_group() -> ProcessGroup:
    group = dist.group.WORLD
    if group is None:
        raise Error("PyTorch's default group was destroyed; call ptlaunch.init() again")
    return group


def _bound_device() -> torch.device | None:
    return getattr(default_group(), "bound_device_id", None)


@contextlib.contextmanager
def unbound() -> Iterator[None]:
    """A group that is made in this block needs only its own members."""
    with lock:
        group, device = default_group(), _bound_device()
        if device is not None:
            group.bound_device_id = None
        try:
            yield
        finally:
            if device is not None:
                group.bound_device_id = device


@functools.cache
def _hide_binding() -> None:
    """Keeps the script's own `new_group` and `DeviceMesh` as they are on an unbound default group.

    Otherwise a group or a mesh that only its members make would wait for all other ranks.
    """

    def hiding(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with unbound() if dist.group.WORLD in _bound_here else contextlib.nullcontext():
                return original(*args, **kwargs)

        return wrapper

    c10d._new_group_with_tag = hiding(c10d._new_group_with_tag)
    mesh: Any = dist.device_mesh.DeviceMesh
    is_static = isinstance(vars(mesh)["_init_process_groups"], staticmethod)
    wrapped = hiding(mesh._init_process_groups)
    mesh._init_process_groups = staticmethod(wrapped) if is_static else wrapped


def _ranks_share_a_gpu(device: torch.device) -> bool:
    """Every rank calls it, and all get the same answer."""
    store = PrefixStore("gpus", c10d._get_default_store())
    host = os.environ.get("NCCL_HOSTID", socket.gethostname())
    uuid = getattr(torch.cuda.get_device_properties(device), "uuid", "")
    gpu = f"{host}/{uuid}/{os.environ.get('CUDA_VISIBLE_DEVICES')}/{device.index}"
    if store.add(gpu, 1) > 1:
        store.add("shared", 1)
    if store.add("arrived", 1) == dist.get_world_size():
        store.set("answer", str(store.add("shared", 0)))
    return store.get("answer") != b"0"


def bind(device: torch.device) -> None:
    """Lets `dist.split_group` split a default group on NCCL. Every rank calls it.

    Passing `device_id` to `init_process_group` would do that too, but PyTorch would then run
    all sends and receives on the group one after another, which can deadlock a pipeline.
    """
    if not hasattr(dist, "split_group") or _bound_device():
        return
    if _ranks_share_a_gpu(device):  # NCCL would refuse the default group, but not others.
        return
    dist.all_reduce(torch.zeros(1, device=device))  # It makes the communicator to split.
    default_group().bound_device_id = device
    _bound_here.add(default_group())
    _hide_binding()


def bound_by_pytorch() -> bool:
    """Whether PyTorch bound the default group when it made that group, as opposed to bind()."""
    return _bound_device() is not None and default_group() not in _bound_here
