"""A tiny GPT-2 under the Hugging Face Trainer. Rank 0 appends a line to a file at each step."""

import os
import sys
import time
from typing import Any

import datasets
import torch
import transformers


class Log(transformers.TrainerCallback):  # type: ignore[misc]
    def on_step_end(self, arguments: Any, *_: Any, **__: Any) -> None:
        if arguments.process_index == 0:
            with open(sys.argv[1], "a") as file:
                file.write(f"{time.monotonic()} {os.getpid()} {arguments.world_size}\n")
        time.sleep(0.02)  # In place of a GPU's work.


config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1)
rows = torch.randint(32, (4096, 8)).tolist()
transformers.Trainer(
    transformers.GPT2LMHeadModel(config),
    transformers.TrainingArguments(
        os.path.dirname(sys.argv[1]),
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=10**6,
        dataloader_num_workers=1,
        save_strategy="no",
        report_to=[],
    ),
    train_dataset=datasets.Dataset.from_dict({"input_ids": rows, "labels": rows}),
    callbacks=[Log()],
).train()
