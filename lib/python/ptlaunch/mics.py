"""MiCS: parameters are sharded within `mics_shard`, and the shards repeat across `mics_replicate`."""

from __future__ import annotations

import torch
import torch.distributed as dist

from ._native import Error
from .context import Context


def all_gather(
    context: Context, shard: torch.Tensor, *, hierarchical: bool | None = None
) -> torch.Tensor:
    """The shard group's shards, flat and in order.

    With the hierarchy, which is used if the layout has one, each rank fetches only its counterparts'
    shards from other hosts, and the rest from its own host.
    """
    flat = shard.detach().reshape(-1)
    if not ("mics_inter_node" in context.groups if hierarchical is None else hierarchical):
        return context.group("mics_shard").all_gather(flat)
    by_host = context.group("mics_inter_node").all_gather(flat[None], dim=0)
    return context.group("mics_intra_node").all_gather(by_host).reshape(-1)


def reduce_gradients(
    context: Context, gradient: torch.Tensor, *, average: bool = True
) -> torch.Tensor:
    """This rank's shard of the gradient over all of dp: within the shard group, then across replicas."""
    shards, replicas = context.group("mics_shard"), context.group("mics_replicate")
    flat = gradient.detach().reshape(-1)
    if flat.numel() % shards.size:
        raise Error(f"{flat.numel()} elements do not divide into {shards.size} shards; pad them")
    if average:
        flat = flat / (
            shards.size * replicas.size
        )  # First, so that half precision cannot overflow.
    parts = flat.view(shards.size, -1)
    if flat.is_cpu:  # gloo's reduce-scatter is recent, and is an all-reduce too.
        own = shards.all_reduce(parts.clone())[shards.rank].clone()
    else:
        own = torch.empty_like(parts[0])
        dist.reduce_scatter(own, list(parts), group=shards.process_group)
    return replicas.all_reduce(own)
