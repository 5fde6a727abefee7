"""A candidate's rows, scores, weights and strata, for an analysis that reads them."""

from dataclasses import dataclass

import numpy as np

from ....models.batch import Batch
from ....study.language.functions import Array
from ....study.weighting import CandidateSpec
from .rows import Problems, WeightedRows
from .weights import Weighted, weigh


@dataclass(frozen=True)
class WeightedParticipants:
    """`rows` marks who remains after `rows:`, trimming, matching and censoring, as `(replicate,
    participant)`.

    The other columns are 0 elsewhere. `score` is that of the last treatment, and `stratum` numbers the strata
    or the matched sets from 0. A replicate that `failed` has no rows.
    """

    rows: Array
    score: Array
    weight: Array
    stratum: Array | None
    failed: Problems
    troubled: Problems
    separated: Array
    _weighted: Weighted

    def standard_error(self, influence: Array) -> Array:
        """The sandwich error of an estimate on which participants have this influence at known weights."""
        with np.errstate(all="ignore"):
            return self._weighted.standard_error(influence, influence)


def weighted_participants(candidate: CandidateSpec, batch: Batch) -> WeightedParticipants:
    """Apply a candidate to each data set of a batch, with no diagnostics and no estimates."""
    with np.errstate(all="ignore"):
        weighted = weigh(WeightedRows.of(batch.where(candidate.rows)), candidate)
    findings, rows = weighted.findings, weighted.remaining.copy()
    rows[list(findings.failed)] = False
    stratum = None
    if weighted.strata:
        stratum = np.where(rows, weighted.strata.stratum, 0.0)
    elif weighted.matching:
        stratum = np.where(rows, weighted.matching.matched_set, 0.0)
    return WeightedParticipants(
        rows=rows,
        score=np.where(rows, weighted.scored[-1].score, 0.0),
        weight=np.where(rows, weighted.weights, 0.0),
        stratum=stratum,
        failed=findings.failed,
        troubled=findings.troubled,
        separated=findings.separated,
        _weighted=weighted,
    )
