"""An add-on that mends the garbled characters of text which was pasted from elsewhere."""

import ftfy


def prepare(text: str) -> str:
    """Returns the text to train on."""
    return str(ftfy.fix_text(text))
