"""From a batch of simulated trials to the rows that are stored for each analysis."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...results.columns import Columns, spread
from ...results.truth_values import TruthValues
from ...study.language.expression import names
from ...study.language.functions import Array
from ...study.rules import terms_in
from ..data.generate import as_observed
from ..data.truth import truths
from ..methods.fitting import data_terms
from ..plan import AnalysisPlan, ScenarioPlan
from .analysed_terms import terms_of_the_analysed
from .decisions import decide
from .final_state import final_state_columns
from .resuming import resumed
from .runs import Trials, follow, run_trials


def analyse(
    plan: ScenarioPlan, which: Iterable[str], trials: Batch, earlier: Mapping[str, Columns] | None = None
) -> dict[str, Columns]:
    """The rows of each named analysis, all on the same simulated trials.

    `earlier` holds stored rows that other rules judged. Their fits are kept wherever they suffice.
    """
    analyses = [plan.analyses[name] for name in which]
    estimands = dict.fromkeys(name for analysis in analyses for name in analysis.resolved.estimands)
    of_the_state = [
        name for name in estimands if names(plan.study.estimands[name].truth) & plan.study.state.keys()
    ]
    true = truths(plan, trials, [name for name in estimands if name not in of_the_state])
    observed = replace(as_observed(plan, trials), shared={})
    rows, runs = {}, dict[str, Trials]()

    def run(analysis: AnalysisPlan) -> Trials:
        if analysis.name not in runs:
            entering, leader = None, analysis.resolved.spec.follows
            if earlier and analysis.name in earlier:
                analysis, entering = resumed(plan, analysis, observed, earlier[analysis.name])
            runs[analysis.name] = (
                follow(plan, analysis, run(plan.analyses[leader]))
                if leader
                else run_trials(plan, analysis, observed, entering)
            )
        return runs[analysis.name]

    for analysis in analyses:
        ended, final = run(analysis), trials
        if plan.study.state:
            last_seen = ended.recruitment.last_seen()
            final = replace(
                trials,
                values={**trials.values, **{name: last_seen.values[name] for name in plan.study.state}},
            )
        rows[analysis.name] = as_rows(plan, analysis, ended, final, true | truths(plan, final, of_the_state))
        if plan.study.state:
            rows[analysis.name] |= final_state_columns(plan, last_seen, ended.course.is_known)
    return rows


def as_rows(
    plan: ScenarioPlan, analysis: AnalysisPlan, ended: Trials, trials: Batch, true: Mapping[str, Array]
) -> Columns:
    """The stored row of each trial: its truths, its last fit, how it ended and what it decided.

    `trials` holds the parameters and the final state, which are known wherever a trial stops.
    """
    resolved, course = analysis.resolved, ended.course
    of_outputs = [term for term in terms_in(resolved.outputs.values()) if not term.is_parameter]
    if any(term.function is None for term in of_outputs):
        course.fits.terms |= terms_of_the_analysed(plan, analysis, of_outputs, ended.recruitment.last_seen())
    course.fits.terms |= data_terms([term for term in resolved.terms.values() if term.is_parameter], trials)
    columns = truth_columns(analysis, true) | course.fits.columns(resolved.estimands)
    columns["sample_size"] = course.sample_size
    columns |= {str(quantity): values for quantity, values in ended.milestones.items()}
    if ended.fell_short is not None:
        columns["end_not_reached"] = (
            TruthValues.certain(ended.fell_short).unknown_where(~course.is_known).as_flags()
        )
    if resolved.looks:
        columns["fit.stop"] = np.where(course.is_known, course.endings, np.nan)
    return columns | decide(resolved, course, plan.constants).columns()


def truth_columns(analysis: AnalysisPlan, true: Mapping[str, Array]) -> Columns:
    """The truth of each of the analysis's estimands, as stored columns."""
    columns: Columns = {}
    for name, shape in analysis.resolved.estimands.items():
        columns |= spread(shape.labels(name), true[name], ".truth")
    return columns
