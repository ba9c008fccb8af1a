"""Loads one tensor at a time for load.py, from the part or parts that hold the tensor's values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._native import Error
from . import shards
from .link import Opened
from .part import Part, dtype_named, name_of


class TensorLoader:
    def __init__(self, opened: Opened, read_part: Callable[[int], Part]) -> None:
        self._opened = opened
        self._part = functools.cache(read_part)
        self._is_resized = opened.saved_world_size != opened.world_size
        # This part gives every value but the DTensors.
        self.own = self._part(opened.rank % opened.saved_world_size)
        # By the path of an optimizer's state for a parameter: that parameter.
        self.owners: dict[str, Any] = {}
        # The meshes of the script's DTensors, by name.
        self._meshes: dict[str, Any] = {}

    def misfit(self, text: str) -> Error:
        return Error(f"step {self._opened.step} does not fit this script's state: {text}")

    def plan_in_place(
        self, target: Any, node: Mapping[str, Any], path: str, is_weight: bool = False
    ) -> Callable[[], Any]:
        if not _fits(target, node):
            was = _words(node["dtype"], _whole_shape(node), "place" in node)
            now = _words(name_of(target.dtype), list(target.shape), shards.is_dtensor(target))
            raise self.misfit(f"the model has changed: {path} is {now}, and was saved as {was}")
        if "place" in node:
            self._meshes[shards.mesh_name(target.device_mesh)] = target.device_mesh
            copies = self._copies_into_shard(target, node)
        else:
            if self._is_resized and (is_weight or target.requires_grad):
                self._check_replicated(node["tensor"])
            copies = [(target, self.own.tensor(node["tensor"]))]

        def load() -> Any:
            for destination, source in copies:
                destination.copy_(source)
            return target

        return load

    def plan_new(self, like: Any, node: Mapping[str, Any], path: str) -> Callable[[], Any]:
        if isinstance(like, torch.Tensor) and _fits(like, node) and like.is_contiguous():
            return self.plan_in_place(like, node, path)
        if "place" in node:
            # The mesh may belong to a DTensor that comes later in the state.
            return lambda: self.plan_in_place(self._empty_dtensor(node, path), node, path)()
        owner = self.owners.get(path.rpartition(".")[0])
        device = node["device"]
        if device != "cpu" and owner is not None:
            device = owner.device
        elif device == "cuda" and not torch.cuda.is_available():
            device = "cpu"
        return lambda: self.own.tensor(node["tensor"]).to(device, copy=True)

    def _empty_dtensor(self, node: Mapping[str, Any], path: str) -> Any:
        owner: Any = self.owners.get(path.rpartition(".")[0])
        place = node["place"]
        mesh = owner.device_mesh if shards.is_dtensor(owner) else self._meshes.get(place["mesh"])
        if mesh is None or place["offset"] is None:
            raise self.misfit(f"{path} was a DTensor, and the state has no DTensor to load it into")
        return shards.empty(place, dtype_named(node["dtype"]), mesh, owner)

    def _copies_into_shard(
        self, target: Any, node: Mapping[str, Any]
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        local = target.to_local()
        offset = shards.place_of(target)["offset"]
        is_same_shard = (offset, list(local.shape)) == (node["place"]["offset"], node["shape"])
        if is_same_shard and not (self._is_resized and offset is None):
            return [(local, self.own.tensor(node["tensor"]))]
        parts = [self._part(rank) for rank in range(self._opened.saved_world_size)]
        return shards.gather(target, node["tensor"], parts)

    def _check_replicated(self, name: str) -> None:
        """Nothing says how a script has divided a plain tensor, so it must be alike on all ranks."""
        opened = self._opened
        first = self._part(0)
        for rank in range(opened.rank, opened.saved_world_size, opened.world_size):
            part = self._part(rank)
            is_in_both = name in first.nodes and name in part.nodes
            if not is_in_both or not torch.equal(_bits(part, name), _bits(first, name)):
                raise self.misfit(
                    f"{name} differs between ranks 0 and {rank} and is no DTensor, so it cannot be "
                    f"divided anew; resume with the world size {opened.saved_world_size}"
                )


def _bits(part: Part, name: str) -> torch.Tensor:
    """Compared as numbers, a NaN would differ from itself."""
    return part.tensor(name).reshape(-1).view(torch.uint8)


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
