"""Text as it can be printed, and the room that it takes."""

import re

from rich.cells import cell_len


def printable(text: str) -> str:
    """Replace the control characters that XML forbids."""
    return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def width_of(text: str) -> int:
    """Return the width of text in characters, of which a Chinese or Japanese one takes two."""
    return cell_len(text)
