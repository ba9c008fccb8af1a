import sys

import accelerate
import torch

accelerator = accelerate.Accelerator(cpu=True)
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
loader = torch.utils.data.DataLoader(torch.randn(64, 4), batch_size=8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for batch in loader:
    optimizer.zero_grad()
    accelerator.backward((model(batch) - batch[:, :1]).square().mean())
    optimizer.step()

sys.stdout.write(
    f"result: rank {accelerator.process_index} of {accelerator.num_processes}, "
    f"accelerate {accelerate.__version__}, {accelerator.unwrap_model(model).weight.tolist()}\n"
)
accelerator.wait_for_everyone()
accelerator.end_training()
