"""Turns values into the words that people read, and people's words into values."""


def human_size(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def is_true(text: str) -> bool:
    return text.strip().lower() in ("1", "true", "yes", "on")
