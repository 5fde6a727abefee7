"""What trials decide, given how each one ended. Every type I error and every power is a rate of these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...results.columns import Columns
from ...results.fits import Fits
from ...results.quantities import Quantity
from ...results.truth_values import TruthValues
from ...study.analysis import ResolvedAnalysis
from ...study.language.functions import Array
from ...study.rules import Rule
from ..judging import Values, judge, judge_in_turn, term_values
from .course import Course

_TRIALS = np.s_[:, None, None]  # from one value per trial to the shape in which the language holds values


@dataclass(frozen=True)
class Outcomes:
    """`rates` holds each stopping rule and decision, overall and by look, and `subsets` who is in each
    subset.
    """

    rates: dict[Quantity, TruthValues]
    subsets: dict[str, TruthValues]

    def columns(self) -> Columns:
        """The outcomes as the columns of stored rows."""
        columns = {str(quantity): outcome.as_flags() for quantity, outcome in self.rates.items()}
        return columns | {f"subset.{name}": members.as_flags() for name, members in self.subsets.items()}


def decide(analysis: ResolvedAnalysis, course: Course, constants: Values) -> Outcomes:
    """The outcome of every rule in every trial. All are unknown in a trial whose ending is."""

    def ended_by(numbers: Sequence[int]) -> TruthValues:
        return TruthValues.certain(np.isin(course.endings, numbers)).unknown_where(~course.is_known)

    stops = [(look.at, rule) for look in analysis.looks for rule in look.stops]
    final = analysis.stages[-1]
    stopped_by = {
        name: ended_by([number for number, (_, rule) in enumerate(stops) if rule.name == name])
        for name in dict.fromkeys(rule.name for _, rule in stops)
    }
    abandoned = ended_by([number for number, (_, rule) in enumerate(stops) if not rule.concludes])

    values = {**constants, **{name: stopped[_TRIALS].as_numbers() for name, stopped in stopped_by.items()}}
    rates = {Quantity(name): stopped for name, stopped in stopped_by.items()}
    for rule in analysis.decisions.values():
        outcome = _take_decision(rule, course.fits, values, stopped_by.get(rule.name), abandoned)
        values[rule.name] = outcome.as_numbers()
        for position, element in enumerate(rule.axes.elements):
            rates[Quantity(rule.name, element)] = outcome[:, 0, position]
    in_subsets = judge_in_turn(analysis.subsets.values(), course.fits, values)
    subsets = {name: members[:, 0, 0] for name, members in in_subsets.items()}
    if not analysis.looks:
        return Outcomes(rates, subsets)

    stopped_at = {
        at: ended_by([number for number, (size, _) in enumerate([*stops, (final.at, None)]) if size == at])
        for at in (stage.at for stage in analysis.stages)
    }
    for number, (at, rule) in enumerate(stops):
        rates[Quantity(rule.name, look=at)] = ended_by([number])
    for name in (name for name in stopped_by if name in analysis.decisions):
        rates[Quantity(name, look=final.at)] = rates[Quantity(name)] & stopped_at[final.at]
    rates |= {Quantity("stopped", look=at): stopped for at, stopped in stopped_at.items()}
    subsets |= {f"stopped: {name}": stopped for name, stopped in stopped_by.items()}
    return Outcomes(rates, subsets | {"completed": ended_by([final.first_stop])})


def _take_decision(
    rule: Rule, fits: Fits, known: Values, own_stop: TruthValues | None, abandoned: TruthValues
) -> TruthValues:
    """One decision, on each trial's last fit.

    - It holds where the stopping rule of its name, `own_stop`, ended the trial.
    - In a trial that was abandoned, the fit and the data are taken as unknown. The decision holds only if it
    follows
      from the stopping rules and the parameters all the same, and never if it has a stop of its own
      that did not hold.
    - Otherwise it is judged as it is written.
    """
    is_taken = abandoned.fails[_TRIALS]
    values = {**known, **term_values(rule, fits)}
    for key, term in rule.terms.items():
        if not term.is_parameter and not is_taken.all():
            values[key] = np.where(is_taken, values[key], np.nan)
    outcome = judge(rule, fits, values)
    if own_stop is not None:
        outcome = own_stop[_TRIALS] | (
            outcome.unknown_where(abandoned.unknown[_TRIALS]) & ~abandoned[_TRIALS]
        )
    return outcome.false_if_unknown(abandoned.holds[_TRIALS])


def final_decision(rules: Sequence[Rule], fits: Fits, known: Values) -> Array:
    """The last of `rules` on final fits, as `(replicate, vector)` numbers with NaN for unknown.

    `known` is what `ScenarioPlan.unstopped` gives.
    """
    return judge_in_turn(rules, fits, known)[rules[-1].name][:, 0].as_numbers()
