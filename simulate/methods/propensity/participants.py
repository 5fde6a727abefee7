"""A candidate's rows, scores, weights and strata, for an analysis that reads them."""

from dataclasses import dataclass, replace

import numpy as np

from ....models.batch import Batch
from ....study.language.functions import Array
from ....study.weighting import CandidateSpec
from .fitting import analysed_rows
from .rows import Problems
from .weights import weigh


@dataclass(frozen=True)
class WeightedParticipants:
    """`rows` marks who remains after `rows:`, trimming, matching and censoring, as `(replicate,
    participant)`.

    The other columns are 0 elsewhere. `score` is that of the last treatment. Strata and matched sets are
    numbered from 0. A replicate that `failed` has no rows.
    """

    rows: Array
    score: Array
    weight: Array
    stratum: Array | None
    matched_set: Array | None
    failed: Problems
    troubled: Problems
    separated: Array


def weighted_participants(candidate: CandidateSpec, batch: Batch) -> WeightedParticipants:
    """Apply a candidate to each data set of a batch, with no diagnostics and no estimates."""
    if not batch.mask.all():  # shared work is filed under `n`, which does not say whom this mask keeps
        batch = replace(batch, shared=None)
    with np.errstate(all="ignore"):
        weighted = weigh(analysed_rows(batch.where(candidate.rows), candidate), candidate)
    findings, rows = weighted.findings, weighted.remaining.copy()
    rows[list(findings.failed)] = False
    return WeightedParticipants(
        rows=rows,
        score=np.where(rows, weighted.scored[-1].score, 0.0),
        weight=np.where(rows, weighted.weights, 0.0),
        stratum=np.where(rows, weighted.strata.stratum, 0.0) if weighted.strata else None,
        matched_set=np.where(rows, weighted.matching.matched_set, 0) if weighted.matching else None,
        failed=findings.failed,
        troubled=findings.troubled,
        separated=findings.separated,
    )
