"""GPU architectures, such as sm_120 and gfx1151."""

import re


def normal_arch(text: str) -> str:
    """`SM86`, `8.6` and `gfx90a:xnack-` as the tables write them."""
    text = text.strip().lower().partition(":")[0]
    match = re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)[af]?", text)
    return f"sm_{match[1]}{match[2]}" if match else text
