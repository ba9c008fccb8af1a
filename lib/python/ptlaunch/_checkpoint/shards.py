"""Where a DTensor's shard lies in the whole tensor, and how a shard is made from other shards."""

from __future__ import annotations

import importlib
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._native import Error
from .part import Part

# By mesh, and then by shape and placements. Working a place out takes longer than a small copy.
_places: weakref.WeakKeyDictionary[Any, dict[Any, dict[str, Any]]] = weakref.WeakKeyDictionary()


def is_dtensor(value: object) -> bool:
    # A script that has DTensors has imported them. Importing them here would take seconds.
    return type(value).__name__ == "DTensor" and hasattr(value, "device_mesh")


def place_of(tensor: Any) -> dict[str, Any]:
    """The offset is None if the shard is a partial sum, which only its own rank can use."""
    known = _places.setdefault(tensor.device_mesh, {})
    key = tensor.shape, tensor.placements
    if key not in known:
        is_partial = any(placement.is_partial() for placement in tensor.placements)
        known[key] = {
            "whole": list(tensor.shape),
            "offset": None if is_partial else list(tensor.__create_chunk_list__()[0].offsets),
            "mesh": mesh_name(tensor.device_mesh),
            # The dimension that each axis of the mesh divides.
            "divided": [getattr(placement, "dim", None) for placement in tensor.placements],
        }
    return known[key]


def mesh_name(mesh: Any) -> str:
    return " ".join(mesh.mesh_dim_names or ["?"] * mesh.ndim)


def empty(place: Mapping[str, Any], dtype: torch.dtype, mesh: Any, like: Any) -> Any:
    """A DTensor to load a saved one into. `like` is the parameter that it belongs to, if any."""
    if is_dtensor(like) and list(like.shape) == place["whole"]:
        return torch.empty_like(like, dtype=dtype)
    module = importlib.import_module("torch.distributed.tensor")
    placements = [module.Replicate() if d is None else module.Shard(d) for d in place["divided"]]
    return module.empty(place["whole"], dtype=dtype, device_mesh=mesh, placements=placements)


def gather(
    target: Any, name: str, parts: Sequence[Part]
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The copies, as destination and source, that fill the target's shard from the saved shards."""
    from torch.distributed.checkpoint import metadata, planner_helpers

    local = target.to_local()
    if local.numel() == 0:
        return []
    holders: dict[torch.Size, Part] = {}
    for part in parts:
        node = part.nodes.get(name)
        if node and node["place"]["offset"] is not None and math.prod(node["shape"]) > 0:
            holders.setdefault(torch.Size(node["place"]["offset"]), part)
    chunks = [
        metadata.ChunkStorageMetadata(offset, torch.Size(part.nodes[name]["shape"]))
        for offset, part in holders.items()
    ]
    saved = metadata.TensorStorageMetadata(metadata.TensorProperties(), target.shape, chunks)
    wanted = target.__create_chunk_list__() if chunks else []
    copies = []
    for read in planner_helpers.create_read_items_for_chunk_list(name, saved, wanted):
        assert read.storage_index.offset is not None
        source = holders[read.storage_index.offset].tensor(name)
        copies.append(
            (
                _cut(local, read.dest_offsets, read.lengths),
                _cut(source, read.storage_offsets, read.lengths),
            )
        )
    if sum(destination.numel() for destination, _ in copies) != local.numel():
        raise Error(f"the saved shards of {name} do not make up this rank's shard")
    return copies


def _cut(tensor: torch.Tensor, offsets: Sequence[int], lengths: Sequence[int]) -> torch.Tensor:
    return tensor[
        tuple(slice(at, at + length) for at, length in zip(offsets, lengths, strict=True))
    ]
