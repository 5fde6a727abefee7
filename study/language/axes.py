"""The axes of a value, and how those of several values combine."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..errors import mistake, suggest
from ..habits import keyword_hint
from .expression import Call, text


@dataclass(frozen=True)
class ValueShape:
    """Whether a value varies by participant, and its length if it is a vector.

    A correlation that `is_structure`, such as `ar1(rho)`, has no elements that an expression could read.
    """

    rows: bool = False
    size: int | None = None
    is_structure: bool = False

    @property
    def elements(self) -> list[int | None]:
        """The position of each element of a vector; a single number has the one position None."""
        return [None] if self.size is None else list(range(self.size))

    def labels(self, name: str) -> list[str]:
        """Return the names of the value's elements: `p`, or `p[0]`, `p[1]` and so on."""
        return [name] if self.size is None else [f"{name}[{i}]" for i in range(self.size)]


def join(parts: Iterable[ValueShape], call: Call) -> ValueShape:
    """Return the axes of values that are combined element by element."""
    parts = list(parts)
    sizes = sorted({part.size for part in parts if part.size is not None})
    if len(sizes) > 1:
        raise mistake(f"`{text(call)}` joins vectors of lengths {sizes[0]} and {sizes[1]}", "make them agree")
    return ValueShape(any(part.rows for part in parts), sizes[0] if sizes else None)


def only_keywords(call: Call, allowed: list[str], also: Iterable[str] = ()) -> None:
    """Refuse a keyword that is not `allowed`. The names in `also` may be suggested in its place."""
    for key, _ in call.keywords:
        if key not in allowed:
            choices = [*allowed, *(name for name in also if name != key)]
            hint = suggest(key, choices) if choices else "give its arguments in order"
            hint = keyword_hint(key, choices) or hint
            raise mistake(f"`{call.function}` does not take `{key}=` here", hint)
