"""The terms that read the data alone, among those whom an analysis covers where its trial ends."""

from collections.abc import Iterable

import numpy as np

from ...models.batch import Batch
from ...results.fits import TermValues
from ...study.rules import Term
from ..methods.fitting import data_terms
from ..methods.weighted import fit_candidate_of
from ..plan import AnalysisPlan, ScenarioPlan


def terms_of_the_analysed(
    plan: ScenarioPlan, analysis: AnalysisPlan, terms: Iterable[Term], seen: Batch
) -> dict[Term, TermValues]:
    """Return their values. Where the analysis's candidate failed, nobody knows whom it covers."""
    data, of_candidate = fit_candidate_of(plan, analysis, seen)
    values = data_terms(terms, data.where(analysis.resolved.spec.rows))
    for term in values:
        if not term.is_parameter:
            values[term].value[of_candidate.failed] = np.nan
    return values
