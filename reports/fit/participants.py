"""Who was analysed, and what was known of them."""

import re
from collections.abc import Iterator

from ...results.quantities import Quantity
from ...study.language.latex import condition
from ..document import Block, Math, Paragraph, Rich, known, table, whole
from ..sections.cohort import reading
from ..words import capital, diagnostic
from .view import FitView, side_by_side

_COUNTS = ("trimmed", "unmatched", "without_outcome", "n_treated", "n_control")
_OF_AN_OUTCOME = r"(?P<column>.+) (?P<state>known|lost|pending|events|censored|at risk)"


def participants(view: FitView) -> Iterator[Block]:
    """Say how the file was read, and count those whom each analysis used."""
    yield from reading(view.study)
    for analysis in view.analyses:
        candidate, weighting = view.candidates.get(analysis), view.study.weighting
        rows = (candidate.rows or weighting.rows) if candidate and weighting else view.spec(analysis).rows
        if rows:
            yield Paragraph([f"“{analysis}” analyses those for whom ", Math(condition(rows)), "."])

    words = {"rows_analysed": "Analysed", "rows_excluded": "Not analysed"}
    for analysis in view.analyses:
        for label in view.quantities(analysis, "value"):
            name = Quantity.from_stored(label).name
            if match := re.fullmatch(_OF_AN_OUTCOME, label):
                words[label] = f"{match['column']}: {match['state']}"
            elif analysis in view.candidates and name in (*_COUNTS, "target_kept"):
                words[label] = capital(diagnostic(label))

    def cell(analysis: str, label: str) -> Rich:
        if not view.has(analysis, label):
            return ""
        return (known if label == "target_kept" else whole)(view.get(analysis, label))

    note = ""
    if view.record.cutoff:
        note = (
            "A pending value is not yet due, and a lost one is due but blank. Those at risk are still "
            "followed."
        )
    if any(spec.trim or spec.match or spec.censoring for spec in view.candidates.values()):
        note = "The treated and the controls are those who remain after any trimming and matching."
    records = side_by_side("Participants", words, view.analyses, cell)
    yield from table("participants", f"What became of the {view.record.rows:,} participants.", records, note)
