"""LoRA steps through the stack's own trainer, on a tiny model. The first argument is the device.

Other packages change trl's defaults as they are imported, so every setting that matters is stated.
"""

import inspect
import math
import sys

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, TrainingArguments

vocabulary = {word: index for index, word in enumerate(["pad", "end", "one", "two", "three"])}
words = Tokenizer(WordLevel(vocabulary, unk_token="pad"))
words.pre_tokenizer = Whitespace()
torch.manual_seed(0)
shape = LlamaConfig(
    vocab_size=len(vocabulary),
    hidden_size=32,
    intermediate_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
)
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=words,
    pad_token="pad",
    eos_token="end",
    model_input_names=["input_ids", "attention_mask"],
)
settings = {
    "output_dir": "output",
    # The first step of a warm-up has a learning rate of zero, and Unsloth makes one the default.
    "max_steps": 2,
    "gradient_accumulation_steps": 1,
    "learning_rate": 0.01,
    "lr_scheduler_type": "constant",
    "warmup_steps": 0,
    "optim": "adamw_torch",
    "bf16": False,
    "fp16": False,
    "report_to": [],
    "save_strategy": "no",
    "disable_tqdm": True,
    "use_cpu": sys.argv[1] == "cpu",
}
# trl 0.9 moved its own settings into SFTConfig, and 0.12 renamed the tokenizer's argument.
if hasattr(trl, "SFTConfig"):
    arguments = {"args": trl.SFTConfig(dataset_text_field="text", packing=False, **settings)}
else:
    arguments = {"args": TrainingArguments(**settings), "dataset_text_field": "text"}
is_renamed = "processing_class" in inspect.signature(trl.SFTTrainer.__init__).parameters
arguments["processing_class" if is_renamed else "tokenizer"] = tokenizer
trainer = trl.SFTTrainer(
    model=LlamaForCausalLM(shape),
    train_dataset=Dataset.from_dict({"text": ["one two three"] * 2}),
    peft_config=LoraConfig(r=2, target_modules=["q_proj", "v_proj"]),
    **arguments,
)
loss = trainer.train().training_loss
# LoRA's B matrices start at zero, so any other value shows that the step reached the weights.
adapters = [value for name, value in trainer.model.named_parameters() if "lora_B" in name]
if not math.isfinite(loss) or not any(value.abs().sum().item() > 0 for value in adapters):
    raise RuntimeError(f"the step did not train the adapter (loss {loss})")
