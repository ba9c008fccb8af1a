"""Each rank keeps and updates one shard of the weights, and gathers the rest for each step.

ptlaunch --nproc-per-node 4 --mics-shard-size 2 examples/train_mics.py
"""

import torch
import toy
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ptlaunch import mics


def main() -> None:
    ctx, steps = toy.start()
    shards = ctx.group("mics_shard")
    model = toy.make_model().to(ctx.device)
    weights = list(model.parameters())
    shard = parameters_to_vector(weights).detach().chunk(shards.size)[shards.rank].clone()

    optimizer = torch.optim.SGD([shard], lr=0.05, momentum=0.9)
    for step in range(1, steps + 1):
        vector_to_parameters(mics.all_gather(ctx, shard), weights)
        inputs, targets = toy.batch(step, ctx)
        loss = nn.functional.mse_loss(model(inputs), targets)
        gradient = parameters_to_vector(torch.autograd.grad(loss, weights))
        shard.grad = mics.reduce_gradients(ctx, gradient)
        optimizer.step()
        toy.report(step, steps, loss, ctx)
    ctx.group("world").barrier()
    ctx.destroy()


if __name__ == "__main__":
    main()
