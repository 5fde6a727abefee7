"""A candidate's diagnostics in the real cohort, which observed.csv sets among those of the replicates."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ....models.batch import Batch
from ....models.learner import Classifier
from ....results.records import ObservedValue
from ....study.language.distributions import without_draws
from ....study.language.evaluate import evaluate
from ....study.language.expression import Name, downstream, names
from ....study.language.functions import Array
from ....study.weighting import CandidateSpec
from ...isolation.child import DEFAULT_LIMIT, Lost, child
from ...plan import ScenarioPlan
from .cohort import as_batch, levels_in
from .fitting import fit_candidate


def observed_values(plan: ScenarioPlan, candidate: CandidateSpec) -> Iterator[ObservedValue]:
    """The diagnostics of the cohort as it is, with the treatment that it really had."""
    cohort = plan.supplied.cohort
    if candidate.kind == "oracle" or not all(
        _has_both_arms(cohort, step.treatment) for step in candidate.steps
    ):
        return
    batch, unknown = _as_it_was_treated(plan)
    if names(candidate.rows, *candidate.nodes) & unknown:
        return
    batch = batch.where(candidate.rows)
    without_truths = tuple(replace(step, truth=None) for step in candidate.steps)
    candidate = replace(candidate, steps=without_truths, means={})
    if isinstance(candidate.learner, Classifier) and candidate.learner.code:  # which may hang or crash
        fits = child().call(fit_candidate, (plan.study, candidate), (batch,), DEFAULT_LIMIT)
    else:
        fits = fit_candidate(plan.study, candidate, batch)
    if isinstance(fits, Lost) or fits.failed[0]:
        return
    for quantity, value in fits.reported.items():
        if value.dtype.kind == "f" and np.isfinite(value[0]):
            yield ObservedValue(
                quantity=quantity, value=float(value[0]), same_size=batch.n == plan.resolved.n
            )


def _as_it_was_treated(plan: ScenarioPlan) -> tuple[Batch, set[str]]:
    """Return the cohort with the columns that `generate` computes, and the names that it has no value for.

    Wherever a replicate would draw one of the file's columns, the real one stands.
    """
    cohort, lines, shapes = plan.supplied.cohort, plan.study.lines, plan.resolved.scope.names
    batch, computed = as_batch(cohort, plan.constants), without_draws(lines)
    unknown = shapes.keys() - batch.values.keys()
    drawn = downstream(lines, (lines.keys() | unknown) - computed.keys())
    values = {x: np.full((1, batch.n if shapes[x].rows else 1, shapes[x].size or 1), np.nan) for x in unknown}
    values |= batch.values
    for name, line in computed.items():
        if names(line).isdisjoint(unknown) and not (name in cohort and name in drawn):
            column = evaluate(line, values, batch.mask, clean=True)
            values[name] = np.broadcast_to(column, (1, batch.n, column.shape[-1]))
            unknown.discard(name)
    return replace(batch, values=values), unknown


def _has_both_arms(cohort: Mapping[str, Array], treatment: str) -> bool:
    """Whether the cohort records the treatment as 0 for some and 1 for others, apart from blanks."""
    return treatment in cohort and levels_in(cohort, Name(treatment), forced=True) == [0, 1]
