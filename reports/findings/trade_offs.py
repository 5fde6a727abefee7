"""What each analysis gains and pays against the first, from their paired differences."""

from collections.abc import Iterator, Sequence

from ...results.contrasts import analysis_pairs
from ..document import Rich, Strong, only_if
from ..grouping import grouped
from ..numbers import plain, to_mcse
from ..rows import ContrastRow, stem
from ..view import View
from ..words import joined
from .noise import beyond_noise
from .readings import POWER, TYPE_I_ERROR, reading

BETTER, WORSE, DIFFERENT = "is better by", "is worse by", "differs by"
NEGLIGIBLE = 0.001  # an exact difference counts if it is this share of the larger figure, or more


def trade_offs(view: View) -> Iterator[Rich]:
    """Yield one sentence for each analysis after the first. Propensity candidates are ranked instead."""
    candidates = {check.analysis for check in view.tables.candidates}
    rows = [
        row
        for row in view.contrasts
        if row.scenario and row.analysis not in candidates and _subject(view, row)
    ]
    pairs = analysis_pairs(view.results) if rows else {}
    for (analysis, first), compared in grouped(
        rows, lambda row: (row.analysis, pairs[row.name].reference)
    ).items():
        clear = [row for row in compared if _is_clear(view, row, len(rows))]
        by_effect = grouped(clear, lambda row: _effect(view, row))
        clauses = [
            f"{verb} {joined(list(_widest(view, by_effect[verb])))}"
            for verb in (BETTER, WORSE, DIFFERENT)
            if verb in by_effect
        ]
        words = "; it ".join(clauses) or "shows no difference beyond Monte Carlo noise"
        yield [Strong(f"Against “{first}”, “{analysis}” "), f"{words}."]


def _subject(view: View, row: ContrastRow) -> str:
    """Name what a difference is in, or return "" if the first page does not weigh it."""
    if row.measure == "rate" and row.quantity in view.rules:
        rule = stem(row.quantity)
        is_decision = rule in view.decisions(row.analysis)
        is_only_decision = len(view.decisions(row.analysis)) <= 1
        name = reading(view, row)
        if name:
            return name + only_if(not is_only_decision, f" of “{rule}”")
        return only_if(is_decision, f"the rate of “{rule}”")
    if row.measure == "mean" and row.quantity in view.trial_measures:
        return f"mean {row.quantity.replace('_', ' ')}"
    if row.measure == "mse" and row.quantity in view.estimands and not row.is_unreliable:
        name = view.estimand_of(row.quantity)
        return "MSE" + only_if(len(set(map(view.estimand_of, view.estimands))) > 1, f" of {name}")
    return ""


def _is_clear(view: View, row: ContrastRow, examined: int) -> bool:
    if row.has_exact:
        figure = abs(view.get(row.key, row.quantity, row.measure).best_known)
        return abs(row.exact) > NEGLIGIBLE * max(figure, abs(row.exact)) and not row.exact_is_rounding
    return row.used > 1 and beyond_noise(row, examined)


def _effect(view: View, row: ContrastRow) -> str:
    """More power is better. More of any other measure is worse, unless it is a rate with no reading."""
    name = reading(view, row) if row.measure == "rate" else None
    if name not in (None, POWER, TYPE_I_ERROR):
        return DIFFERENT
    return BETTER if (row.best_known > 0) == (name == POWER) else WORSE


def _widest(view: View, rows: Sequence[ContrastRow]) -> Iterator[str]:
    """State the widest difference in each measure."""
    for subject, differences in grouped(rows, lambda row: _subject(view, row)).items():
        row = max(differences, key=lambda row: abs(row.best_known))
        size = f"{to_mcse(abs(row.value), row.mcse)} (MCSE {to_mcse(row.mcse, row.mcse)})"
        if row.has_exact:
            size = plain(abs(row.exact), 2)
        has_others = len(view.scenarios) > 1 or row.decoded.element is not None
        yield f"{only_if(has_others, 'up to ')}{size} in {subject}"
