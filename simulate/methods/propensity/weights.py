"""One candidate's weights, in a batch of samples or in the population, and what fitting them adds to an
error.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ....diagnostics.balance import FIT_RESIDUE, weights_for
from ....results.problems import FitProblem
from ....study.language.functions import Array
from ....study.weighting import CandidateSpec
from .censoring import Censoring, censor
from .matching import Matching, match
from .rows import INFINITE_WEIGHT, NO_OVERLAP, Findings, WeightedRows, note
from .scores import Scored, score_treatment
from .strata import Strata, stratify
from .trimming import untrimmed


@dataclass(frozen=True)
class Weighted:
    """The `weights` of `rows`, 0 in rows that do not count. `unstabilised` lacks their numerator.

    Four arrays mark rows. Trimming leaves the `untrimmed`. The estimate is about the `represented`, who are
    those less any of the target's arm who find no match. The `remaining` are left after trimming, matching
    and censoring, and `cut` marks those whose weight is truncated.
    """

    candidate: CandidateSpec
    rows: WeightedRows
    findings: Findings
    scored: list[Scored]
    weights: Array
    unstabilised: Array
    untrimmed: Array
    represented: Array
    remaining: Array
    cut: Array | None = None
    strata: Strata | None = None
    matching: Matching | None = None
    censoring: Censoring | None = None

    @property
    def described(self) -> WeightedRows:
        """The rows whose unweighted means and SDs the diagnostics start from: those with an outcome."""
        return self.censoring.with_outcome if self.censoring else self.rows

    def standard_error(self, influence: Array, weighted: Array | None, plain: Array | None = None) -> Array:
        """The root of the sum of squared influences, with what each participant adds by moving the weights.

        `influence` is that at known weights. Of it, the part `weighted` acts through the candidate's weights,
        and the part `plain` through the censoring weights alone. Where the effect of the fitted score is not
        worked out for a matching, each matched set counts as one participant.
        """
        if not self.candidate.fixed_se:
            if weighted is not None:
                influence = influence + self._influence_through_weights(weighted)
            if plain is not None and self.censoring:
                influence = influence + self.censoring.influence_through_weights(self.rows, plain)
        if self.matching and not self._splits_influence:
            influence = self.matching.set_totals(influence)
        return np.asarray(np.sqrt(np.vecdot(influence, influence)))

    @property
    def _splits_influence(self) -> bool:
        return not self.candidate.fixed_se and self.scored[0].fit is not None

    def _influence_through_weights(self, influence: Array) -> Array:
        """What each participant adds through the models behind the weights. A truncated one does not move."""
        rows, added = self.rows, np.zeros((1, 1))
        if not (self.strata or self.censoring or any(scores.fit or scores.tilts for scores in self.scored)):
            return added
        influence = rows.totals(influence)
        if self.cut is not None:
            influence = np.where(self.cut, 0.0, influence)
        if self.censoring:
            added = self.censoring.influence_through_weights(rows, influence)
        subclasses = self.matching if self.matching and self._splits_influence else self.strata
        if subclasses:
            through_subclasses, influence = subclasses.split_influence(influence)
            added = added + through_subclasses
        for scores in self.scored:
            added = added + scores.influence_through_scores(rows, influence, self.candidate.settings.target)
        return rows.spread(added)


def weigh(rows: WeightedRows, candidate: CandidateSpec) -> Weighted:
    """The weights of a candidate, and what went wrong in which replicate.

    The steps are: score everyone; trim; weight, stratify or match those who are left; weight for censoring;
    stabilise; and truncate. Over time, the weight is the product of each treatment's.
    """
    findings, target = Findings(np.zeros(len(rows.counts), bool)), candidate.settings.target
    scored = [score_treatment(rows, step, candidate, findings) for step in candidate.steps]
    first = scored[0]
    within = untrimmed(rows, first, candidate.trim, findings) if candidate.trim else rows.present
    represented = remaining = within
    strata = matching = censoring = None
    if candidate.strata:
        strata = stratify(rows, first, within, candidate.strata, target, findings)
        factors = [weights_for(strata.logit, first.treated, target)]
    elif candidate.match:
        matching = match(first, within, candidate.match, target, findings)
        factors, remaining = [matching.weights], matching.matched_set >= 0
        represented = within & (remaining | ~matching.is_seeker)
    else:
        factors = [scores.weights(target) for scores in scored]
    if candidate.censoring:
        censoring = censor(rows, candidate.censoring, findings)
        factors, remaining = [*factors, censoring.weights], remaining & censoring.with_outcome.present
    weights = _product(factors, remaining)
    infinite = FitProblem(INFINITE_WEIGHT, "someone took an arm whose probability is 0")
    note(findings.failed, np.isinf(weights).any(1), infinite)

    weighted = Weighted(candidate, rows, findings, scored, weights, weights, within, represented, remaining)
    weighted = _stabilised_and_truncated(
        replace(weighted, strata=strata, matching=matching, censoring=censoring)
    )
    for step in candidate.steps:
        arm_totals = np.vecdot(rows.balance(step, candidate.settings.sd).arms, weighted.weights[:, None])
        no_overlap = FitProblem(NO_OVERLAP, f"one arm of `{step.treatment}` has no weight")
        note(findings.failed, (arm_totals == 0).any(1), no_overlap)
    return weighted


def _stabilised_and_truncated(weighted: Weighted) -> Weighted:
    """The weights times the numerator model's probability of the treatments taken, cut at their quantiles."""
    rows, remaining, weights = weighted.rows, weighted.remaining, weighted.weights
    inverses, divisor = [], np.ones(1)
    for scores in weighted.scored:
        if scores.step.numerator:
            fit = rows.fit(scores.step.numerator, scores.step.treatment)
            weighted.findings.note_fit(fit, f"the numerator of `{scores.step.treatment}`")
            inverses.append(weights_for(fit.logit, scores.treated, "ate"))
    if inverses:
        divisor = np.where(remaining, _product(inverses, remaining), 1.0)
        weights = weights / divisor
    if not weighted.candidate.truncate:
        return replace(weighted, weights=weights)
    low, high = rows.quantiles(weights, remaining, list(weighted.candidate.truncate))[..., None]
    cut = remaining & ((weights < low * (1 - FIT_RESIDUE)) | (weights > high * (1 + FIT_RESIDUE)))
    weights = np.where(cut, weights.clip(low, high), weights)
    return replace(weighted, weights=weights, unstabilised=weights * divisor, cut=cut)


def _product(factors: Iterable[Array], among: Array) -> Array:
    """The product of the factors in the rows that `among` marks, and 0 in the others."""
    weights = reduce(np.multiply, factors)
    return weights if among.all() else np.where(among, weights, 0.0)


def weigh_participants(rows: WeightedRows, candidate: CandidateSpec) -> Weighted:
    """The weights of a sample. Those who are alike are weighted as one row, if the candidate allows."""
    if candidate.treats_alike_rows_alike:
        rows = rows.grouped([*candidate.nodes, *candidate.truths])
    return weigh(rows, candidate)
