"""Predictions by reweighting against nested refits. A scenario in which they disagree refits every future.

Both routes judge the very same futures, so they differ only where one of them misjudges a final posterior.
Let a be the number of futures in which only reweighting finds that the decision holds, and b the number in
which only the refit does. Among N futures the difference is (a - b)/N. If Monte Carlo error alone is at work,
each is as likely as the other, and the difference has the standard error √(a + b)/N of McNemar's test.
But a trial's futures share one set of draws, and so one error. The standard error of the mean of the trials'
own differences is therefore taken, if that is larger.

The replicates are fixed by the seed and judged before the run, so extending a run never changes its route.
"""

from dataclasses import replace

import numpy as np

from ...results.records import PredictionAudit, Tables
from ...study.language.expression import text
from ..data.generate import as_observed, first_replicates
from ..plan import AnalysisPlan, ScenarioPlan
from ..rule_dependencies import enrols_more, predictions
from ..trial.forecasts import Interim
from ..trial.futures import SimulatedPredictor
from ..trial.loop import recruitment_for
from ..trial.reweighting import Reweighting
from .audit import Audited

SCREENED = 16  # replicates, among which the audit takes those whose predictions are nearest to 1/2
AUDITED = 4  # of those replicates
FUTURES, FUTURES_BY_NUTS = 128, 16  # of each; a refit by NUTS costs some hundred times more
ALLOWED = 4.0  # standard errors, which a normal deviate exceeds with probability 6e-5
# A sampler's own error is about a tenth of a posterior SD in a tail, and changes the decision in up to 5% of
# the futures of a trial that is in the balance. Twice that is more than Monte Carlo error.
MOST_DISCORDANT = 0.1


def reweights(plan: ScenarioPlan, analysis: AnalysisPlan) -> bool:
    """Return whether any of the analysis's predictions is made by reweighting."""
    decisions = predictions(analysis.resolved, analysis.resolved.terms.values()).values()
    return any(SimulatedPredictor(plan, analysis, decision).reweights for decision in decisions)


def audit_predictions(plan: ScenarioPlan, name: str) -> Audited:
    """Audit each prediction at the first look that reads it, where the future most outweighs the past."""
    analysis = plan.analyses[name]
    trials = as_observed(plan, first_replicates(plan, SCREENED))
    records, audited = [], set()
    for look in analysis.resolved.looks:
        for term, decision in predictions(analysis.resolved, look.terms).items():
            if term in audited:
                continue
            predictor = SimulatedPredictor(plan, analysis, decision, enrols_more(term))
            view = recruitment_for(plan, analysis, trials).up_to(look, np.arange(len(trials)))
            if view is None or not predictor.reweights:
                continue
            record = _compare(predictor, Interim(plan, analysis, look, view.seen), text(term.node))
            if record is not None:
                audited.add(term)
                records.append(record)
    return Audited(after_audit(analysis, records), Tables(prediction_audits=records))


def after_audit(analysis: AnalysisPlan, records: list[PredictionAudit]) -> AnalysisPlan:
    """Return the analysis with the route that its audit leaves it."""
    return replace(analysis, refits_futures=not all(record.agrees for record in records))


def _compare(predictor: SimulatedPredictor, interim: Interim, quantity: str) -> PredictionAudit | None:
    """Judge the futures of the trials that are most in the balance both ways. None if no trial has any."""
    count = FUTURES if interim.analysis.traits.needs_audit else FUTURES_BY_NUTS
    positions = predictor.predictable(interim, np.arange(len(interim.seen)))
    if len(positions) == 0:
        return None
    reweighting, shares = Reweighting(interim, predictor.recipe), np.zeros(len(interim.seen))
    for futures in predictor.futures(interim, positions, 0, count):
        decided = predictor.outcomes(futures, reweighting).decided
        shares[futures.positions] += decided.holds.mean(axis=2).sum(axis=1)
    chosen = positions[np.argsort(np.abs(shares[positions] / count - 0.5), kind="stable")[:AUDITED]]

    net, differing = np.zeros((2, len(interim.seen)))
    for futures in predictor.futures(interim, chosen, count, 2 * count):
        reweighted, refitted = (predictor.outcomes(futures, route).decided for route in (reweighting, None))
        signs = (reweighted.holds.astype(int) - refitted.holds.astype(int)).mean(axis=2)
        net[futures.positions] += signs.sum(axis=1) / count
        differing[futures.positions] += (reweighted.holds != refitted.holds).mean(axis=2).sum(axis=1) / count
    difference, discordant = float(net[chosen].mean()), float(differing[chosen].mean())
    between_trials = net[chosen].var(ddof=1) if len(chosen) > 1 else 0.0
    error = float(np.sqrt(max(discordant / count, between_trials) / len(chosen)))
    return PredictionAudit(
        quantity=quantity,
        replicates=len(chosen),
        futures=len(chosen) * count,
        difference=difference,
        difference_se=error,
        discordant=discordant,
        agrees=abs(difference) <= ALLOWED * error and discordant <= MOST_DISCORDANT,
    )
