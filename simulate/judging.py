"""The one evaluator of a rule, on simulated, enumerated, predicted and stored fits alike."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..results.fits import Fits
from ..results.truth_values import TruthValues
from ..study.language.evaluate import evaluate
from ..study.language.expression import COMPARISONS, calls
from ..study.language.functions import Array
from ..study.language.rounding import ERROR_OF, estimate_error, probability_error
from ..study.rules import SUMMARIES, Rule, Term
from ..study.stages import Stage

type Values = Mapping[str, Array]

# A rule is borderline when moving one of its terms by this many Monte Carlo errors would change it.
MARGIN = 2
# The Monte Carlo error of each summary of a normal posterior, over that of its mean: sqrt(pi/2) for the
# median,
# 1/sqrt(2) for the SD, and sqrt(p(1 - p))/phi(z_p) for the quantile at p = 0.025.
ERROR_RATIO = {"estimate": 1.25, "se": 0.7, "low": 2.7, "high": 2.7}


def judge(rule: Rule, fits: Fits, values: Values) -> TruthValues:
    """Whether a rule holds on each fit, with shape `(replicate, 1, vector)`.

    `values` holds the scenario's constants, the earlier rules and the rule's `term_values`. A rule that reads
    a fit which has failed is unknown, whatever else it reads.
    """
    numbers = evaluate(rule.logic, values)
    numbers = np.broadcast_to(numbers, (len(fits), *numbers.shape[1:]))
    outcome = TruthValues.from_numbers(numbers)
    return outcome.unknown_where(fits.failed[:, None, None]) if rule.needs_fit else outcome


def judge_in_turn(rules: Iterable[Rule], fits: Fits, known: Values) -> dict[str, TruthValues]:
    """Judge rules that may each read those before it. `known` holds the constants and any other rules."""
    values, outcomes = dict(known), {}
    for rule in rules:
        values |= term_values(rule, fits)
        outcomes[rule.name] = judge(rule, fits, values)
        values[rule.name] = outcomes[rule.name].as_numbers()
    return outcomes


def term_values(rule: Rule, fits: Fits) -> dict[str, Array]:
    """A rule's terms under the names that its logic reads; unknown where the fits do not have them.

    A probability or an estimate comes with the numerical error within which it ties with a threshold.
    """
    values = {}
    for key, term in rule.terms.items():
        estimates = fits.estimates.get(term.subject) if term.function in SUMMARIES else None
        if estimates is not None and term.function:
            value = estimates.summary(term.function)
        elif term.function == "output" and term.subject in fits.reported:
            value = fits.reported[term.subject][:, None]
        elif term in fits.terms:
            value = fits.terms[term].value
        else:
            value = np.full((len(fits), term.axes.size or 1), np.nan)
        values[key] = value[:, None]
        if term.function in ("P", "predictive"):
            values[ERROR_OF + key] = probability_error(value)[:, None]
        elif term.function == "estimate" and estimates is not None:
            values[ERROR_OF + key] = estimate_error(value, estimates.se, estimates.low, estimates.high)[
                :, None
            ]
    return values


def monte_carlo_error(term: Term, fits: Fits) -> Array:
    """The error that an engine's draws leave in a term, as `(replicate, vector)`; 0 where it took none."""
    error, ratio = None, 1.0
    if term.function in ERROR_RATIO and term.subject in fits.estimates:
        error, ratio = fits.estimates[term.subject].error, ERROR_RATIO[term.function]
    elif term in fits.terms:
        error = fits.terms[term].error
    return np.zeros((len(fits), term.axes.size or 1)) if error is None else ratio * np.nan_to_num(error)


def borderline(stage: Stage, fits: Fits, known: Values) -> Array:
    """Whether the engine's own error could have changed a stopping rule or a decision at this stage.

    Each term in turn is moved up and down by `MARGIN` errors. At a look, a decision counts only in the trials
    that a stop there may conclude. `known` is what `ScenarioPlan.unstopped` gives.
    """
    values = dict(known)
    doubtful = np.zeros(len(fits), bool)
    takes_decisions = np.full(len(fits), stage.is_final)
    for rule in stage.stops:
        outcome, changes = _sensitivity(rule, fits, values)
        doubtful |= changes
        if rule.concludes:
            takes_decisions |= ~outcome.fails[:, 0, 0]
        values[rule.name] = outcome.as_numbers()
    for rule in stage.decisions:
        outcome, changes = _sensitivity(rule, fits, values)
        doubtful |= changes & takes_decisions
        values[rule.name] = _or_stopped(rule, outcome, values).as_numbers()
    return doubtful


def comparisons(stages: Iterable[Stage], fits: Fits, known: Values) -> Array:
    """Every comparison in the stages' rules, as `(replicate, comparison)` flags.

    No rule can change unless one of these does, so they show where to cut an integral over the fits.
    """
    values, flags = dict(known), [np.zeros((len(fits), 1), np.int8)]
    for stage in stages:
        for position, rule in enumerate((*stage.stops, *stage.decisions)):
            values |= term_values(rule, fits)
            for comparison in calls(rule.logic, *COMPARISONS):
                flag = TruthValues.from_numbers(evaluate(comparison, values)[:, 0]).as_flags()
                flags.append(np.broadcast_to(flag, (len(fits), flag.shape[1])))
            outcome = judge(rule, fits, values)
            is_stop = position < len(stage.stops)
            values[rule.name] = (outcome if is_stop else _or_stopped(rule, outcome, values)).as_numbers()
    return np.hstack(flags)


def _sensitivity(rule: Rule, fits: Fits, known: Values) -> tuple[TruthValues, Array]:
    """A rule's outcome, and the fits in which moving one term by `MARGIN` errors changes it."""
    values = {**known, **term_values(rule, fits)}
    outcome, changes = judge(rule, fits, values), np.zeros(len(fits), bool)
    for key, term in rule.terms.items():
        shift = MARGIN * monte_carlo_error(term, fits)[:, None]
        if shift.any():
            for moved in (values[key] - shift, values[key] + shift):
                changes |= judge(rule, fits, values | {key: moved}).differs_from(outcome).any(axis=(1, 2))
    return outcome, changes


def _or_stopped(decision: Rule, outcome: TruthValues, values: Values) -> TruthValues:
    """A decision also holds where the stopping rule of its name did."""
    return outcome | TruthValues.from_numbers(values[decision.name]) if decision.name in values else outcome
