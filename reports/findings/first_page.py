"""The findings in order, and the few sentences that the first page makes of them."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from ..document import Rich, Strong
from ..trouble import TROUBLE
from ..view import View
from ..words import joined, quoted
from . import checks, decisions, estimation, failures, precision, propensity, reversals, trade_offs

type Finding = Callable[[View], Iterator[Rich]]  # it yields its bullets, if it has any

MOST_HEADLINES = 5
FINDINGS: list[Finding] = [
    propensity.propensity,
    propensity.changed_targets,
    checks.simulation_errors,
    estimation.bias,
    estimation.contrasts,
    estimation.unreliable_means,
    estimation.coverage,
    decisions.rates,
    decisions.size_and_duration,
    decisions.ends_not_reached,
    trade_offs.trade_offs,
    failures.failures,
    reversals.reversals,
    checks.truths_in_doubt,
    checks.large_sample_limits,
    checks.engines,
    checks.verification,
    precision.more_replicates,
]
# These yield something only if it needs attention, and each has the words that the first page gives it.
_WARNINGS: dict[Finding, str] = {
    checks.truths_in_doubt: "a stated truth differs from its definition",
    checks.large_sample_limits: "an estimate{under} misses the truth even in a very large trial",
    checks.engines: "a fast engine disagreed with NUTS",
    estimation.unreliable_means: "a heavy tail makes some means unreliable",
    decisions.ends_not_reached: "some trials never reach their planned end",
    propensity.changed_targets: "part of the target population is left out{under}",
    reversals.reversals: "a figure changes direction across the scenarios",
    precision.more_replicates: "some figures need more replicates",
}
# For the warnings that are about some analyses and not others, these say which.
_CONCERNED: dict[Finding, Callable[[View], Iterable[str]]] = {
    checks.large_sample_limits: checks.biased_in_the_limit,
    propensity.changed_targets: propensity.narrowed_targets,
}


@lru_cache(maxsize=1)  # the first page and the full list share one
def all_findings(view: View) -> dict[Finding, list[Rich]]:
    return {find: list(find(view)) for find in FINDINGS}


def headlines(view: View) -> list[Rich]:
    """Return at most five sentences: what needs attention, and then how the analyses compare."""
    stated = all_findings(view)
    attention: list[Rich] = []
    if view.disagreements:
        words = "Simulated figures differ from their exact values, so these results should not be relied on."
        attention.append([Strong("Simulation error. "), words])
    if any(view.failures.fits(key, *TROUBLE) for key in view.entries):
        attention.append([Strong("Failures. "), failures.tally(view)])
    attention += decisions.errors_beyond_the_requirements(view)
    attention += estimation.in_brief(view)
    warnings = [words.format(under=_under(view, find)) for find, words in _WARNINGS.items() if stated[find]]
    if warnings:
        attention.append(
            [Strong("Needs attention. "), f"The findings show that {joined(warnings, len(warnings))}."]
        )
    comparisons = [*propensity.best_in_brief(view), *propensity.cohort(view), *stated[trade_offs.trade_offs]]
    return [*attention, *comparisons][:MOST_HEADLINES] or [failures.tally(view)]


def _under(view: View, warning: Finding) -> str:
    """Name the analyses that a warning is about, if the study has others to tell them from."""
    if warning in _CONCERNED and len(view.analyses) > 1:
        return f" under {quoted(_CONCERNED[warning](view))}"
    return ""
