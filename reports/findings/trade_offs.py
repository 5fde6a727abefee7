"""What each analysis gains and pays against the first, from their paired differences."""

from collections.abc import Iterator, Sequence

from ...results.contrasts import analysis_pairs
from ..document import Rich, Strong, only_if
from ..grouping import grouped
from ..numbers import plain, to_mcse, with_unit
from ..rows import ContrastRow, Row, stem
from ..view import View
from ..words import capital
from .noise import beyond_noise
from .phrases import lowest_and_highest
from .readings import reading

NEGLIGIBLE = 0.001  # an exact difference counts if it is this share of the larger figure, or more


def trade_offs(view: View) -> Iterator[Rich]:
    """Yield one sentence for each analysis after the first. Propensity candidates are ranked instead."""
    candidates = {check.analysis for check in view.tables.candidates}
    rows = [row for row in view.contrasts if row.scenario and row.analysis not in candidates]
    pairs = analysis_pairs(view.results) if rows else {}

    def subject_of(row: ContrastRow) -> str:
        return _subject(view, row, pairs[row.name].reference)

    rows = list(filter(subject_of, rows))
    for (analysis, first), compared in grouped(
        rows, lambda row: (row.analysis, pairs[row.name].reference)
    ).items():
        clear = [row for row in compared if _is_clear(view, row, len(rows))]
        by_subject = grouped(sorted(clear, key=_is_of_estimates), subject_of)
        clauses = [f"{subject} {_change(view, rows)}" for subject, rows in by_subject.items()]
        words = "; ".join(clauses) or "no difference exceeds Monte Carlo noise"
        yield [Strong(f"“{analysis}” against “{first}”. "), f"{capital(words)}."]


def _is_of_estimates(row: ContrastRow) -> bool:
    return row.measure == "mse"


def _subject(view: View, row: ContrastRow, reference: str) -> str:
    """Name what a difference is in, or return "" if the first page does not weigh it.

    It is in power, or in type I error, only if both analyses' rates are that. Their claims may differ.
    """
    if row.measure == "rate" and row.quantity in view.rules:
        rule = stem(row.quantity)
        is_decision = rule in view.decisions(row.analysis)
        is_only_decision = len(view.decisions(row.analysis)) <= 1
        name = reading(view, row)
        if name and name == reading(view, view.get((row.scenario, reference), row.quantity, "rate")):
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


def _change(view: View, rows: Sequence[ContrastRow]) -> str:
    """State the widest difference in one measure, or the widest each way if it has both signs."""
    lowest, highest = lowest_and_highest(rows)
    if lowest.best_known < 0 < highest.best_known:
        return f"is from {_size(view, lowest)} to {_size(view, highest)}"
    widest = lowest if lowest.best_known < 0 else highest
    has_others = len(view.scenarios) > 1 or widest.decoded.element is not None
    return f"is {only_if(has_others, 'up to ')}{_size(view, widest)}"


def _size(view: View, row: Row) -> str:
    """State a difference by its size and direction, as in "0.12 higher (MCSE 0.01)"."""
    size = plain(abs(row.exact), 2) if row.has_exact else to_mcse(abs(row.value), row.mcse)
    amount = with_unit(size, view.units(row.quantity)) if row.quantity == "duration" else size
    error = only_if(not row.has_exact, f" (MCSE {to_mcse(row.mcse, row.mcse)})")
    return f"{amount} {'higher' if row.best_known > 0 else 'lower'}{error}"
