"""`match:`: greedy nearest neighbours on the score, without replacement.

The members of the target's arm are the *seekers*, and those of the other arm the *partners*.
"""

import math
from dataclasses import dataclass

import numpy as np

from ....results.problems import FitProblem
from ....study.language.functions import Array, expit
from ....study.schema import Match
from .rows import ARMS, NO_MATCH, TARGET_ARM, Findings, note
from .scores import Scored
from .trends import Groups

DECIMALS = 10  # of a logit; rows with the same covariates differ beyond them by the fit's rounding alone
BANDS = 5  # of matched sets, in each of which the outcome is taken to be a straight line in the logit


@dataclass(frozen=True)
class Matching:
    """Each row's `matched_set`, or -1, and its weight: 1 for a seeker, and 1/k for each of its k partners.

    Sets are numbered from 0 in the order in which they were made. `logit` is that of each set's seeker.
    """

    matched_set: Array
    weights: Array
    is_seeker: Array
    logit: Array

    def set_totals(self, influence: Array) -> Array:
        """The influence of each matched set, and then of each unmatched row, which is a set of its own."""
        n = self.matched_set.shape[1]
        sets = Groups(np.where(self.matched_set >= 0, self.matched_set, n + np.arange(n)), 2 * n)
        return sets.totals(influence)

    def split_influence(self, influence: Array) -> tuple[Array, Array]:
        """What each participant adds to an influence u through the matching, and what is left of u.

        A partner's score is set by its seeker's, so the part of its influence that the score explains belongs
        to the seeker. An error in the score's coefficients acts only through the rest. The part is a straight
        line in the logit within each band of sets.
        """
        sets = np.maximum(self.matched_set, 0)
        bands = Groups(sets * BANDS // (sets.max(1, keepdims=True) + 1), BANDS)
        of_partners = np.where(self.is_seeker, 0.0, self.weights)
        explained = bands.trend(np.where(self.is_seeker, 0.0, influence), of_partners, self.logit)
        added = np.where(self.is_seeker, self.weights, -self.weights) * explained
        return added, influence - of_partners * explained


def match(scores: Scored, among: Array, settings: Match, target: str, findings: Findings) -> Matching:
    """Match the rows that `among` marks. The caliper is in SDs of their finite logits, both arms together."""
    seekers_arm = TARGET_ARM[target]
    is_seeker = among & (scores.treated == seekers_arm)
    logit = scores.logit if seekers_arm == 1 else -scores.logit  # of being in the seekers' arm
    logit = logit.round(DECIMALS)
    matched_set, weights, set_logit = np.full(among.shape, -1), np.zeros(among.shape), np.zeros(among.shape)

    for position, logits in enumerate(logit):
        if position in findings.failed:
            continue
        order = np.flatnonzero(among[position])
        order = order[(-logits[order]).argsort(kind="stable")]
        seekers, partners = order[is_seeker[position, order]], order[~is_seeker[position, order]]
        width = _caliper_width(logits[order], settings.caliper)
        chosen_by = np.array(nearest_neighbours(logits[seekers], logits[partners], settings.ratio, width))

        partners, chosen_by = partners[chosen_by >= 0], chosen_by[chosen_by >= 0]
        successful, sets, sizes = np.unique(chosen_by, return_inverse=True, return_counts=True)
        seekers = seekers[successful]
        matched_set[position, seekers], matched_set[position, partners] = np.arange(len(seekers)), sets
        weights[position, seekers], weights[position, partners] = 1.0, 1 / sizes[sets]
        set_logit[position, seekers], set_logit[position, partners] = logits[seekers], logits[seekers][sets]

    nobody = FitProblem(NO_MATCH, f"none of {ARMS[seekers_arm]} has a match within the caliper")
    note(findings.failed, ~weights.any(1), nobody)
    return Matching(matched_set, weights, is_seeker, set_logit)


def nearest_neighbours(seekers: Array, partners: Array, ratio: int, width: float) -> list[int]:
    """For each partner, the position of the seeker who takes it, or -1. Both are logits in falling order.

    In each of `ratio` rounds, each seeker in turn takes the free partner with the nearest score, among those
    whose logit is within `width` of its own. Partners with the same score form a tie, and are taken in order.
    The ties above a seeker are a stack and those below it a queue, so the nearest is at the top of one or
    the head of the other.
    """
    negated, starts, sizes = np.unique(-partners, return_index=True, return_counts=True)
    next_free, ends = starts.tolist(), (starts + sizes).tolist()
    tie_logits, tie_scores = np.nan_to_num(-negated).tolist(), expit(-negated).tolist()
    seeker_logits, seeker_scores = np.nan_to_num(seekers).tolist(), expit(seekers).tolist()
    chosen_by = [-1] * len(partners)
    for _ in range(ratio):
        above: list[int] = []
        below = [tie for tie in reversed(range(len(ends))) if next_free[tie] < ends[tie]]
        for seeker, (logit, score) in enumerate(zip(seeker_logits, seeker_scores, strict=True)):
            while below and tie_logits[below[-1]] > logit:
                above.append(below.pop())
            gap_above = gap_below = math.inf
            if above and tie_logits[above[-1]] - logit <= width:
                gap_above = tie_scores[above[-1]] - score
            if below and logit - tie_logits[below[-1]] <= width:
                gap_below = score - tie_scores[below[-1]]
            if gap_above == gap_below == math.inf:
                continue
            side = above if gap_above < gap_below else below
            tie = side[-1]
            chosen_by[next_free[tie]] = seeker
            next_free[tie] += 1
            if next_free[tie] == ends[tie]:
                side.pop()
    return chosen_by


def _caliper_width(logits: Array, caliper: float | None) -> float:
    """The widest gap between matched logits. Without a caliper there is no limit."""
    if caliper is None:
        return math.inf
    finite = logits[np.isfinite(logits)]
    return caliper * float(finite.std(ddof=1)) if len(finite) > 1 else 0.0
