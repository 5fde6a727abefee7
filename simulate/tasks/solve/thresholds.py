"""Trials that are fitted once at every stage, and then judged under each threshold that a search tries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ....models.batch import Batch
from ....results.columns import as_table
from ....results.fits import Fits, concatenate
from ....study.language.expression import text
from ....study.language.functions import Array
from ....study.stages import StageKey
from ...data.generate import as_observed, blocks
from ...data.truth import truths
from ...plan import AnalysisPlan, ScenarioPlan
from ...trial.loop import run_trials, walk
from ...trial.rows import as_rows
from ...trial.stored import StoredFits


@dataclass(frozen=True)
class FittedThroughout:
    """One analysis's fits at every stage, whether or not a rule would stop the trial, and what else a row
    needs.
    """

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
    plan: ScenarioPlan, names: Sequence[str], start: int, stop: int
) -> list[dict[str, FittedThroughout]]:
    """Each named analysis of these replicates, a batch at a time."""
    batches = []
    for trials in blocks(plan, start, stop):
        observed, by_analysis = as_observed(plan, trials), {}
        for analysis in (plan.analyses[name] for name in names):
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
