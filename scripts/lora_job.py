"""A user's first job, for the benchmark and the tests: LoRA steps on a tiny model, offline."""

import tempfile

import torch
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

SENTENCES = ["red fish swim fast", "blue fish swim slow"]
WORDS = ["pad", "end", *sorted(set(" ".join(SENTENCES).split()))]

splitter = Tokenizer(models.WordLevel({word: WORDS.index(word) for word in WORDS}, "pad"))
splitter.pre_tokenizer = pre_tokenizers.Whitespace()
torch.manual_seed(1)
sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
model = AutoModelForCausalLM.from_config(
    LlamaConfig(vocab_size=len(WORDS), num_attention_heads=4, **sizes)
)
with tempfile.TemporaryDirectory() as output:
    settings = SFTConfig(
        output,
        max_steps=6,
        learning_rate=0.02,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        bf16=False,
        disable_tqdm=True,
        use_cpu=not torch.cuda.is_available(),
    )
    trainer = SFTTrainer(
        model,
        settings,
        train_dataset=Dataset.from_dict({"text": SENTENCES * 4}),
        processing_class=PreTrainedTokenizerFast(
            tokenizer_object=splitter, pad_token="pad", eos_token="end"
        ),
        peft_config=LoraConfig(r=4, target_modules="all-linear"),
    )
    trainer.train()
first, *_, last = (row["loss"] for row in trainer.state.log_history if "loss" in row)
if not last < first:
    raise SystemExit(f"the loss did not fall: {first} to {last}")
print(f"trained on {trainer.model.device}: loss {first:.3f} to {last:.3f}")
