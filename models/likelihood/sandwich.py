"""The sandwich covariance of a maximum likelihood estimate whose weights are not counts of participants.

With V the inverse of the weighted information, and u_g the sum of the weighted scores in a participant or a
matched set, the covariance is

    V (sum_g u_g u_g') V.

The weights are taken as known and there is no small-sample factor, so it is HC0 for a regression (White 1982)
and the robust variance of Lin and Wei (1989) for Cox's model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ...study.errors import mistake
from ...study.language.distributions import DISTRIBUTIONS, JOINT, components
from ...study.language.expression import Call, Name, Number, calls
from ...study.language.functions import Array
from ...study.program import Likelihood, Program
from ...study.weighted_analysis import MATCHED_SET
from ..batch import Batch
from ..risk_sets import risk_sets
from .families import SMALLEST_NUMBER, Cox
from .optimum import ON_A_BOUND, Optima, by_name, positions_of

# In SEs. It keeps within the range of every parameter, since a maximum nearer to a bound has failed. The
# error of a central difference is about its square.
DIFFERENCE = ON_A_BOUND / 2
VALUES_AT_ONCE = 2**15  # participants in the data sets that are worked on together; they fit a cache
WEIGHT_SCALE = "<scale of the weights>"  # a value that no study can name


def check_sandwich(name: str, program: Program) -> None:
    """Refuse a likelihood that is not a sum of one term for each participant, or Cox's."""
    for likelihood in program.likelihoods:
        where = ("analyses", name, "model", likelihood.name)
        if not likelihood.axes.rows:
            cause = f"`{likelihood.name}` has fixed data, so it has no participants for a sandwich error"
            raise mistake(cause, "remove it, or remove `estimator:`", where)
        if calls(likelihood.distribution, *JOINT):
            hint = "write `normal(...)` for the visits: the sandwich allows for their correlation"
            raise mistake("`multi_normal` has no sandwich errors for a fitted weight", hint, where)


def with_mean_weight_of_one(program: Program, batch: Batch) -> tuple[Program, Batch]:
    """The model and its data with every weight multiplied by (observations with a weight) / (sum of weights).

    Fitted weights count no participants. On this scale their sum is the number of observations, from which
    least squares takes its degrees of freedom.
    """
    observations, total = np.zeros(len(batch)), np.zeros(len(batch))
    scaled = []
    for likelihood in program.likelihoods:
        weight = likelihood.weight or Number(1)
        shape = (len(batch), batch.n, likelihood.axes.size or 1)
        weights = np.broadcast_to(np.where(batch.mask, batch.evaluate(weight), 0.0), shape)
        observations += (weights > 0).sum(axis=(1, 2))
        total += weights.sum(axis=(1, 2))
        scaled.append(replace(likelihood, weight=Call("*", (weight, Name(WEIGHT_SCALE)))))
    scale = np.divide(observations, total, out=np.ones(len(batch)), where=total > 0)
    values = {**batch.values, WEIGHT_SCALE: scale[:, None, None]}
    return replace(program, likelihoods=scaled), replace(batch, values=values)


