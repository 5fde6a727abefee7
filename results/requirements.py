"""Whether a figure is shown to meet a requirement, and how many replicates would settle it if not.

A verdict is a pair of one-sided tests at 2.5%, made by comparing the figure's 95% Monte Carlo interval with
the limits. Replicates with no trustworthy value are bounded, not imputed: they count against the requirement
when asking whether it holds, and in its favour when asking whether it fails. An exact value needs no test.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from ..diagnostics.montecarlo import MonteCarloEstimate, multiplier
from ..study.design import TAKEN
from ..study.errors import Problem, suggest
from ..study.language.expression import names
from ..study.language.rounding import POSTERIOR_TOLERANCE, TOLERANCE
from ..study.requirements import Values, per_scenario
from ..study.schema import Requirement, Study
from ..study.weighting import FLAGGED, UNFLAGGED
from .manifest import ScenarioEntry
from .notes import joined
from .quantities import Quantity
from .stored_analysis import Key, StoredAnalysis
from .tables import RequirementRow, figure_columns
from .trust import figure_to_judge

ABSENT = "this analysis has no such figure in this scenario; add `analysis:` or `where:` to leave it out"
CONVERGED_ALONE = "to judge the converged fits alone, add `subset: converged`"
# A rule takes a posterior probability within POSTERIOR_TOLERANCE of its threshold as tied with it, which
# moves an exact rate by about the same share. Twice that leaves room for the error of integration.
EXACT_TOLERANCE = 2 * POSTERIOR_TOLERANCE
# An exact value that should be 0, such as a bias under symmetry, is a sum of terms that cancel to this.
NOUGHT = 1e-12
# The interval of a 5th or 95th percentile has an outer end once 0.95^R is under 0.025.
FEWEST_FOR_A_PERCENTILE = 72


class Verdict(NamedTuple):
    verdict: Literal["holds", "fails", "inconclusive"]
    replicates_needed: float = math.nan  # in all, if the figure stays where it is
    note: str = ""


class Limits(NamedTuple):
    """The range that a requirement allows. An end that it does not state is infinite."""

    floor: float
    ceiling: float

    @classmethod
    def of(cls, at_least: float | None, at_most: float | None, tolerance: float = TOLERANCE) -> "Limits":
        """The stated limits, each widened by `tolerance` times its size, so that a tie meets it."""
        floor = -math.inf if at_least is None else at_least - tolerance * abs(at_least)
        ceiling = math.inf if at_most is None else at_most + tolerance * abs(at_most)
        return cls(floor, ceiling)

    def contain(self, low: float, high: float) -> bool:
        return self.floor <= low and high <= self.ceiling

    def exclude(self, low: float, high: float) -> bool:
        return high < self.floor or low > self.ceiling


def judge(
    figure: MonteCarloEstimate,
    at_least: float | None = None,
    at_most: float | None = None,
    exact: float = math.nan,
    attempted: int | None = None,
) -> Verdict:
    """The verdict on a figure: from its exact value if it has one, and otherwise from its interval."""
    figure = figure.trusted or figure
    is_exact = not math.isnan(exact)
    if is_exact and Limits.of(at_least, at_most, EXACT_TOLERANCE).exclude(exact - NOUGHT, exact + NOUGHT):
        return Verdict("fails")
    if figure.note:
        return Verdict("inconclusive", note=figure.note)
    if is_exact:
        return Verdict("holds")
    limits, attempted = Limits.of(at_least, at_most), attempted or figure.used + figure.unknown
    if math.isnan(figure.low) or math.isnan(figure.high):
        cause = f": {unknowns(figure)}" if figure.unknown else ""
        return Verdict("inconclusive", note=f"too few replicates gave a value{cause}")
    if figure.unknown and not figure.extremes:
        return _without_a_worst_case(figure, limits)
    return _from_the_interval(figure, limits, attempted)


def unknowns(figure: MonteCarloEstimate) -> str:
    """In words, how many of a figure's replicates are unknown and why."""
    blank = figure.unknown - figure.unconverged
    if not figure.unconverged:
        return f"{blank:,} of the replicates gave no value"
    words = f"{figure.unconverged:,} of the fits did not converge"
    return f"{words} and {blank:,} more gave no value" if blank else words


