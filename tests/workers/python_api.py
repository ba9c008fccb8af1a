"""What init() does beside groups that already exist, and the helpers that need two ranks."""

import collections
import os
import sys

import pytest
import torch
import torch.distributed as dist

import ptlaunch
from ptlaunch import tensor_parallel


def total(group):
    return group.all_reduce(torch.tensor([1 << dist.get_rank()])).item()


def reuse():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    for _ in range(2):
        with ptlaunch.init(tp=2) as ctx:
            assert ctx.group("world").process_group is dist.group.WORLD
            assert total(ctx.group("tp")) == 3 << rank // 2 * 2
    made = len(dist.distributed_c10d._world.pg_names)
    assert made == 4, "the default group, and this rank's tp, dp and single ones"

    halves = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])]
    with ptlaunch.init(group=halves[rank % 2], tp=2) as ctx:
        assert (ctx.rank, ctx.world_size) == (rank // 2, 2)
        assert ctx.group("tp").ranks == [rank % 2, rank % 2 + 2]
        assert total(ctx.group("tp")) == 5 << rank % 2

    pair = dist.new_group([0, 1])  # Now the ranks have different numbers of groups.
    if rank < 2:
        ptlaunch.init(group=pair, timeout=100).destroy()
    with ptlaunch.init(pp=2, timeout=100) as ctx:
        assert total(ctx.group("pp")) == 5 << rank % 2
    os.environ["RANK"] = str((rank + 1) % 4)
    with pytest.raises(ptlaunch.Error, match=f"existing process group has rank {rank}"):
        ptlaunch.init()
    dist.barrier()
    dist.destroy_process_group()


def helpers():
    ctx = ptlaunch.init(tp=2, pp=2, virtual_pp=2)
    stage = ctx.group("pp").rank
    assert [ctx.is_first_stage(v) for v in (None, 0, 1)] == [stage == 0, stage == 0, False]
    ctx.virtual_stage = 0
    assert [ctx.is_last_stage(), ctx.is_last_stage(ignore_virtual=True)] == [False, stage == 1]

    pair = collections.namedtuple("Pair", "value cache")
    echo = tensor_parallel.all_reduced(lambda: ctx.group("tp"))(lambda value: value)
    large = torch.tensor([2.0**17], dtype=torch.bfloat16)
    result = echo(pair(large, "kept"))
    assert (result.value.item(), result.value.dtype, result.cache) == (2.0**18, large.dtype, "kept")
    assert echo((large, 1))[0].item() == echo(large).item() == 2.0**18

    x = torch.ones(1, requires_grad=True)
    tp = ctx.group("tp")
    echo(tensor_parallel.share_input(x, tp) * (tp.rank + 1)).backward()
    assert x.grad.item() == 3

    ids = [tp.nccl_unique_id() for _ in range(2)]
    assert ids[0] != ids[1]
    assert tp.all_gather(torch.tensor(list(ids[0]))).tolist() == list(ids[0]) * 2
    ctx.group("world").barrier()
    ctx.destroy()


globals()[sys.argv[1]]()
os.write(1, b"checked\n")
