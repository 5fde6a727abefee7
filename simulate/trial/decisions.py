"""What trials decide, given how each one ended. Every type I error and every power is a rate of these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...results.columns import Columns
from ...results.fits import Fits
from ...results.quantities import Quantity
from ...results.truth_values import TruthValues
from ...study.analysis import ResolvedAnalysis
from ...study.language.evaluate import evaluate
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
    outputs: dict[Quantity, Array]

    def columns(self) -> Columns:
        """The outcomes as the columns of stored rows."""
        columns = {str(quantity): outcome.as_flags() for quantity, outcome in self.rates.items()}
        columns |= {str(quantity): values for quantity, values in self.outputs.items()}
        return columns | {f"subset.{name}": members.as_flags() for name, members in self.subsets.items()}


def decide(analysis: ResolvedAnalysis, course: Course, constants: Values) -> Outcomes:
    """The outcome of every rule in every trial. All are unknown in a trial whose ending is."""

    def ended_by(numbers: Sequence[int]) -> TruthValues:
        return TruthValues.certain(np.isin(course.endings, numbers)).unknown_where(~course.is_known)

    stops = [(look.label, rule) for look in analysis.looks for rule in look.stops]
    final = analysis.stages[-1]
    stopped_by = {
        name: ended_by([number for number, (_, rule) in enumerate(stops) if rule.name == name])
        for name in dict.fromkeys(rule.name for _, rule in stops)
    }
    abandoned = ended_by([number for number, (_, rule) in enumerate(stops) if rule.then == "abandon"])

    values = {**constants, **{name: stopped[_TRIALS].as_numbers() for name, stopped in stopped_by.items()}}
    is_leader = not analysis.spec.follows  # the rates of the stops belong to the analysis that judged them
    rates = {Quantity(name): stopped for name, stopped in stopped_by.items() if is_leader}
    for rule in analysis.decisions.values():
        outcome = _take_decision(rule, course.fits, values, stopped_by.get(rule.name), abandoned)
        values[rule.name] = outcome.as_numbers()
        for position, element in enumerate(rule.axes.elements):
            rates[Quantity(rule.name, element)] = outcome[:, 0, position]
    in_subsets = judge_in_turn(analysis.subsets.values(), course.fits, values)
    subsets = {name: members[:, 0, 0] for name, members in in_subsets.items()}
    outputs = _take_outputs(analysis, course, values)
    if not analysis.looks:
        return Outcomes(rates, subsets, outputs)

    labels = [*(label for label, _ in stops), final.label]
    stopped_at = {
        stage.label: ended_by([number for number, label in enumerate(labels) if label == stage.label])
        for stage in analysis.stages
    }
    if is_leader:
        rates |= {
            Quantity(rule.name, look=label): ended_by([number]) for number, (label, rule) in enumerate(stops)
        }
        followed_up = ended_by([number for number, (_, rule) in enumerate(stops) if rule.then == "follow_up"])
        for name in (name for name in stopped_by if name in analysis.decisions):
            rates[Quantity(name, look=final.label)] = rates[Quantity(name)] & (
                stopped_at[final.label] | followed_up
            )
    rates |= {Quantity("stopped", look=label): stopped_at[label] for label in dict.fromkeys(labels)}
    subsets |= {f"stopped: {name}": stopped for name, stopped in stopped_by.items()}
    return Outcomes(rates, subsets | {"completed": ended_by([final.first_stop])}, outputs)


def _take_outputs(analysis: ResolvedAnalysis, course: Course, known: Values) -> dict[Quantity, Array]:
    """Each output where its trial ended. It may read the rules, and is blank where the ending is unknown."""
    values, outputs = dict(known), {}
    for rule in analysis.outputs.values():
        numbers = evaluate(rule.logic, values | term_values(rule, course.fits), clean=True)
        is_blank = ~course.is_known | (course.fits.failed & rule.needs_fit)
        values[rule.name] = np.where(is_blank[_TRIALS], np.nan, numbers)
        for position, element in enumerate(rule.axes.elements):
            outputs[Quantity(rule.name, element)] = values[rule.name][:, 0, position]
    return outputs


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
