"""The names of stored quantities: one encoder, and one decoder."""

import re
from typing import NamedTuple

_STORED = re.compile(r"(?P<name>[^\[@]*)(?:\[(?P<inside>.*)\])?(?:@(?P<suffix>[^\]@]+))?", re.DOTALL)
_DATE = re.compile(r"\d+(\.\d+)?(e[+-]\d+)?")  # as `repr` writes a positive float
_OF_A_TERM = ("smd", "ks", "variance_ratio", "mean_treated", "mean_control", "sd", "coefficient")


class Quantity(NamedTuple):
    """A quantity such as `p[0]`, `success@32` or `smd[x1:x2]@a2`.

    It may be an `element` of a vector or belong to a `term` of a formula, and be about one `look` or one
    `treatment`. A look is labelled by a count or by a date, as in `success@12.5`.
    """

    name: str
    element: int | None = None
    term: str | None = None
    look: int | float | None = None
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
            if suffix.isdecimal():
                quantity = quantity._replace(look=int(suffix))
            elif _DATE.fullmatch(suffix):
                quantity = quantity._replace(look=float(suffix))
            else:
                quantity = quantity._replace(treatment=suffix)
        return quantity
