"""What the first page says of the run's checks on itself: exact values, truths, limits and engines."""

import math
from collections.abc import Iterator

from ...results.records import PreflightCheck
from ...study.language.distributions import RANDOM
from ...study.language.expression import calls
from ..document import Rich, Strong, only_if
from ..numbers import count, plain, to_mcse
from ..rows import Row
from ..view import View
from ..words import figure_name, joined
from .phrases import see


def simulation_errors(view: View) -> Iterator[Rich]:
    """Warn that simulated figures disagree with their exact values."""
    if view.disagreements:
        yield [Strong("Simulation error. "), agreement(view), see("exact")]


def verification(view: View) -> Iterator[Rich]:
    """Say that simulated figures agree with their exact values."""
    if compared_with_exact(view) and not view.disagreements:
        yield [Strong("Verification. "), agreement(view), see("exact")]


def compared_with_exact(view: View) -> list[Row]:
    """Return the figures that are both simulated and exact.

    A truth, and the size of a trial that cannot stop early, are given and so prove nothing.
    """
    rows = (row for row in view.rows if view.schedules.size_varies or row.quantity != "sample_size")
    return [row for row in rows if row.has_exact and math.isfinite(row.value) and row.measure != "truth"]


def agreement(view: View) -> str:
    """Compare simulated with exact values in one sentence, which is empty if there are none."""
    rows, wrong = compared_with_exact(view), view.disagreements
    if not rows:
        return ""
    if wrong:
        first = wrong[0]
        return (
            f"{len(wrong):,} of the {count(len(rows), 'figure')} with an exact value differ from it by more "
            "than chance allows, among them the "
            f"{figure_name(view, first.quantity, first.measure)}{view.grid.place(*first.key)}. This points "
            "to an error, and these results should not be relied on."
        )
    every = f"all {len(rows):,} comparisons" if len(rows) > 1 else "the one comparison"
    return f"The simulation agrees with the exact value, to within chance, in {every}."


def truths_in_doubt(view: View) -> Iterator[Rich]:
    """Give the widest gap between a stated truth and its definition."""
    for widest, others in _widest_gap(view, "definition"):
        gap = _gap(widest, view.grid.place(widest.scenario, widest.analysis))
        words = f"By its definition, the value {gap} {others}One of the two is wrong."
        yield [Strong("Truth in doubt. "), words, see("preflight")]


def large_sample_limits(view: View) -> Iterator[Rich]:
    """Give the widest gap between a truth and its estimate in one very large trial."""
    for widest, others in _widest_gap(view, "limit"):
        gap = _gap(widest, _place_of_limit(view, widest))
        words = f"In one very large trial the estimate {gap} {others}{_meaning_of_limit(view)}"
        yield [Strong("Large-sample limit. "), words, see("preflight")]


def biased_in_the_limit(view: View) -> list[str]:
    """Return the analyses whose estimate misses the truth in one very large trial."""
    named = {check.analysis for check in _failed(view, "limit")}
    return [analysis for analysis in view.analyses if analysis in named]


def _failed(view: View, kind: str) -> list[PreflightCheck]:
    checks = [check for check in view.tables.preflight if check.check == kind]
    return [check for check in checks if check.verdict in ("differs", "reversed")]


def _widest_gap(view: View, kind: str) -> Iterator[tuple[PreflightCheck, str]]:
    """Yield the worst check of one kind if any failed, with a sentence that counts them if several did."""
    if failed := _failed(view, kind):
        others = only_if(len(failed) > 1, f"That is the widest of {len(failed):,} such gaps. ")
        yield max(failed, key=lambda check: abs(check.value - check.truth)), others


def _gap(check: PreflightCheck, where: str) -> str:
    value = to_mcse(check.value, check.error)
    if check.error > 0:
        value += f" (SE {to_mcse(check.error, check.error)})"
    return f"of {check.quantity} is {value}{where}, against a truth of {plain(check.truth)}."


def _place_of_limit(view: View, check: PreflightCheck) -> str:
    """Say where a large-sample limit was taken, leaving out the scenario's own n."""
    if view.grid.named:
        return view.grid.place(check.scenario, check.analysis)
    setting = view.grid.setting(check.scenario, [name for name in view.grid.varying if name != "n"])
    return view.grid.under(check.analysis) + only_if(setting, f" at {setting}")


def _meaning_of_limit(view: View) -> str:
    """Interpret a gap. More participants do not average out what a trial draws once, such as site effects."""
    drawn = [f"“{name}”" for name, node in view.study.parameters.items() if calls(node, *RANDOM, "prior")]
    if drawn:
        return f"That trial has a single draw of {joined(drawn)}, so the gap may be chance and not a bias."
    return "A larger trial would not remove this bias."


def engines(view: View) -> Iterator[Rich]:
    """Say where a fast engine disagreed with NUTS, and whether its results were kept."""
    refused = {(audit.scenario, audit.analysis) for audit in view.tables.audits if not audit.agrees}
    if refused:
        kept = [key for key, entry in view.entries.items() if key in refused and entry.engine != "nuts"]
        words = f"The fast engine disagreed with NUTS in {count(len(refused), 'case')}"
        words += f", and its results stand in {len(kept):,}." if kept else ", where NUTS was used instead."
        yield [Strong("Engine. "), words, see("audits")]
