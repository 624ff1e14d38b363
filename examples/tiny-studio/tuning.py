"""Fine-tunes a language model with LoRA. As a script, it checks that on a made-up model."""

import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peft
import studio_runtime
import torch
import transformers

FOLDER = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 20
_MOST_TOKENS = 128


def tune_on(text: str) -> Iterator[str]:
    """Trains on a text, saves the adapter, and yields a line of news after each step."""
    yield f"Loading {MODEL}..."
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = _with_lora(transformers.AutoModelForCausalLM.from_pretrained(MODEL).float())
    tokens = tokenizer(_prepared(text), return_tensors="pt").input_ids[:, :_MOST_TOKENS]
    if tokens.shape[1] < 2:
        yield "That text is too short to learn from."
        return
    for step, loss in enumerate(_train(model, tokens), 1):
        yield f"Step {step} of {STEPS}: the loss is {loss:.3f}."
    model.save_pretrained(FOLDER / "adapter")
    yield f"The adapter is saved in {FOLDER / 'adapter'}."


def _prepared(text: str) -> str:
    """Passes a text through each add-on that the installer has enabled."""
    for name in studio_runtime.addons:
        text = runpy.run_path(str(FOLDER / "extensions" / name / "addon.py"))["prepare"](text)
    return text


def _with_lora(model: Any) -> Any:
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"
    return peft.get_peft_model(model, lora).to(device)


def _train(model: Any, tokens: Any) -> Iterator[float]:
    tokens = tokens.to(model.device)
    optimizer = torch.optim.AdamW((p for p in model.parameters() if p.requires_grad), lr=1e-3)
    for _ in range(STEPS):
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


if __name__ == "__main__":
    torch.manual_seed(0)
    shape = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    sample = torch.tensor([list(_prepared("A studio that is proven to train.").encode())])
    first, *_, last = _train(_with_lora(transformers.LlamaForCausalLM(shape)), sample)
    if not last < first:
        raise SystemExit(f"The loss did not fall: it went from {first} to {last}.")
