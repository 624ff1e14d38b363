"""What the jobs of corpus.toml share. This runs in the venv under test, with any transformers."""

WORDS = ["pad", "end", "one", "two"]


def tiny_llama():
    """Returns a language model with random weights, small enough to train in an instant."""
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(WORDS), num_attention_heads=2, **shape))


def tiny_tokenizer():
    """Returns a tokenizer for that model."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token="pad"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="pad",
        eos_token="end",
        model_input_names=["input_ids", "attention_mask"],
    )
