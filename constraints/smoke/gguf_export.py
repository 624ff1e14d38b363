"""A tiny random llama is converted to GGUF with the venv's own packages, quantised and run."""

import io
import json
import os
import random
import runpy
import shutil
import subprocess
import sys

import sentencepiece
from transformers import LlamaConfig, LlamaForCausalLM

# The converter refuses a BPE tokenizer that it does not know, but takes any SentencePiece model.
generator = random.Random(0)
words = ["".join(generator.choices("abcdefghijklmnop", k=5)) for _ in range(400)]
tokenizer = io.BytesIO()
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(words),
    model_writer=tokenizer,
    vocab_size=300,
    byte_fallback=True,
    model_type="bpe",
    minloglevel=2,
)
config = LlamaConfig(
    vocab_size=300,
    hidden_size=256,
    intermediate_size=256,
    num_hidden_layers=1,
    num_attention_heads=4,
)
LlamaForCausalLM(config).save_pretrained("gguf-model")
with open("gguf-model/tokenizer.model", "wb") as file:
    file.write(tokenizer.getvalue())

# The converter runs in this process, which has imported torch already.
converter = shutil.which(
    "convert_hf_to_gguf.py.exe" if os.name == "nt" else "convert_hf_to_gguf.py"
)
sys.argv = [converter, "gguf-model", "--outfile", "whole.gguf", "--outtype", "f16"]
runpy.run_path(converter, run_name="__main__")

subprocess.run(["llama-quantize", "whole.gguf", "quantised.gguf", "Q4_K_M"], check=True)
brief = ["-p", "8", "-n", "4", "-r", "1", "-t", "1", "-ngl", "0", "-o", "json"]
results = json.loads(subprocess.check_output(["llama-bench", "-m", "quantised.gguf", *brief]))
assert results and all(result["avg_ts"] > 0 for result in results), "llama.cpp computes no token"
