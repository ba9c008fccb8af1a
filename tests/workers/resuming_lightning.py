"""Trains with ptlaunch.lightning, in epochs of 4 optimizer steps, and prints all that it ends with.

The argument is JSON. "kill" lists the batches in which the last rank dies, one in each generation.
"ckpt_path" goes to fit(), "fits" counts the calls of fit(), and the other keys go to the Trainer.
"""

import hashlib
import json
import os
import random
import signal
import sys

import lightning
import torch
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy, StrategyRegistry

import ptlaunch.lightning

options = json.loads(sys.argv[1])
rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
kills = options.pop("kill", [])[int(os.environ["TORCHELASTIC_RESTART_COUNT"]) :]


def say(text):
    os.write(1, f"\nrank {rank} {text}\n".encode())


class Loader:
    position = 0

    def __len__(self):
        return 8

    def __iter__(self):
        torch.rand(1)  # A DataLoader draws a seed here too.
        self.position %= len(self)
        return self

    def __next__(self):
        if self.position == len(self):
            raise StopIteration
        self.position += 1
        return torch.randn(4, 4) + self.position + rank

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Counter:
    count = 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Data(Counter, lightning.LightningDataModule):
    def train_dataloader(self):
        return Loader()

    def val_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(4, 4))

    def on_before_batch_transfer(self, batch, dataloader_idx):
        self.count += self.trainer.training
        return batch


class Validations(Counter, lightning.Callback):
    def on_validation_end(self, trainer, module):
        self.count += not trainer.sanity_checking


class Files(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        say(f"writes {os.path.basename(path)}")
        super().save_checkpoint(checkpoint, path, storage_options)


class Sharded(DDPStrategy):
    """Stands for a strategy such as DeepSpeed's."""


class Model(lightning.LightningModule):
    def __init__(self, activation):
        super().__init__()
        self.save_hyperparameters()
        layers = torch.nn.Linear(4, 8), activation(), torch.nn.Dropout(), torch.nn.Linear(8, 1)
        self.layers = torch.nn.Sequential(*layers)
        self.register_buffer("batches", torch.tensor(0))

    def on_train_start(self):
        say(f"starts at step {self.global_step}")

    def training_step(self, batch):
        if rank == world_size - 1 and kills[:1] == [self.batches.item()]:
            ptlaunch.checkpoint.wait()  # The step that the job resumes from is then certain.
            os.kill(os.getpid(), signal.SIGKILL)
        return (self.layers(batch) - random.random()).square().mean()

    def on_train_batch_end(self, *_):
        self.batches += 1

    def validation_step(self, batch):
        self.log("flat", 1.0, sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.1)
        by_step = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.9)
        by_epoch = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        return [optimizer], [
            {"scheduler": by_step, "interval": "step"},
            {"scheduler": by_epoch, "monitor": "flat"},
        ]


StrategyRegistry.register("subclass", Sharded)
lightning.seed_everything(rank)
model, data, validations = Model(torch.nn.Tanh), Data(), Validations()
ckpt_path, fits = options.pop("ckpt_path", None), options.pop("fits", 1)
defaults = {
    "strategy": "ddp_find_unused_parameters_true" if world_size > 1 else "auto",
    "max_epochs": 3,
    "val_check_interval": 4,
}
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=world_size,
    logger=False,
    plugins=[Files()],
    callbacks=[
        ptlaunch.lightning.Checkpoints(every_n_steps=2),
        GradientAccumulationScheduler({0: 2}),
        ModelCheckpoint("own", "{step}", save_top_k=-1, save_on_train_epoch_end=True),
        validations,
    ],
    **defaults | options,
)
for _ in range(fits):
    trainer.fit(model, data, ckpt_path=ckpt_path, weights_only=False)
say(f"keeps {trainer.ckpt_path}")  # ModelCheckpoint never deletes this file.
values = repr([tensor.tolist() for tensor in model.state_dict().values()])
say(
    f"ends at step {trainer.global_step}, epoch {trainer.current_epoch}, {data.count} batches, "
    f"{validations.count} validations, weights {hashlib.sha256(values.encode()).hexdigest()}"
)
