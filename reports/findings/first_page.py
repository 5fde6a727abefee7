"""The findings in order, and the few sentences that the first page makes of them."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from ..document import Rich, Strong, spans
from ..trouble import TROUBLE
from ..view import View
from ..words import joined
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
    checks.preflight,
    checks.engines,
    checks.verification,
    precision.more_replicates,
]
# These yield something only if it needs attention.
_WARNINGS: list[Finding] = [
    checks.preflight,
    checks.engines,
    estimation.unreliable_means,
    decisions.ends_not_reached,
    propensity.changed_targets,
    reversals.reversals,
    precision.more_replicates,
]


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
    attention += estimation.in_brief(view)
    titles = dict.fromkeys(_title(item) for find in _WARNINGS for item in stated[find])
    if titles:
        attention.append(
            [Strong("Needs attention. "), f"See {joined(list(titles), 9)} in the findings that follow."]
        )
    comparisons = [*propensity.best_in_brief(view), *stated[trade_offs.trade_offs]]
    return [*attention, *comparisons][:MOST_HEADLINES] or [failures.tally(view)]


def _title(finding: Rich) -> str:
    """The bold words with which a finding opens, in quotation marks."""
    return f"“{next(span.text for span in spans(finding) if isinstance(span, Strong)).rstrip('. ')}”"
