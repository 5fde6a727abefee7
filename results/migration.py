"""Manifests of earlier formats, brought to the current one as they are read. No file is rewritten."""

import math
import re
from typing import Any

from .boundaries import ANY_TOTAL, BoundaryRow, Span, TwoGroups

type Json = dict[str, Any]

# What each `kind` of analysis in format 1 says of its method. Format 1 has no other kinds.
_METHODS: dict[str, Json] = {
    "model": {"has_posterior": True},
    "pymc": {"has_posterior": True, "runs_user_code": True},
    "python": {"runs_user_code": True},
    "imported": {"imported": True},
    **{kind: {"weighted": True, "scores": kind} for kind in ("oracle", "fitted", "limit", "stated")},
}
_MAY_BE_NULL = {("truths", "value"), ("candidates", "correct")}  # any other null stood for NaN

_EXAMINED = re.compile(r"(?P<words>.+) \(totals up to (?P<most>[\d,]+) were examined\)")
_ONE_GROUP = re.compile(r"sum\((?P<outcome>\w+)\) is (?P<totals>.+)")
_TWO_GROUPS = re.compile(
    r"for each sum\((?P<outcome>\w+)\) where (?P<column>\w+) = (?P<first>.+?), "
    r"the one where (?P=column) = (?P<second>.+) is as follows\. (?P<rows>.+)"
)
_SPAN = re.compile(r"(?P<total>\d+)(?: to (?P<high>\d+)| or (?P<side>more|fewer))?")


def from_format_1(manifest: Json) -> Json:
    """Describe each analysis's method from its kind, and turn each boundary's sentence into numbers."""
    cells = [cell | {"method": _METHODS[cell["kind"]]} for cell in manifest["cells"]]
    tables = {name: _table(name, records) for name, records in manifest.get("tables", {}).items()}
    return manifest | {"cells": cells, "tables": tables}


def _table(name: str, records: list[Json]) -> list[Json]:
    migrated = []
    for record in records:
        blanks = [field for field, value in record.items() if value is None]
        fields = record | {field: math.nan for field in blanks if (name, field) not in _MAY_BE_NULL}
        if name == "boundaries":
            del fields["boundary"]
            fields |= _boundary(record["boundary"])
        migrated.append(fields)
    return migrated


def _boundary(sentence: str) -> Json:
    """Return the fields of the `Boundary` that has this sentence."""
    examined = _EXAMINED.fullmatch(sentence)
    if examined:
        return _boundary(examined["words"]) | {"examined_up_to": int(examined["most"].replace(",", ""))}
    if sentence in ("always", "never"):
        return {"outcome": None, "totals": ANY_TOTAL if sentence == "always" else ()}
    one_group = _ONE_GROUP.fullmatch(sentence)
    if one_group:
        return {"outcome": one_group["outcome"], "totals": _spans(one_group["totals"])}
    parts = _TWO_GROUPS.fullmatch(sentence)
    if parts is None:
        raise ValueError(f"`{sentence}` is not a boundary")
    pairs = [row.split(": ") for row in parts["rows"].split("; ")]
    return {
        "outcome": parts["outcome"],
        "groups": TwoGroups(column=parts["column"], first=parts["first"], second=parts["second"]),
        "rows": [BoundaryRow(first=_span(first), second=_spans(second)) for first, second in pairs],
    }


def _spans(words: str) -> tuple[Span, ...]:
    if words in ("any", "none"):
        return ANY_TOTAL if words == "any" else ()
    return tuple(_span(span) for span in words.split(", or "))


def _span(words: str) -> Span:
    parts = _SPAN.fullmatch(words)
    if parts is None:
        raise ValueError(f"`{words}` is not a span of totals")
    total = int(parts["total"])
    if parts["side"] == "more":
        return Span(low=total, high=None)
    if parts["side"] == "fewer":
        return Span(low=0, high=total)
    return Span(low=total, high=int(parts["high"] or total))
