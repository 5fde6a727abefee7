"""Whether a figure is shown to meet a requirement, and how many replicates would settle it if not."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from calibrant.diagnostics.cells import Cell, Key
from calibrant.diagnostics.manifest import ScenarioEntry
from calibrant.diagnostics.montecarlo import ROUNDING, Figure, multiplier
from calibrant.diagnostics.rows import stem
from calibrant.diagnostics.tables import Row
from calibrant.study.analysis import TAKEN
from calibrant.study.errors import Problem, suggest
from calibrant.study.expression import names
from calibrant.study.schema import Requirement, Study
from calibrant.study.summaries import Values, per_scenario
from calibrant.study.weighting import FLAGGED, UNFLAGGED

ABSENT = "this analysis has no such figure in this scenario; add `analysis:` or `where:` to leave it out"


class Verdict(NamedTuple):
    verdict: Literal["holds", "fails", "inconclusive"]
    replicates_needed: float = math.nan  # in all, if the figure stays where it is
    note: str = ""


def judge(
    figure: Figure,
    at_least: float | None = None,
    at_most: float | None = None,
    exact: float = math.nan,
    attempted: int | None = None,
) -> Verdict:
    """It holds if its exact value, or else its whole interval with unknowns against it, meets the limits."""
    floor = -math.inf if at_least is None else at_least - ROUNDING * abs(at_least)
    ceiling = math.inf if at_most is None else at_most + ROUNDING * abs(at_most)
    if exact < floor - ROUNDING or exact > ceiling + ROUNDING:
        return Verdict("fails")
    if figure.note:
        return Verdict("inconclusive", note=figure.note)
    if not math.isnan(exact):
        return Verdict("holds")
    if math.isnan(figure.low) or math.isnan(figure.high):
        return Verdict("inconclusive", note="too few replicates gave a value")
    down, up = figure.extremes or (figure, figure)
    low, high = min(figure.low, down.low), max(figure.high, up.high)
    if high < floor or low > ceiling:
        return Verdict("fails")
    unknown = f"{figure.unknown:,} of the replicates gave no value"
    if figure.unknown and not figure.extremes:
        hint = "to judge the converged fits alone, add `subset: converged`"
        return Verdict("inconclusive", note=f"{unknown}, and this measure has no worst case; {hint}")
    note = f"{unknown}, and count against it" if figure.unknown else ""
    if floor <= low and high <= ceiling:
        return Verdict("holds", note=note)
    if up.value < floor or down.value > ceiling:  # more replicates would show that it fails
        growth = _growth(up, floor) if up.value < floor else _growth(down, ceiling)
    elif floor <= down.value and up.value <= ceiling:
        growth = max(_growth(down, floor), _growth(up, ceiling))
    else:
        return Verdict("inconclusive", note=f"{unknown}, and the verdict turns on them")
    if not math.isfinite(growth):
        return Verdict(
            "inconclusive", note="more replicates are unlikely to settle it: it is too near the limit"
        )
    attempted = attempted or figure.used + figure.unknown
    return Verdict("inconclusive", max(math.ceil(attempted * growth), attempted + 1), note)


def _growth(figure: Figure, limit: float) -> float:
    """By what factor the replicates must grow for the interval to clear `limit`."""
    if math.isinf(limit):
        return 0.0
    z = multiplier(math.inf)
    gap = (figure.value - limit) ** 2 - (z * figure.truth_shift) ** 2
    if not gap > (2 * ROUNDING * limit) ** 2:
        return math.inf
    if figure.binomial:  # Wilson's interval ends where the limit's own standard error says
        binomial = figure.value * (1 - figure.value) / figure.used
        dependence = figure.used / (figure.freedom + 1)
        if binomial:
            dependence = (figure.mcse**2 - figure.truth_shift**2) / binomial
        return dependence * z**2 * limit * (1 - limit) / gap / figure.used
    reach = (figure.high if limit > figure.value else figure.low) - figure.value
    if math.isinf(reach):  # a quantile with too few replicates beyond it; the outermost measures need 72
        return max(72 / figure.used, 2.0)
    return (reach**2 - (z * figure.truth_shift) ** 2) / gap


def verdicts(
    study: Study, scenario: ScenarioEntry, cell: Cell, keys: Mapping[Key, Key], notes: Mapping[str, str]
) -> Iterator[Row]:
    """The rows of requirements.csv for one cell. Requirements are numbered from 1."""
    analysis = cell.entry.analysis
    estimands = [name for name, quantity in cell.quantities.items() if quantity.kind == "estimand"]
    for number, each in enumerate(study.require, 1):
        key = Key(each.quantity, each.measure, each.subset)
        if each.analysis not in (None, analysis) or not applies(each, scenario.values):
            continue
        place = (number, scenario.label, analysis, *key, each.at_least, each.at_most)
        if key in keys:
            figure, exact = cell.figure(key, extremes=True), cell.exact.get(key, math.nan)
            verdict = judge(figure, each.at_least, each.at_most, exact, cell.count)
            verdict = verdict._replace(note="; ".join(filter(None, (verdict.note, notes.get(key.quantity)))))
            yield (*place, *figure[:4], exact, figure.used, cell.count, *verdict)
        elif binds(study, each, analysis, estimands):
            yield (*place, *Figure()[:4], math.nan, 0, cell.count, *Verdict("inconclusive", note=ABSENT))


def binds(study: Study, requirement: Requirement, analysis: str, estimands: Iterable[str]) -> bool:
    """Whether an analysis, which estimates these, has to meet a requirement."""
    if requirement.analysis is not None:
        return requirement.analysis == analysis
    if analysis in study.analyses and is_about_weights(study, requirement):
        return False
    quantity = stem(requirement.quantity)
    return quantity not in study.estimands or quantity in map(stem, estimands)


def is_about_weights(study: Study, requirement: Requirement) -> bool:
    """Whether it is on a propensity diagnostic or flag, or on a rule or subset that reads one."""
    if not study.weighting:
        return False
    reports = {*study.weighting.flags, *study.weighting.diagnostics}
    for name, node in (*study.decisions.items(), *study.subsets.items()):
        reports |= {name} if names(node) & reports else set()
    general = {*TAKEN, *study.estimands, *study.decisions} - {"separated"}
    general = general.union(*(x.rules for x in study.looks), *(x.decisions for x in study.analyses.values()))
    return (
        stem(requirement.quantity) not in general - reports
        or requirement.measure == "population"
        or requirement.subset in reports
        or requirement.subset.startswith((FLAGGED, UNFLAGGED))
    )


def unmatched(position: int, requirement: Requirement, shown: Iterable[tuple[str, Key]]) -> Problem:
    """Why a requirement matches no figure, given each analysis and figure that the run has."""
    choices = [(analysis, *key) for analysis, key in shown]
    title = f"the requirement on `{requirement.quantity}` `{requirement.measure}` matches no row"
    for index, field in enumerate(("analysis", "quantity", "measure", "subset")):
        if (wanted := getattr(requirement, field)) is None:
            continue
        known = dict.fromkeys(each[index] for each in choices)
        if wanted not in known:
            cause = f"{title}: there is no {field} `{wanted}` for it"
            return Problem(cause, suggest(wanted, known), ("require", position, field))
        choices = [each for each in choices if each[index] == wanted]
    return Problem(title, "check `where:` against the scenarios that have this figure", ("require", position))


def applies(requirement: Requirement, values: Values) -> bool:
    """Whether a requirement covers the scenario with these values."""
    return requirement.where is None or bool(per_scenario(requirement.where, values))
