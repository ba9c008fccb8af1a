"""Plain PyTorch on the NCCL backend, to show how the stand-in behaves. argv[1] names the scenario."""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def gpu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).cuda()


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.01)


def collectives_move_data():
    """On three ranks."""
    for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.int32, torch.uint8):
        for op, result in {"SUM": 6, "PRODUCT": 6, "MIN": 1, "MAX": 3, "AVG": 2}.items():
            x = gpu([RANK + 1] * 5, dtype)
            dist.all_reduce(x, getattr(dist.ReduceOp, op))
            assert x.tolist() == [result] * 5, (dtype, op)
    large = gpu(range(1 << 20))
    dist.all_reduce(large)
    assert large.cpu().equal(3 * torch.arange(1 << 20))

    def result_of(collective, size, *args):
        out = gpu([-1] * size)
        collective(out, *args)
        return out.tolist()

    own = gpu([10 * RANK + i for i in range(3)])
    assert result_of(dist.all_gather_into_tensor, 9, own) == [0, 1, 2, 10, 11, 12, 20, 21, 22]
    assert result_of(dist.reduce_scatter_tensor, 1, own) == [30 + 3 * RANK]
    assert result_of(dist.all_to_all_single, 3, own) == [RANK, 10 + RANK, 20 + RANK]
    dist.reduce(own, 1)
    dist.broadcast(own, 1)
    assert own.tolist() == [30, 33, 36]
    gathered = [gpu([-1]) for _ in range(SIZE)]
    dist.gather(gpu([RANK]), gathered if RANK == 2 else None, 2)
    assert RANK != 2 or [part.item() for part in gathered] == [0, 1, 2]
    inbox = gpu([-1])
    ring = [
        dist.P2POp(dist.isend, gpu([RANK]), (RANK + 1) % SIZE),
        dist.P2POp(dist.irecv, inbox, (RANK - 1) % SIZE),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert inbox.item() == (RANK - 1) % SIZE


def a_call_returns_before_its_peer_arrives():
    x = gpu([1])
    if RANK:
        wait_for("returned")
    work = dist.all_reduce(x, async_op=True)
    if RANK == 0:
        assert not work.is_completed()
        Path("returned").touch()
    work.wait()
    assert x.item() == SIZE


def a_new_algorithm_blocks_until_its_peer_arrives():
    x = gpu([0] * (1 << 20))
    if RANK:
        wait_for("calling")
        time.sleep(0.5)
        Path("arrived").touch()
    else:
        Path("calling").touch()
    work = dist.all_reduce(x, async_op=True)
    assert Path("arrived").exists()
    work.wait()


def behaviours():
    a_call_returns_before_its_peer_arrives()
    a_new_algorithm_blocks_until_its_peer_arrives()
    collectives_move_data()
    dist.destroy_process_group()
    os.write(1, b"checked\n")


def deserted():
    """Rank 1 leaves or stalls, as argv[2] says. Only PyTorch's watchdog can end rank 0's wait."""
    if RANK == 1 and sys.argv[2] == "leaves":
        os._exit(0)
    if RANK == 1:
        time.sleep(600)
    if sys.argv[2] == "stalls":
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=2))
    dist.all_reduce(gpu([1]))
    torch.cuda.synchronize()
    time.sleep(600)


if sys.argv[-1] == "leaves":
    os.environ["NCCL_HOSTID"] = f"host{RANK}"
torch.cuda.set_device(RANK)
dist.init_process_group("nccl")
dist.all_reduce(gpu([0]))
torch.cuda.synchronize()
globals()[sys.argv[1]]()
