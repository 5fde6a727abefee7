"""LaTeX mathematics as a small tree, from which MathML, Typst and Word equations are written."""

import re
from dataclasses import dataclass
from functools import lru_cache
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

from ..study.language.latex import ESCAPES, symbol

LINE_PIECE = 20  # characters, after which a line may break
_ESCAPED = "|".join(map(re.escape, ESCAPES.values()))
_UNESCAPED = {escaped: character for character, escaped in ESCAPES.items()}
_WORDS = re.compile(rf"\\(?:text|mathrm)\{{((?:{_ESCAPED}|[^{{}}\\])*)\}}")
# Where latex2mathml gives the wrong character or the wrong kind.
_CORRECTED = {"~": ("mo", "∼"), ":": ("mo", "∶"), "∞": ("mn", "∞"), "·": ("mo", "⋅"), "…": ("mn", "…")}


@dataclass(frozen=True)
class Formula:
    """`tag` is MathML's, or `cases`, or `mfenced` with its two brackets as `text`."""

    tag: str
    text: str = ""
    children: tuple["Formula", ...] = ()

    @property
    def letters(self) -> str:
        """Its characters in a row: enough to judge its width, or to head a CSV column."""
        return self.text + "".join(child.letters for child in self.children)


@lru_cache(4096)
def formula(latex: str) -> Formula:
    """Parse `latex`. Words are set aside meanwhile, so they may hold any character."""
    words: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        words.append(re.sub(_ESCAPED, lambda escaped: _UNESCAPED[escaped[0]], match[1]))
        return rf"\text{{{len(words) - 1}}}"

    return _tree(convert_to_element(_WORDS.sub(set_aside, latex))[0], words)


def letters(name: str) -> str:
    """Return a name as plain text that matches its mathematics: τ for `tau`."""
    return formula(symbol(name)).letters


def breakable(latex: str) -> list[Formula]:
    """Split a long formula, since neither browsers nor LibreOffice break a line inside one."""
    tree = formula(latex)
    pieces: list[list[Formula]] = [[]]
    for child in tree.children if tree.tag == "mrow" else [tree]:
        piece = pieces[-1]
        if sum(len(part.letters) for part in piece) > LINE_PIECE:
            if child in (Formula("mo", "+"), Formula("mo", "−")):
                pieces.append([Formula("mtext")])  # so that the sign keeps the spacing of a sum
            elif piece[-1] == Formula("mo", ",") or (child.tag == "mspace" and piece[-1].tag == "mtext"):
                pieces.append([])
        pieces[-1].append(child)
    return [Formula("mrow", "", tuple(piece)) for piece in pieces]


def _as_sign(before: Formula, tree: Formula) -> Formula:
    """Set a minus close to its operand if it has nothing to subtract from."""
    opens = before.tag == "mspace" or (before.tag == "mo" and before.text not in ")]")
    return Formula("mn", "−") if opens and tree == Formula("mo", "−") else tree


def _tree(element: Element, words: list[str]) -> Formula:
    """Convert a MathML element, putting back the `words` that were set aside."""
    tag = element.tag
    text = re.sub(r"&#x(\w+);", lambda code: chr(int(code[1], 16)), element.text or "")
    children = tuple(_tree(child, words) for child in element)
    children = tuple(map(_as_sign, (Formula("mspace"), *children), children))
    if tag == "mtext":
        return Formula(tag, words[int(text)])
    if element.get("mathvariant") == "bold":  # an indicator
        return Formula("mn", "𝟏")
    if tag == "mover":
        return Formula(tag, "\u0302" if children[1].text == "^" else "\u0304", children[:1])
    if tag == "mrow" and len(children) == 2 and children[1].tag == "mtable":
        return Formula("cases", "", children[1].children)
    if tag == "mrow" and children and element[0].get("fence"):
        return Formula("mfenced", children[0].text + children[-1].text, children[1:-1])
    if tag == "mrow" and len(children) == 1:
        return children[0]
    return Formula(*_CORRECTED.get(text, (tag, text)), children)
