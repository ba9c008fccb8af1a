import sys

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        return (self.layer(batch) - batch[:, :1]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


lightning.seed_everything(0)
model = Model()
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, barebones=True
)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(64, 4), batch_size=8))
assert type(trainer.strategy.cluster_environment).__name__ == "TorchElasticEnvironment"
sys.stdout.write(
    f"result: rank {trainer.global_rank} of {trainer.world_size}, "
    f"lightning {lightning.__version__}, {model.layer.weight.tolist()}\n"
)
