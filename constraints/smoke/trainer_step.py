"""Two steps of transformers' own Trainer, on a tiny model. The first argument is the device."""

import math
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
shape = LlamaConfig(
    vocab_size=8, hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
)
model = LlamaForCausalLM(shape)
before = model.lm_head.weight.detach().clone()
settings = TrainingArguments(
    output_dir="output",
    # The first step of a warm-up has a learning rate of zero, whoever made one the default.
    max_steps=2,
    gradient_accumulation_steps=1,
    learning_rate=0.01,
    lr_scheduler_type="constant",
    warmup_steps=0,
    optim="adamw_torch",
    bf16=False,
    fp16=False,
    report_to=[],
    save_strategy="no",
    disable_tqdm=True,
    use_cpu=sys.argv[1] == "cpu",
)
rows = [{"input_ids": [2, 3, 4], "labels": [2, 3, 4]}] * 2
loss = Trainer(model=model, args=settings, train_dataset=rows).train().training_loss
if not math.isfinite(loss) or torch.equal(model.lm_head.weight.cpu(), before):
    raise RuntimeError(f"the steps did not change the weights (loss {loss})")
