"""Checks every group of the Python API against the plan in argv[1], with init(**argv[2])."""

import json
import os
import random
import sys

import torch
from torch.distributed.tensor import Shard, distribute_tensor

import ptlaunch
from ptlaunch import mics

try:
    import numpy as np
except ImportError:  # The GPU suite needs nothing beside PyTorch.
    np = None


def draw():
    return [random.random(), np and np.random.rand(), torch.rand(1).item()]


def seeded(seed):
    number = torch.rand(1, generator=torch.Generator().manual_seed(seed)).item()
    return [random.Random(seed).random(), np and np.random.RandomState(seed).rand(), number]


def check(ctx, plan):
    assert set(ctx.groups) == set(plan["groups"])
    with ctx.tensor_rng():
        assert draw() == seeded(plan["seeds"]["tensor"][ctx.rank])
    assert draw() == seeded(plan["seeds"]["data"][ctx.rank])

    for name, table in plan["groups"].items():
        group = ctx.group(name)
        members = next(ranks for ranks in table if ctx.rank in ranks)
        place = members.index(ctx.rank)
        assert (group.ranks, group.rank, group.size) == (members, place, len(members))
        assert (group.prev_rank, group.next_rank) == (members[place - 1], (members * 2)[place + 1])
        assert group.cpu_group is group.process_group or ctx.backend != "gloo"
        bit = torch.full((2, 3), 1 << ctx.rank, device=ctx.device).T
        assert (group.all_reduce(bit) == sum(1 << rank for rank in members)).all(), name
        rows = group.all_gather(torch.tensor([[ctx.rank], [-ctx.rank]], device=ctx.device))
        assert rows.tolist() == [members, [-rank for rank in members]]

    for axis in ("pp", "dp", "cp", "tp"):
        assert ctx.mesh[axis].mesh.tolist() == ctx.group(axis).ranks
    whole = torch.arange(8.0, device=ctx.device)
    assert distribute_tensor(whole, ctx.mesh["tp"], [Shard(0)]).full_tensor().equal(whole)

    if "mics_inter_node" in ctx.groups:
        shard = torch.arange(3, device=ctx.device) + 10 * ctx.rank
        flat = [10 * rank + i for rank in ctx.group("mics_shard").ranks for i in range(3)]
        assert mics.all_gather(ctx, shard, hierarchical=True).tolist() == flat
        assert mics.all_gather(ctx, shard, hierarchical=False).tolist() == flat
    ctx.group("world").barrier()


# Each pair of arguments is one init(), so that later ones also show that it can run again.
for plan, options in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    with ptlaunch.init(seed=7, **json.loads(options)) as ctx:
        check(ctx, json.loads(plan))
os.write(1, b"checked\n")