def _without_a_worst_case(figure: MonteCarloEstimate, limits: Limits) -> Verdict:
    """One unknown value could move a mean anywhere, so the requirement cannot be shown to hold.

    It fails if it would do so even with every unknown as favourable as the most favourable value seen.
    """
    fall, rise = figure.leeway
    if limits.exclude(figure.low + fall, figure.high + rise):
        return Verdict("fails")
    note = f"{unknowns(figure)}, and this measure has no worst case; {CONVERGED_ALONE}"
    return Verdict("inconclusive", note=note)


def _from_the_interval(figure: MonteCarloEstimate, limits: Limits, attempted: int) -> Verdict:
    """The interval runs from the low end with every unknown counted down to the high end with all up."""
    down, up = figure.extremes or (figure, figure)
    low, high = min(figure.low, down.low), max(figure.high, up.high)
    if limits.exclude(low, high):
        return Verdict("fails")
    note = f"{unknowns(figure)}, and count against it" if figure.unknown else ""
    if limits.contain(low, high):
        return Verdict("holds", note=note)

    if up.value < limits.floor:  # more replicates would show that it fails
        growth = _growth(up, limits.floor)
    elif down.value > limits.ceiling:  # likewise
        growth = _growth(down, limits.ceiling)
    elif limits.contain(down.value, up.value):  # more replicates would show that it holds
        growth = max(_growth(down, limits.floor), _growth(up, limits.ceiling))
    else:
        return Verdict("inconclusive", note=f"{unknowns(figure)}, and the verdict turns on them")
    if not math.isfinite(growth):
        note = "more replicates are unlikely to settle it: it is too near the limit"
        return Verdict("inconclusive", note=note)
    return Verdict("inconclusive", max(math.ceil(attempted * growth), attempted + 1), note)


def _growth(figure: MonteCarloEstimate, limit: float) -> float:
    """The factor g by which the replicates must grow for the interval to just clear `limit`.

    The squared half-width is h²/g + (z t)², where h is today's half-width from simulation alone, z is 1.96
    and t is the truth's integration error, which does not shrink. Setting that to (value - limit)² gives

        g = h² / ((value - limit)² - (z t)²).

    Wilson's interval ends at a limit L when h² = z² D L (1 - L)/R, where D is the design effect of clusters.
    """
    if math.isinf(limit):
        return 0.0
    z = multiplier(math.inf)
    from_truth = (z * figure.truth_shift) ** 2
    room = (figure.value - limit) ** 2 - from_truth
    if not room > (2 * TOLERANCE * limit) ** 2:  # the value is tied with the limit
        return math.inf
    if figure.binomial:
        return z**2 * _design_effect(figure) * limit * (1 - limit) / figure.used / room
    half_width = (figure.high if limit > figure.value else figure.low) - figure.value
    if math.isinf(half_width):  # a quantile with too few replicates beyond it: at least double them
        return max(FEWEST_FOR_A_PERCENTILE / figure.used, 2.0)
    return (half_width**2 - from_truth) / room


def _design_effect(rate: MonteCarloEstimate) -> float:
    """A rate's variance over the binomial one. For a rate of 0 or 1 it is the mean size of a cluster."""
    binomial_variance = rate.value * (1 - rate.value) / rate.used
    if binomial_variance == 0:
        return rate.used / (rate.freedom + 1)
    return (rate.mcse**2 - rate.truth_shift**2) / binomial_variance


