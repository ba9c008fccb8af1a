import sys

import torch
import transformers

transformers.set_seed(0)
config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1)
model = transformers.GPT2LMHeadModel(config)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (64, 8))]
arguments = transformers.TrainingArguments(
    "out", use_cpu=True, ddp_backend="gloo", num_train_epochs=2, save_strategy="no", report_to=[]
)
transformers.Trainer(model, arguments, train_dataset=rows).train()
sys.stdout.write(
    f"\nresult: rank {arguments.process_index} of {arguments.world_size}, "
    f"transformers {transformers.__version__}, {model.lm_head.weight[0].tolist()}\n"
)
