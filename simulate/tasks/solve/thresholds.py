"""Trials that are fitted once at every stage, and then judged under each threshold that a search tries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ....models.batch import Batch
from ....results.columns import as_table
from ....results.fits import Fits, concatenate
from ....study.analysis import ResolvedAnalysis
from ....study.language.expression import downstream, names, text
from ....study.language.functions import Array
from ....study.schema import Study
from ....study.stages import StageKey
from ...data.generate import as_observed, blocks
from ...data.truth import truths
from ...plan import AnalysisPlan, ScenarioPlan
from ...rule_dependencies import with_predicted
from ...trial.loop import walk
from ...trial.rows import as_rows
from ...trial.runs import run_trials
from ...trial.stored import StoredFits


def is_threshold(study: Study, plans: Sequence[ScenarioPlan], name: str) -> bool:
    """Whether the name is read by the logic of rules alone, so that it changes neither the data nor a fit.

    The parameters that follow from it must pass the same test, and must not be drawn. In a design that is
    not plain a stop or an update changes what later stages see, so there no name is a threshold alone.
    """
    if name == "n" or study.weighting or not isinstance(study.generate, dict):
        return False
    if not all(analysis.resolved.is_plain for plan in plans for analysis in plan.analyses.values()):
        return False
    if study.outputs:  # they read the data where a trial ends, which the stored fits do not hold
        return False
    affected = downstream(study.parameters, [name])
    if any(not affected <= {name, *plan.constants} for plan in plans):
        return False
    read = names(*study.lines.values(), *study.missing.values())
    read |= names(*(at for look in study.all_looks for at in look.counts))
    for estimand in study.estimands.values():
        read |= names(estimand.truth, estimand.definition)
    for analysis in plans[0].analyses.values():
        read |= _read_by_fits(analysis.resolved)
    return affected.isdisjoint(read)


def _read_by_fits(analysis: ResolvedAnalysis) -> set[str]:
    """The names that decide an analysis's fits. They include all that a predicted rule reads."""
    rules = list(analysis.rules)
    predicted = with_predicted(analysis, rules)[len(rules) :]
    nodes = [analysis.spec.rows, *(analysis.spec.model or {}).values(), *analysis.spec.predict_with.values()]
    nodes += [term.node for term in analysis.terms.values()]
    nodes += [rule.logic for rule in predicted]
    return names(*nodes) | set(analysis.spec.known)


@dataclass(frozen=True)
class FittedThroughout:
    """One analysis's fits at every stage, as if no rule stopped a trial, and what else its rows need."""

    fits: dict[StageKey, Fits]
    truths: dict[str, Array]
    parameters: dict[str, Array]  # the drawn ones that rules read
    count: int

    @classmethod
    def joined(cls, parts: Sequence["FittedThroughout"]) -> "FittedThroughout":
        """The trials of all the parts in turn."""
        first = parts[0]
        return cls(
            {key: concatenate([part.fits[key] for part in parts]) for key in first.fits},
            {name: np.concatenate([part.truths[name] for part in parts]) for name in first.truths},
            {name: np.concatenate([part.parameters[name] for part in parts]) for name in first.parameters},
            sum(part.count for part in parts),
        )

    def rows(self, plan: ScenarioPlan, analysis: AnalysisPlan) -> pa.Table:
        """Run the trials under this plan's rules. The fits hold every term, so the batch needs no data."""
        replicates = np.arange(self.count)
        kept = {key: (replicates, fits) for key, fits in self.fits.items()}
        analysis = replace(analysis, method=StoredFits(analysis.method, kept))
        trials = Batch(replicates, plan.resolved.n, self.parameters, frozenset(), np.ones((1, 1, 1), bool))
        columns = as_rows(plan, analysis, run_trials(plan, analysis, trials), trials, self.truths)
        return as_table(plan.label, analysis.name, replicates, columns)


def fit_throughout(
    plan: ScenarioPlan, analyses: Sequence[str], start: int, stop: int
) -> list[dict[str, FittedThroughout]]:
    """Each named analysis of these replicates, a batch at a time."""
    batches = []
    for trials in blocks(plan, start, stop):
        observed, by_analysis = as_observed(plan, trials), {}
        for analysis in (plan.analyses[name] for name in analyses):
            resolved = analysis.resolved
            fits = {step.stage.key: step.fits for step in walk(plan, analysis, observed, obey_stops=False)}
            parameters = {
                text(term.node): trials.per_replicate(term.node)[:, None]
                for term in resolved.terms.values()
                if term.is_parameter
            }
            true = truths(plan, trials, resolved.estimands)
            by_analysis[analysis.name] = FittedThroughout(fits, true, parameters, len(trials))
        batches.append(by_analysis)
    return batches
