"""What the first page says of fits that failed or did not converge."""

from collections.abc import Iterator
from textwrap import shorten

from ...results.problems import FitProblem
from ..document import Rich, Strong, only_if
from ..grouping import grouped
from ..numbers import count, percent
from ..printed import stated
from ..rows import FailureRow
from ..trouble import TROUBLE, Event
from ..view import View
from ..words import WEIGHTED_ENGINES, figure_name, prose
from .noise import FEWEST_TO_JUDGE, beyond_noise, clearest
from .phrases import see

LONGEST_REASON = 200  # characters
NOTABLE_SHIFT = 2  # MCSEs
_VERBS: dict[Event, str] = {
    "failed": "gave no estimate",
    "not_converged": "did not converge",
    "separated": "met separation in the propensity model",
}
_COMPARED = {
    "error_difference": "error in {}",
    "absolute_error_difference": "absolute error in {}",
    "truth_difference": "true value of {}",
    "difference": "mean of {}",
}


def failures(view: View) -> Iterator[Rich]:
    """Count the troubled fits, and say where they are, why, and what they could change."""
    if not any(view.failures.fits(key, *TROUBLE) for key in view.entries):
        yield [Strong("Failures. "), tally(view)]
        return
    sentences = [say(view) for say in (tally, _worst_case, _commonest_cause, _selection, _largest_shift)]
    yield [Strong("Failures. "), " ".join(filter(None, sentences)), see("failures")]


def tally(view: View) -> str:
    """Count the troubled fits of the whole run, in one sentence."""
    total = sum(view.scenarios[scenario].replicates for scenario, _ in view.entries)
    fits = {event: sum(view.failures.fits(key, event) for key in view.entries) for event in _VERBS}
    if not any(fits.values()):
        is_sampled = any(entry.engine in ("nuts", *WEIGHTED_ENGINES) for entry in view.entries.values())
        passed = only_if(is_sampled, ", and all passed the convergence checks")
        return f"None of the {count(total, 'fit')} failed{passed}."
    if fits["failed"] == total:
        return f"Every one of the {count(total, 'fit')} failed, so nothing can be said of the estimates."
    clauses = [f"{some:,} ({percent(some / total)}) {_VERBS[event]}" for event, some in fits.items() if some]
    return f"Of {count(total, 'fit')}, {' and '.join(clauses)}."


def compared(row: FailureRow) -> str:
    """Name what a row of the dependence check compares."""
    return _COMPARED[row.measure].format(row.quantity.removeprefix("data."))


def depends(view: View, row: FailureRow) -> bool:
    """Whether troubled fits differ from the others. The smaller group gives the degrees of freedom."""
    smaller_group = min(row.count, row.used - row.count)
    return beyond_noise(row, len(view.failures.dependence), smaller_group)


def _worst_case(view: View) -> str:
    """Say where the fewest fits converged, unless there is only one place or none converged anywhere."""
    converged = [view.get(key, "converged", "rate") for key in view.entries]
    if len(converged) == 1 or not any(row.value for row in converged):
        return ""
    troubled = [row for row in converged if view.failures.fits(row.key, *TROUBLE)]
    worst = min(troubled, key=lambda row: row.value)
    fits = view.failures.fits(worst.key, *TROUBLE)
    return f"The worst case is {fits:,} of {worst.attempted:,}{view.grid.place(*worst.key)}."


def _commonest_cause(view: View) -> str:
    """Name the commonest cause, with its detail if that is always the same."""
    by_cause = grouped(view.failures.causes, lambda row: row.quantity)
    cause = max(by_cause, key=lambda name: sum(row.count for row in by_cause[name]))
    problems = map(FitProblem.from_stored, view.results.convergence["reason"].dropna().unique())
    # A traceback may follow the first line.
    reasons = {str(problem).partition("\n")[0] for problem in problems if problem.cause == cause}
    if len(reasons) == 1:
        cause = shorten(reasons.pop(), LONGEST_REASON, placeholder="…")
    return f"The {only_if(len(by_cause) > 1, 'commonest ')}cause is “{prose(cause)}”."


def _selection(view: View) -> str:
    """Say whether the troubled fits are a selected set of trials."""
    related = [row for row in view.failures.dependence if depends(view, row)]
    if not related:
        return ""
    row = clearest(related)
    return (
        f"The fits with trouble differ from the others in the {compared(row)}{view.grid.place(*row.key)}, "
        "so leaving them out would change the question."
    )


def _largest_shift(view: View) -> str:
    """Give the figure that moves the most MCSEs when only converged fits count, if it moves notably."""
    shifts = []
    for row in view.biases_and_rates():
        converged = view.get(row.key, row.quantity, row.measure, "converged")
        if row.mcse > 0 and converged.used >= FEWEST_TO_JUDGE:
            shifts.append((abs(converged.value - row.value) / row.mcse, row, converged))
    notable = [shift for shift in shifts if shift[0] > NOTABLE_SHIFT]
    if not notable:
        return ""
    _, row, converged = max(notable, key=lambda shift: shift[0])
    return (
        f"Among converged fits alone, the {figure_name(view, row.quantity, row.measure)}"
        f"{view.grid.place(*row.key)} moves from {stated(row)} to {stated(converged, with_count=True)}."
    )