def with_sandwich(program: Program, optima: Optima, batch: Batch) -> Optima:
    """The same estimates with the sandwich covariance, to which the normal distribution applies."""
    covariance = optima.covariance.copy()
    fitted = np.flatnonzero(np.isfinite(optima.estimate).all(axis=1))
    at_once = max(VALUES_AT_ONCE // batch.n, 1)
    for start in range(0, len(fitted), at_once):
        positions = fitted[start : start + at_once]
        data = batch.take(positions)
        maximum = _Maximum(program, data, optima.estimate[positions], DIFFERENCE * optima.se[positions])
        with np.errstate(all="ignore"):
            scores = sum(_scores(likelihood, maximum) for likelihood in program.likelihoods)
        influence = _by_matched_set(optima.covariance[positions] @ scores, data)
        covariance[positions] = influence @ influence.mT
    return replace(optima, covariance=covariance, df=np.full(len(batch), np.inf))


@dataclass(frozen=True)
class _Maximum:
    """Some data sets, their estimates, and the step in each parameter for a central difference."""

    program: Program
    data: Batch
    estimate: Array
    steps: Array

    def at(self, parameters: Array) -> Batch:
        """The data, with these values of the parameters."""
        values = by_name(parameters, positions_of(self.program))
        return replace(self.data, values={**self.data.values, **values})

    def slopes(self, function: Callable[[Batch], Array]) -> Array:
        """The derivatives of a value of each participant, as `(replicate, parameter, participant)`."""
        slopes = []
        for position, unit in enumerate(np.eye(self.estimate.shape[1])):
            above, below = self.estimate + self.steps * unit, self.estimate - self.steps * unit
            difference = function(self.at(above)) - function(self.at(below))
            slopes.append(difference / (above - below)[:, position, None])
        return np.stack(slopes, axis=1)


def _scores(likelihood: Likelihood, maximum: _Maximum) -> Array:
    """Each participant's weighted score, as `(replicate, parameter, participant)`."""
    data = maximum.data
    weight = np.where(data.mask, data.evaluate(likelihood.weight or Number(1)), 0.0)
    observed = data.evaluate(likelihood.observed)
    event = data.evaluate(likelihood.event) if likelihood.event else None
    if likelihood.distribution.function == "cox":
        return _cox_scores(likelihood.distribution, maximum, observed, event, weight)

    def weighted_log_likelihood(at: Batch) -> Array:
        terms = _log_likelihood(likelihood.distribution, at, observed, event)
        return np.asarray(np.where(weight > 0, weight * terms, 0.0).sum(axis=2))

    return maximum.slopes(weighted_log_likelihood)


def _log_likelihood(call: Call, data: Batch, observed: Array, event: Array | None) -> Array:
    """The log likelihood of each observation.

    Between the limits a and b, an event at y has the likelihood f(y) / (S(a) - S(b)), and a time censored at
    y has (S(y) - S(b)) / (S(a) - S(b)). A count may equal its lower limit, so a - 1 stands for a.
    """
    if call.function == "mixture":
        shares = data.evaluate(call.args[0])
        parts = [
            np.log(shares[..., position, None]) + _log_likelihood(part, data, observed, None)
            for position, part in enumerate(components(call))
        ]
        return np.asarray(scipy.special.logsumexp(np.broadcast_arrays(*parts), axis=0))
    family = DISTRIBUTIONS[call.function]
    arguments = [data.evaluate(argument) for argument in call.args]
    if call.function == "bernoulli":
        return np.asarray(np.log(np.where(observed == 1, arguments[0], 1 - arguments[0])))
    if family.probabilities:
        chances = family.probabilities(*arguments)[..., None, :]
        is_observed = observed[..., None] == np.arange(chances.shape[-1])
        return np.asarray(np.log(np.where(is_observed, chances, 0.0).sum(axis=-1)))

    density, lower, upper = family.frozen(*arguments), call.keyword("lower"), call.keyword("upper")
    terms = density.logpmf(observed) if family.support.discrete else density.logpdf(observed)
    beyond = density.sf(data.evaluate(upper)) if upper else 0.0
    if event is not None:
        terms = np.where(event == 1, terms, np.log(density.sf(observed) - beyond))
    if lower:
        limit = data.evaluate(lower)
        return np.asarray(
            terms - np.log(density.sf(np.ceil(limit) - 1 if family.support.discrete else limit) - beyond)
        )
    return np.asarray(terms - np.log1p(-beyond))


def _cox_scores(call: Call, maximum: _Maximum, time: Array, event: Array | None, weight: Array) -> Array:
    """The weighted score residuals, where x is the derivative of the predictor."""
    data = maximum.data
    shape = (len(data), data.n)
    weight = np.broadcast_to(weight[..., 0], shape)

    def of_the_analysed(values: Array) -> Array:
        return np.where(weight > 0, values[..., 0], 0.0)

    def predictor(at: Batch) -> Array:
        return of_the_analysed(at.evaluate(call.args[0]))

    labels = call.keyword("strata")
    is_event = of_the_analysed(np.ones((1, 1, 1)) if event is None else event)
    sets = risk_sets(of_the_analysed(time), is_event, weight, data.evaluate(labels) if labels else None)
    eta = sets.arranged(predictor(maximum.at(maximum.estimate)))
    ties = vars(sets.ties) if sets.ties else {}
    unused = np.empty(0)
    model = _CoxResiduals(unused, unused, sets.weight, sets.event_weight, sets.tie_weight, **ties)
    risk = sets.weight * np.exp(eta - eta[..., :1])  # the first place is in every risk set of its stratum

    # A place that nobody fills repeats a participant, and has a residual of 0.
    participants = (sets.participant + data.n * np.arange(len(data))[:, None, None]).ravel()
    scores = []
    for covariate in maximum.slopes(predictor).swapaxes(0, 1):
        residuals = model.score_residuals(risk, sets.arranged(covariate))
        scores.append(np.bincount(participants, residuals.ravel(), weight.size).reshape(shape))
    return np.stack(scores, axis=1)


class _CoxResiduals(Cox):
    """Efron's partial likelihood, for the share of its score that is due to each place."""

    def score_residuals(self, risk: Array, x: Array) -> Array:
        """u_i = w_i d_i (x_i - mean of x_k over i's tied events) - r_i sum_k c_ik (m_k / D_k) (x_i - x_k).

        The sum is over the events k, and c_ik is the share of i that the denominator D_k holds (Therneau and
        Grambsch 2000). The other symbols are those of `Cox`.
        """
        denominator = self._at_risk(risk) + SMALLEST_NUMBER
        jump, mean = self.tie_weight / denominator, self._at_risk(risk * x) / denominator
        expected = risk * (x * self._cumulative_hazard(jump) - self._cumulative_hazard(jump * mean))
        return np.asarray(self.event_weight * (x - self._mean_over_ties(mean)) - expected)

    def _mean_over_ties(self, values: Array) -> Array:
        """The mean over each place's group of tied events, which is known by its last place."""
        if self.last is None:
            return values
        groups = self._flat_places[0].ravel()
        means = np.bincount(groups, values.ravel())[groups] / np.bincount(groups)[groups]
        return np.asarray(means.reshape(values.shape))


def _by_matched_set(influence: Array, data: Batch) -> Array:
    """Add up the participants of each matched set, if the candidate matches (Austin 2013)."""
    if MATCHED_SET not in data.values:
        return influence
    count, parameters, _ = influence.shape
    labels = data.values[MATCHED_SET][..., 0].astype(int)
    sets = labels.max() + 1
    cells = np.arange(count * parameters).reshape(count, parameters, 1) * sets + labels[:, None]
    return np.bincount(cells.ravel(), influence.ravel(), count * parameters * sets).reshape(count, -1, sets)