def verdicts(
    study: Study,
    scenario: ScenarioEntry,
    stored: StoredAnalysis,
    keys: Mapping[Key, Key],
    notes: Mapping[str, str],
) -> Iterator[RequirementRow]:
    """The rows of requirements.csv for one analysis. Requirements are numbered from 1."""
    analysis = stored.entry.analysis
    estimands = [name for name, quantity in stored.quantities.items() if quantity.kind == "estimand"]
    for number, stated in enumerate(study.require, 1):
        requirement = limits_on(study, stated, analysis)
        if requirement is None or not applies(requirement, scenario.values):
            continue
        key = Key(requirement.quantity, requirement.measure, requirement.subset)
        if key in keys:
            figure, exact = figure_to_judge(study, stored, key), stored.exact.get(key, math.nan)
            verdict = judge(figure, requirement.at_least, requirement.at_most, exact, stored.count)
            note = joined(verdict.note, notes.get(key.quantity, ""))
        elif binds(study, requirement, analysis, estimands):
            figure, exact, verdict, note = MonteCarloEstimate(), math.nan, Verdict("inconclusive"), ABSENT
        else:
            continue
        yield RequirementRow(
            requirement=number,
            scenario=scenario.label,
            analysis=analysis,
            quantity=key.quantity,
            measure=key.measure,
            subset=key.subset,
            at_least=math.nan if requirement.at_least is None else requirement.at_least,
            at_most=math.nan if requirement.at_most is None else requirement.at_most,
            **figure_columns(figure),
            exact=exact,
            attempted=stored.count,
            verdict=verdict.verdict,
            replicates_needed=float(verdict.replicates_needed),
            note=note,
        )


def limits_on(study: Study, requirement: Requirement, analysis: str) -> Requirement | None:
    """Return a requirement with the limits that it puts on one analysis, or None if it puts none.

    - A non-binding rule may be overruled, so an `at_most` on the rate of a decision, or of a stop that
      concludes, must also hold in the analysis that ignores the rule. Every other limit is about the plan as
      it is written.
    - The rate of a stop belongs to the analysis that judges it, and not to one that follows.
    """
    if requirement.analysis == analysis:
        return requirement
    stated, quantity = study.analyses.get(analysis), Quantity.from_stored(requirement.quantity)
    if stated is None:  # a propensity candidate
        return requirement if requirement.analysis is None else None
    if requirement.analysis not in (None, stated.variant_of):
        return None
    is_decision = quantity.name in study.decisions | stated.decisions
    stops = [look.stops[quantity.name] for look in study.looks_of(stated) if quantity.name in look.stops]
    if stated.follows and stops and not (is_decision and quantity.look is None):
        return None
    if not stated.variant_of:
        return requirement
    is_claim = is_decision or any(stop.then == "conclude" for stop in stops)
    if is_claim and requirement.measure == "rate" and requirement.at_most is not None:
        return requirement.model_copy(update={"at_least": None})
    return None


def binds(study: Study, requirement: Requirement, analysis: str, estimands: Iterable[str]) -> bool:
    """Whether an analysis, which estimates these, has to meet a requirement."""
    if limits_on(study, requirement, analysis) is None:
        return False
    if requirement.analysis is not None:
        return True
    if analysis in study.analyses and is_about_weights(study, requirement):
        return False
    quantity = Quantity.from_stored(requirement.quantity).name
    estimated = {Quantity.from_stored(label).name for label in estimands}
    return quantity not in study.estimands or quantity in estimated


def is_about_weights(study: Study, requirement: Requirement) -> bool:
    """Whether it is on a propensity diagnostic or flag, or on a rule or subset that reads one."""
    if not study.weighting:
        return False
    reports = {*study.weighting.flags, *study.weighting.diagnostics}
    for name, node in (*study.decisions.items(), *study.subsets.items()):
        if names(node) & reports:
            reports.add(name)
    general = {*TAKEN, *study.estimands, *study.decisions, *study.outputs} - {"separated"}
    general = general.union(
        *(look.rules for look in study.all_looks), *(stated.decisions for stated in study.analyses.values())
    )
    return (
        Quantity.from_stored(requirement.quantity).name not in general - reports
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
        known = dict.fromkeys(choice[index] for choice in choices)
        if wanted not in known:
            cause = f"{title}: there is no {field} `{wanted}` for it"
            return Problem(cause, suggest(wanted, known), ("require", position, field))
        choices = [choice for choice in choices if choice[index] == wanted]
    return Problem(title, "check `where:` against the scenarios that have this figure", ("require", position))


def applies(requirement: Requirement, values: Values) -> bool:
    """Whether a requirement covers the scenario with these values."""
    return requirement.where is None or bool(per_scenario(requirement.where, values))
