"""From a batch of simulated trials to the rows that are stored for each analysis."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...results.columns import Columns, spread
from ...study.language.functions import Array
from ..data.generate import as_observed
from ..data.truth import truths
from ..methods.fitting import data_terms
from ..plan import AnalysisPlan, ScenarioPlan
from .course import Course
from .decisions import decide
from .loop import run_trials
from .resuming import resumed


def analyse(
    plan: ScenarioPlan, names: Iterable[str], trials: Batch, earlier: Mapping[str, Columns] | None = None
) -> dict[str, Columns]:
    """The rows of each named analysis, all on the same simulated trials.

    `earlier` holds stored rows that other rules judged. Their fits are kept wherever they suffice.
    """
    analyses = [plan.analyses[name] for name in names]
    estimands = dict.fromkeys(name for analysis in analyses for name in analysis.resolved.estimands)
    true, observed = truths(plan, trials, estimands), replace(as_observed(plan, trials), shared={})
    rows = {}
    for analysis in analyses:
        entering = None
        if earlier and analysis.name in earlier:
            analysis, entering = resumed(plan, analysis, observed, earlier[analysis.name])
        rows[analysis.name] = as_rows(
            plan, analysis, run_trials(plan, analysis, observed, entering), trials, true
        )
    return rows


def as_rows(
    plan: ScenarioPlan, analysis: AnalysisPlan, course: Course, trials: Batch, true: Mapping[str, Array]
) -> Columns:
    """The stored row of each trial: its truths, its last fit, how it ended and what it decided."""
    resolved = analysis.resolved
    parameters = [term for term in resolved.terms.values() if term.is_parameter]
    course.fits.terms |= data_terms(parameters, trials)  # these are known wherever a trial stops
    columns = truth_columns(analysis, true) | course.fits.columns(resolved.estimands)
    columns["sample_size"] = course.sample_size
    if resolved.looks:
        columns["fit.stop"] = np.where(course.is_known, course.endings, np.nan)
    return columns | decide(resolved, course, plan.constants).columns()


def truth_columns(analysis: AnalysisPlan, true: Mapping[str, Array]) -> Columns:
    """The truth of each of the analysis's estimands, as stored columns."""
    columns: Columns = {}
    for name, shape in analysis.resolved.estimands.items():
        columns |= spread(shape.labels(name), true[name], ".truth")
    return columns
