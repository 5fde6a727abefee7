"""Which stored fits can be judged by changed decisions, and give what a fresh run would."""

from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...results.columns import Columns, select
from ...results.fits import Fits
from ...results.problems import TIME_LIMIT
from ...study.language.functions import Array
from ...study.rules import SUMMARIES
from ...study.stages import Stage
from ..judging import borderline
from ..methods.fitting import data_terms
from ..plan import AnalysisPlan, ScenarioPlan
from .stored import StoredFits

# These terms are read from the data, the estimates or the estimator's outputs. A fit has any other only if a
# rule asked for it when the fit was made.
_FOUND_ELSEWHERE = (None, "output", *SUMMARIES)


def resumed(
    plan: ScenarioPlan, analysis: AnalysisPlan, trials: Batch, stored: Columns
) -> tuple[AnalysisPlan, Array]:
    """The analysis answering from its stored fits where they suffice, and the stage at which each trial
    enters.

    Stored rows are offered only if the looks are unchanged, so a trial enters at the stage where it ended
    before. Any other starts again from the first.
    """
    resolved, entering = analysis.resolved, np.zeros(len(trials), int)
    stored = select(stored, np.isin(stored["replicate"], trials.replicates))
    if not (analysis.traits.reusable and resolved.is_plain) or not len(stored["replicate"]):
        return analysis, entering
    endings = stored.pop("fit.stop", np.zeros(len(stored["replicate"])))
    last_fits = Fits.from_columns(stored, resolved.estimands, resolved.terms.values())
    kept = {}
    for position, stage in enumerate(resolved.stages):
        numbers = stage.first_stop + np.arange(len(stage.stops) + stage.is_final)
        here = np.flatnonzero(np.isin(endings, numbers))
        if not len(here):
            continue
        fits, places = last_fits.take(here), stored["replicate"][here] - trials.replicates[0]
        seen = trials.head(stage.at).take(places).where(resolved.spec.rows)
        fits.terms = {term: fits.terms[term] for term in stage.terms if term in fits.terms}
        fits.terms |= data_terms(stage.terms, seen)
        usable = _suffices(plan, analysis, stage, fits)
        entering[places[usable]] = position
        kept[stage.key] = stored["replicate"][here][usable], fits.take(usable)
    return replace(analysis, method=StoredFits(analysis.method, kept)), entering


def _suffices(plan: ScenarioPlan, analysis: AnalysisPlan, stage: Stage, fits: Fits) -> Array:
    """Whether each stored fit has all that the stage's rules read, and is the fit that they would get now."""
    usable = np.ones(len(fits), bool)
    for position in np.flatnonzero(fits.failed):  # the time limit may be what has changed
        usable[position] = fits.problems[position].cause != TIME_LIMIT
    for term in (term for term in stage.terms if term.function not in _FOUND_ELSEWHERE):
        has_term = ~np.isnan(fits.terms[term].value).any(1) if term in fits.terms else False
        usable &= fits.failed | has_term
    if analysis.resolved.described(stage.terms).keys() != analysis.resolved.estimands.keys():
        usable[:] = False  # only the estimands' summaries are stored
    if fits.borderline is None:
        return usable
    # A borderline fit gets more draws, so how many it took may have depended on the old thresholds.
    is_borderline = borderline(stage, fits, plan.unstopped(analysis))
    if analysis.resolved.looks:
        usable &= ~is_borderline & (fits.borderline != 1)
    if not analysis.resolved.spec.sampler:
        usable &= ~is_borderline & (fits.refined != 1)
        fits.refined = None  # none of those that are kept was
    return usable
