"""Takes a step with FSDP, multiplies DTensors, and compares both with unsharded results."""

import copy
import sys

import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported after the group is made, it would keep the group alive at exit.
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
torch.manual_seed(0)
left, right = torch.randn(4, 8), torch.randn(8, 4)

product = distribute_tensor(left, mesh, [Shard(1)]) @ distribute_tensor(right, mesh, [Shard(0)])
torch.testing.assert_close(product.full_tensor(), left @ right)

plain = torch.nn.Linear(8, 4)
sharded = fully_shard(copy.deepcopy(plain), mesh=mesh)
for model in (plain, sharded):
    model(left).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
torch.testing.assert_close(sharded.weight.full_tensor(), plain.weight)

sys.stdout.write(f"rank {dist.get_rank()} matches\n")
dist.barrier()
dist.destroy_process_group()
