"""The check, made in every run, that a conjugate posterior is the posterior of the PyMC model."""

from collections.abc import Sequence

import numpy as np

from ...models.batch import Batch
from ...models.conjugate.engine import ConjugateEngine
from ...models.validity import invalid_data_problems, without_unanalysed
from ...results.records import DensityCheck
from ...study.errors import mistake, placed
from ..data.generate import as_observed, first_replicates
from ..methods.weighted import with_candidate
from ..plan import AnalysisPlan, ScenarioPlan
from .courses import at_the_first_stage

REPLICATES = 3  # of each of the first scenarios; the later ones have one, so that a large grid stays quick
FIRST_SCENARIOS = 4
POINTS = 8  # posterior draws at which the densities are compared
TOLERANCE = 1e-6  # the accuracy that the manual promises for a conjugate posterior
LOG_DENSITY_NOISE = 1e-9  # of a log density, relative to its size


def check_densities(_: ScenarioPlan, plans: Sequence[ScenarioPlan]) -> list[DensityCheck]:
    """Compare every conjugate analysis of these scenarios with its PyMC model, and stop if one differs."""
    records = []
    for position, plan in enumerate(plans):
        batch = as_observed(plan, first_replicates(plan, REPLICATES if position < FIRST_SCENARIOS else 1))
        for analysis in plan.analyses.values():
            if not analysis.traits.closed_form:
                continue
            with placed("analyses", analysis.name):
                discrepancies = _discrepancies(plan, analysis, batch)
                if not analysis.resolved.is_plain:  # its likelihoods also meet pending and censored values
                    discrepancies += _discrepancies(plan, analysis, at_the_first_stage(plan, analysis, batch))
            if discrepancies:
                check = DensityCheck(
                    replicates=len(discrepancies), points=POINTS, discrepancy=max(discrepancies)
                )
                records.append(check.placed(plan.label, analysis.name))
    return records


def _discrepancies(plan: ScenarioPlan, analysis: AnalysisPlan, batch: Batch) -> list[float]:
    """For each replicate that can be fitted, the range of log p(draw | data) - log p(draw, data).

    The first is the conjugate solution and the second is PyMC's joint density. By Bayes' theorem they
    differ by the log of the marginal likelihood, which is the same at every draw, so the range is 0.
    """
    from ...models.graph import log_density  # PyMC stays off the paths that do not use it

    program = analysis.resolved.program
    assert program and analysis.traits.conjugate
    batch = with_candidate(plan, analysis, batch)
    fitted = batch.where(analysis.resolved.spec.rows).where(analysis.resolved.fitted_rows)
    batch = without_unanalysed(program, fitted)
    batch = batch.take(sorted(set(range(len(batch))) - invalid_data_problems(program, batch).keys()))
    if not len(batch):
        return []
    posterior, info = ConjugateEngine(program, analysis.traits.conjugate).fit(
        batch, plan.fit_seeds(analysis).child("density")
    )
    points = posterior.sample(POINTS)
    conjugate_densities, pymc_densities = posterior.log_density(points), log_density(program, batch, points)
    discrepancies = []
    for position in range(len(batch)):
        inside = np.isfinite(conjugate_densities[position])  # a draw can underflow to its support's edge
        if position in info.failed or not inside.any():
            continue
        conjugate, pymc = conjugate_densities[position, inside], pymc_densities[position, inside]
        discrepancy = float(np.ptp(conjugate - pymc))
        if not (
            np.isfinite(pymc).all() and discrepancy <= TOLERANCE + LOG_DENSITY_NOISE * np.abs(pymc).max()
        ):
            raise mistake(
                f"the conjugate solution differs from the PyMC model (in log density by {discrepancy:.2g})",
                "this is a fault in Calibrant; add `engine: nuts` and use a new folder",
            )
        discrepancies.append(discrepancy)
    return discrepancies
