"""The names of stored quantities: one encoder, and one decoder."""

import re
from typing import NamedTuple

_STORED = re.compile(r"(?P<name>[^\[@]*)(?:\[(?P<inside>.*)\])?(?:@(?P<suffix>[^\]@]+))?", re.DOTALL)
_OF_A_TERM = ("smd", "ks", "variance_ratio", "mean_treated", "mean_control", "sd", "coefficient")


class Quantity(NamedTuple):
    """A quantity such as `p[0]`, `success@32` or `smd[x1:x2]@a2`.

    It may be an `element` of a vector or belong to a `term` of a formula, and be about one `look` or one
    `treatment`.
    """

    name: str
    element: int | None = None
    term: str | None = None
    look: int | None = None
    treatment: str | None = None

    def __str__(self) -> str:
        inside = self.term if self.element is None else self.element
        suffix = self.treatment if self.look is None else self.look
        return (
            self.name + ("" if inside is None else f"[{inside}]") + ("" if suffix is None else f"@{suffix}")
        )

    @classmethod
    def from_stored(cls, label: str) -> "Quantity":
        """Decode the name of a column of the rows, or the `quantity` of a table. This is the inverse of
        `str`.
        """
        parts = _STORED.fullmatch(label)
        if parts is None:
            return cls(label)
        name, inside, suffix = parts.groups()
        quantity = cls(name)
        if inside is not None:
            is_element = inside.isdecimal() and name not in _OF_A_TERM
            quantity = (
                quantity._replace(element=int(inside)) if is_element else quantity._replace(term=inside)
            )
        if suffix is not None:
            is_look = suffix.isdecimal()
            quantity = quantity._replace(look=int(suffix)) if is_look else quantity._replace(treatment=suffix)
        return quantity
