"""Loads one tensor at a time for load.py, from the part or parts that hold the tensor's values."""

from __future__ import annotations

import enum
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._native import Error
from . import shards
from .link import Link, Opened
from .part import Part, dtype_named, name_of

IF_IT_CHANGES = "if it is meant to change as the job runs, let it start as None"


class Role(enum.IntEnum):
    """If two tensors of the state share memory, the one with the lower role keeps that memory."""

    WEIGHT = 0
    BUFFER = 1
    OTHER = 2


class TensorLoader:
    def __init__(self, opened: Opened, launcher: Link, to_cpu: bool) -> None:
        self._opened = opened
        self._to_cpu = to_cpu
        self._part = functools.cache(
            lambda rank: Part(launcher.part(rank), functools.cache(lambda: launcher.verify(rank)))
        )
        self._is_resized = opened.saved_world_size != opened.world_size
        self._has_warned = False
        # This part gives every value but the DTensors.
        launcher.verify(own_rank := opened.rank % opened.saved_world_size)
        self.own = Part(launcher.part(own_rank), lambda: None)
        # By the path of an optimizer's state for a parameter: that parameter.
        self.owners: dict[str, Any] = {}
        # The first GPU that holds a tensor of the script.
        self.gpu: torch.device | None = None
        # The meshes of the script's DTensors, by name.
        self._meshes: dict[str, Any] = {}
        # By address: the role and the name of the saved tensor that is loaded there.
        self._claims: dict[int, tuple[Role, str]] = {}

    def misfit(self, text: str) -> Error:
        return Error(f"step {self._opened.step} does not fit this script's state: {text}")

    def plan_in_place(
        self, target: Any, node: Mapping[str, Any], path: str, role: Role = Role.OTHER
    ) -> Callable[[], Any]:
        if not _fits(target, node):
            was = _words(node["dtype"], _whole_shape(node), "place" in node)
            now = _words(name_of(target.dtype), list(target.shape), shards.is_dtensor(target))
            text = f"{path} is {now}, and was saved as {was}"
            if role is not Role.OTHER or target.requires_grad:
                raise self.misfit(f"the model has changed: {text}")
            raise self.misfit(f"{text}; {IF_IT_CHANGES}")
        name, local = node["tensor"], target.to_local() if "place" in node else target
        role = Role.WEIGHT if target.requires_grad and role is Role.OTHER else role
        self.gpu = self.gpu or (local.device if local.is_cuda else None)
        if "place" in node:
            self._meshes[shards.mesh_name(target.device_mesh)] = target.device_mesh
        elif self._is_resized and role is not Role.BUFFER and target.is_floating_point():
            self._check_replicated(name, role)
        copies = self._copies_into(target, node)
        claim = self._claims.setdefault(local.data_ptr(), (role, name))
        if role < claim[0]:
            self._claims[local.data_ptr()] = role, name

        def load() -> Any:
            # A new script's state may share memory where the saved state did not, as a model and its
            # best weights so far do. Loading both in place would give the model the wrong weights.
            keeper = self._claims[local.data_ptr()][1]
            moves = (
                role is Role.OTHER
                and keeper != name
                and local.numel() > 0
                and not _same_bits(self.own, name, self.own, keeper)
            )
            # The elements of an expanded tensor share memory with each other.
            moves |= role is Role.OTHER and any(
                step == 0 and size > 1
                for step, size in zip(local.stride(), local.shape, strict=True)
            )
            result = torch.empty_like(target) if moves else target
            for destination, source in self._copies_into(result, node) if moves else copies:
                destination.copy_(source)
            return result

        return load

    def plan_new(self, like: Any, node: Mapping[str, Any], path: str) -> Callable[[], Any]:
        if isinstance(like, torch.Tensor) and _fits(like, node) and like.is_contiguous():
            return self.plan_in_place(like, node, path)

        # The mesh and the GPU may be those of a tensor that comes later in the state.
        def load() -> Any:
            if "place" not in node:
                return self.own.tensor(node["tensor"]).to(self._device_for(node, path), copy=True)
            result = self._empty_dtensor(node, path)
            for destination, source in self._copies_into(result, node):
                destination.copy_(source)
            return result

        return load

    def _device_for(self, node: Mapping[str, Any], path: str) -> Any:
        if node["device"] == "cpu" or self._to_cpu:
            return "cpu"
        if (owner := self.owners.get(path.rpartition(".")[0])) is not None:
            return owner.device
        if node["device"] == "cuda":
            return self.gpu or ("cuda" if torch.cuda.is_available() else "cpu")
        return node["device"]

    def _empty_dtensor(self, node: Mapping[str, Any], path: str) -> Any:
        owner: Any = self.owners.get(path.rpartition(".")[0])
        place = node["place"]
        mesh = owner.device_mesh if shards.is_dtensor(owner) else self._meshes.get(place["mesh"])
        if mesh is None or place["offset"] is None:
            raise self.misfit(f"{path} was a DTensor, and the state has no DTensor to load it into")
        return shards.empty(place, dtype_named(node["dtype"]), mesh, owner)

    def _copies_into(
        self, target: Any, node: Mapping[str, Any]
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        if "place" not in node:
            return [(target, self.own.tensor(node["tensor"]))]
        local = target.to_local()
        offset = shards.place_of(target)["offset"]
        is_same_shard = (offset, list(local.shape)) == (node["place"]["offset"], node["shape"])
        if is_same_shard and not (self._is_resized and offset is None):
            return [(local, self.own.tensor(node["tensor"]))]
        parts = [self._part(rank) for rank in range(self._opened.saved_world_size)]
        return shards.gather(target, node["tensor"], parts)

    def _check_replicated(self, name: str, role: Role) -> None:
        """Nothing says how a script has divided a plain tensor, so it should be alike on all ranks."""
        opened = self._opened
        for rank in range(opened.rank, opened.saved_world_size, opened.world_size):
            if rank == 0 or _same_bits(self._part(0), name, self._part(rank), name):
                continue
            text = f"{name} differs between ranks 0 and {rank} and is no DTensor, so it cannot be divided anew"
            if role is Role.WEIGHT:
                raise self.misfit(f"{text}; resume with the world size {opened.saved_world_size}")
            if not self._has_warned:
                sys.stderr.write(
                    f"ptlaunch: warning: {text}; each rank gets one saved rank's values\n"
                )
            self._has_warned = True


def _same_bits(part: Part, name: str, other: Part, other_name: str) -> bool:
    """Compared as numbers, a NaN would differ from itself."""
    if name not in part.nodes or other_name not in other.nodes:
        return False
    first, second = (
        tensor.reshape(-1).view(torch.uint8)
        for tensor in (part.tensor(name), other.tensor(other_name))
    )
    return torch.equal(first, second)


def _whole_shape(node: Mapping[str, Any]) -> Any:
    return node["place"]["whole"] if "place" in node else node["shape"]


def _fits(tensor: torch.Tensor, node: Mapping[str, Any]) -> bool:
    return (name_of(tensor.dtype), list(tensor.shape), shards.is_dtensor(tensor)) == (
        node["dtype"],
        _whole_shape(node),
        "place" in node,
    )


def _words(dtype: str, shape: list[int], is_dtensor: bool) -> str:
    return f"{dtype} {shape}" + (" in shards" if is_dtensor else "")
