import sys

import deepspeed
import torch

deepspeed.init_distributed("gloo")
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.Adam(model.parameters(), lr=0.1),
    config={"train_micro_batch_size_per_gpu": 8, "zero_optimization": {"stage": 2}},
)
for batch in (torch.randn(64, 4) + engine.global_rank).split(8):
    engine.backward((engine(batch) - batch[:, :1]).square().mean())
    engine.step()
sys.stdout.write(
    f"result: rank {engine.global_rank} of {engine.world_size}, "
    f"deepspeed {deepspeed.__version__}, {model.weight.tolist()}\n"
)
