"""Tensor parallelism within pairs of ranks, and data parallelism across the pairs.

ptlaunch --nproc-per-node 4 --tp 2 examples/train_tp_dp.py
"""

import torch
import toy
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ptlaunch import tensor_parallel


def main() -> None:
    ctx, steps = toy.start()
    tp, dp = ctx.group("tp"), ctx.group("dp")
    print(f"rank {ctx.rank} on {ctx.device}: tp group {tp.ranks}, dp group {dp.ranks}\n", end="")

    # Each rank of a tp group keeps a slice of the hidden layer.
    model = toy.make_model()
    rules = tensor_parallel.Rules(column=["0."], row=["2."])
    for name, weight in model.named_parameters():
        part = tensor_parallel.slice_weight(name, weight.data, tp, rules)
        weight.data = part.clone(memory_format=torch.contiguous_format)
    ddp = DistributedDataParallel(model.to(ctx.device), process_group=dp.process_group)
    forward = tensor_parallel.all_reduced(tp)(ddp)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step in range(1, steps + 1):
        inputs, targets = toy.batch(step, ctx)
        loss = nn.functional.mse_loss(forward(inputs), targets)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        toy.report(step, steps, loss, ctx)
    ctx.group("world").barrier()
    ctx.destroy()


if __name__ == "__main__":
    main()
