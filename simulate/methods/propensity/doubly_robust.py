"""`outcome:`: the augmented weighted mean, which is consistent if the weights or the regression are right.

With the prediction m(x) of a regression in the arm, a mean is

    sum(h m) / sum(h) + sum(s (y - m)) / sum(s),

where h marks the target population and s is the arm's weights: the target's mean prediction, plus the
weighted mean residual.
"""

from dataclasses import dataclass, field

import numpy as np

from ....models.predictions import Predictions, predict_outcome
from ....results.problems import FitProblem
from ....study.language.expression import Name, Node, text
from ....study.language.functions import Array
from ....study.weighted_estimands import Mean
from .means import EstimatedMean, hajek, shares_in, subgroup, weighted_mean, with_outcome
from .rows import ARMS, NO_PREDICTION, TARGET_ARM, WeightedRows, in_target, note
from .weights import Weighted


@dataclass
class DoublyRobust:
    """The doubly robust means of the participants in `rows`. Each regression is fitted once."""

    rows: WeightedRows
    weighted: Weighted
    _regressions: dict[tuple[Node, int, bool], Predictions] = field(default_factory=dict)

    def mean(self, mean: Mean) -> EstimatedMean:
        """The estimate of one mean. One that sets no treatment takes each row's prediction from its own arm.

        Beside the influences of the two means, participant i of the arm has one through the regression:
        (y_i - m_i) x_i' I^-1 sum_j (h_j / sum(h) - s_j / sum(s)) x_j dm_j/d(x'b).
        """
        rows, weighted = self.rows, self.weighted
        target = weighted.candidate.settings.target
        is_as_observed = mean.arms in ((), (TARGET_ARM.get(target),))
        if is_as_observed and not weighted.censoring:  # h and s are the same, so the predictions cancel
            return weighted_mean(rows, weighted, mean)

        population = subgroup(rows, mean) * self._marks(weighted.represented)
        if mean.arms:
            population = population * in_target(self._treated, target)
            predicted_by = {int(mean.arms[0]): np.ones(population.shape, bool)}
        else:
            predicted_by = {arm: self._treated == arm for arm in ARMS}
        regressions = {arm: self._regression(mean.outcome, arm, is_as_observed) for arm in predicted_by}
        predictions = np.zeros(population.shape)
        for arm, regression in regressions.items():
            predictions = np.where(predicted_by[arm], regression.mean, predictions)

        shares = shares_in(rows, weighted, mean)
        residuals = with_outcome(rows, weighted).column(mean.outcome) - predictions
        mean_prediction, influence = hajek(population, predictions)
        mean_residual, of_weights = hajek(shares, residuals)
        influence += of_weights
        gap = population / population.sum(1, keepdims=True) - shares / shares.sum(1, keepdims=True)
        for arm, regression in regressions.items():
            leverage = regression.project(gap * predicted_by[arm] * regression.slope)
            influence += np.where(self._fitted(arm), residuals * leverage, 0.0)
        return EstimatedMean(mean_prediction + mean_residual, influence, of_weights)

    def _regression(self, outcome: Node, arm: int, for_own_arm: bool) -> Predictions:
        """The unweighted regression of an outcome among those of an arm who remain. Problems are noted."""
        key = outcome, arm, for_own_arm
        if key in self._regressions:
            return self._regressions[key]
        candidate, findings = self.weighted.candidate, self.weighted.findings
        y = with_outcome(self.rows, self.weighted).column(outcome)
        is_binary = ((y == 0) | (y == 1)).all(1)
        wanted = self._treated == arm if for_own_arm else in_target(self._treated, candidate.settings.target)
        wanted = wanted & self._marks(self.weighted.represented)
        columns = self.rows.columns(candidate.outcome or {})
        fit = predict_outcome(columns, y, self._fitted(arm).astype(float), wanted, is_binary)

        model = f"the regression of `{text(outcome)}` among {ARMS[arm]}"
        unseen = FitProblem(
            NO_PREDICTION, f"{model} never saw a level or a term that others in the target have"
        )
        note(findings.failed, fit.undetermined, unseen)
        findings.note_separation(fit.separated, f"{model} predicts some outcomes perfectly")
        findings.note_unconverged(~fit.converged, model)
        self._regressions[key] = fit
        return fit

    def _fitted(self, arm: int) -> Array:
        """Mark the rows to which an arm's regression is fitted."""
        return np.asarray(self._marks(self.weighted.remaining) & (self._treated == arm))

    def _marks(self, of_weighted_rows: Array) -> Array:
        return self.weighted.rows.spread(of_weighted_rows)

    @property
    def _treated(self) -> Array:
        return self.rows.column(Name(self.weighted.candidate.steps[0].treatment))
