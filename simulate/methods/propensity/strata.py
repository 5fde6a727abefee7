"""`strata:`: comparing the arms within strata of the score, by the weights that such a comparison implies."""

from dataclasses import dataclass

import numpy as np

from ....diagnostics.balance import FIT_RESIDUE, weight_slope
from ....results.problems import FitProblem
from ....study.language.functions import Array, expit
from .rows import ARMS, EMPTY_STRATUM, Findings, WeightedRows, in_target
from .scores import Scored
from .trends import Groups


@dataclass(frozen=True)
class Strata:
    """Each row's `stratum` from 0, of `count`. `logit` is that of the share of its stratum who are treated.

    Weighting by that share averages the strata's means in proportion to their members of the target
    population. `counts` are those of the rows that are stratified.
    """

    stratum: Array
    count: int
    logit: Array
    counts: Array
    scores: Scored
    target: str

    def split_influence(self, influence: Array) -> tuple[Array, Array]:
        """What each participant adds to an influence u through the strata's shares, and what is left of u.

        With a share q of n participants, i adds (A_i - q) sum_j u_j dlog(w_j)/dlogit(q) / (n q (1 - q)), as
        in a logistic regression on the strata. An error in the score's coefficients then acts only through
        what the score does not explain of u, within a stratum and an arm.
        """
        treated, share = self.scores.treated, expit(self.logit)
        residual = np.where(self.counts > 0, treated - share, 0.0)
        pull = influence * weight_slope(residual, treated, self.target)
        added = residual * Groups(self.stratum, self.count).ratio(pull, self.counts * share * (1 - share))
        cells = Groups(2 * self.stratum + (treated == 1).astype(int), 2 * self.count)
        return added, influence - self.counts * cells.trend(influence, self.counts, self.scores.logit)


def stratify(
    rows: WeightedRows, scores: Scored, among: Array, count: int, target: str, findings: Findings
) -> Strata:
    """Cut the rows that `among` marks at the quantiles 1/count, 2/count, ... of the target's scores.

    A score on a cut belongs to the stratum below it, and one beyond the target's range to the nearest.
    """
    levels = [k / count for k in range(1, count)]
    stratum = np.zeros(rows.counts.shape, int)
    for cut in rows.quantiles(scores.score, among & in_target(scores.treated, target), levels):
        stratum += scores.score > cut[:, None] + FIT_RESIDUE

    groups, counts = Groups(stratum, count), rows.counts * among
    sizes = {arm: groups.totals(counts * (scores.treated == arm)) for arm in ARMS}
    for position, number in np.argwhere((sizes[0] == 0) | (sizes[1] == 0)).tolist():
        absent = [members for arm, members in ARMS.items() if sizes[arm][position, number] == 0]
        lack = f"has none of {absent[0]}" if len(absent) == 1 else "has nobody, since many scores are tied"
        findings.failed.setdefault(position, FitProblem(EMPTY_STRATUM, f"stratum {number} {lack}"))
    return Strata(stratum, count, groups.spread(np.log(sizes[1] / sizes[0])), counts, scores, target)
