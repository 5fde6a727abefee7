"""Maximum likelihood for a generalised linear model, and least squares for a linear normal one."""

from collections.abc import Mapping

import numpy as np

from ...results.problems import FitProblem
from ...study.language import piecewise
from ...study.language.expression import Node, Number
from ...study.language.functions import Array, expit
from ...study.program import Program
from ..batch import Batch
from ..conjugate.affine import CONSTANT, ZERO, affine
from ..risk_sets import risk_sets
from .families import Binomial, Cox, Normal, Observations, Poisson
from .linear_form import LinearForm, LinearLikelihood
from .newton import maximise
from .optimum import Optima, positions_of

VALUES_AT_ONCE = (
    2**15
)  # observations in the data sets that are fitted together; these fit a processor's cache
DESIGN_AT_ONCE = 2**20  # likewise the entries of their design matrices, which bounds the memory
# Residuals this small beside the outcomes are rounding error, so the model fits exactly.
EXACT_FIT = 1e-13
NO_RESIDUAL = FitProblem("no maximum", "the model fits the data exactly, so the SD is 0")
NO_FREEDOM = FitProblem(
    "no maximum", "the weights count as participants, and sum to no more than the number of coefficients"
)


def fit_linear(program: Program, form: LinearForm, batch: Batch) -> Optima:
    """Fit each data set."""
    size = sum(map(len, positions_of(program).values()))
    at_once = max(min(VALUES_AT_ONCE, DESIGN_AT_ONCE // size) // max(batch.n, 1), 1)
    with np.errstate(all="ignore"):
        starts = range(0, len(batch), at_once)
        return Optima.joined([_fit(program, form, batch.take(slice(at, at + at_once))) for at in starts])


def _fit(program: Program, form: LinearForm, batch: Batch) -> Optima:
    positions = positions_of(program, without=form.sd)
    data = [_LikelihoodData(line, positions, form.sd, batch) for line in form.likelihoods]
    observations = [part.observations() for part in data]
    optima, heights = maximise(observations)
    if form.sd:
        optima = _with_residual_sd(optima, -2 * heights, data, positions_of(program)[form.sd].start)

    # The delta method: a covariance is multiplied by the slopes of the two inverse links.
    slopes = np.ones(optima.estimate.shape)
    for name, span in positions_of(program).items():
        linked = optima.estimate[:, span]
        if form.links[name] == "log":
            optima.estimate[:, span] = slopes[:, span] = np.exp(linked)
        elif form.links[name] == "logit":
            optima.estimate[:, span], slopes[:, span] = expit(linked), expit(linked) * expit(-linked)
    optima.covariance *= slopes[:, :, None] * slopes[:, None, :]
    return optima


def _with_residual_sd(fit: Optima, squares: Array, data: list["_LikelihoodData"], position: int) -> Optima:
    """Least squares, from a fit at s = 1 where every SD is s times a known number.

    With N observations and p coefficients, s^2 = RSS / (N - p) multiplies the covariance, and log s has the
    variance 1 / (2 (N - p)). N is the sum of the weights. The SD's parameter is log(s) / k.
    """
    df = sum(part.weight.sum(axis=1) for part in data) - fit.estimate.shape[1]
    outcome_squares = sum(np.vecdot(part.precision, part.outcome**2) for part in data)
    variance, power = squares / df, data[0].log_sd[0].flat[0]

    covariance = fit.covariance * variance[:, None, None]
    covariance = np.insert(np.insert(covariance, position, 0, axis=1), position, 0, axis=2)
    covariance[:, position, position] = 1 / (2 * df * power**2)
    estimate = np.insert(fit.estimate, position, np.log(variance) / (2 * power), axis=1)
    optima = Optima(estimate, covariance, np.asarray(df), fit.problems)
    is_exact = ~(squares > EXACT_FIT**2 * outcome_squares)
    optima.fail(is_exact, NO_RESIDUAL)
    optima.fail(~(df > 0) & ~is_exact, NO_FREEDOM)
    return optima


class _LikelihoodData:
    """One likelihood's arrays, with shape `(replicate, observation)`, and 0 wherever the weight is 0."""

    def __init__(
        self, line: LinearLikelihood, positions: Mapping[str, range], sd: str | None, batch: Batch
    ) -> None:
        likelihood, axes = line.likelihood, line.likelihood.axes
        self._likelihood, self._batch = likelihood, batch
        self._shape = (len(batch), batch.n if axes.rows else 1, axes.size or 1)
        weight = batch.evaluate(likelihood.weight or Number(1))
        self._is_counted = (weight > 0) & batch.mask if axes.rows else weight > 0
        self._all_count = bool(self._is_counted.all())
        self.weight = self._flat(weight)
        self.outcome = self._column(likelihood.observed)
        self._coefficients = affine(line.predictor, positions, batch)
        self._slots = range(sum(map(len, positions.values())))
        if line.log_sd:
            self.log_sd = affine(line.log_sd, {sd: range(1)} if sd else {}, batch)
            self.precision = self._flat(weight * np.exp(-2 * self.log_sd.get(CONSTANT, ZERO)))

    def observations(self) -> Observations:
        call = self._likelihood.distribution
        if call.function == "piecewise_exponential":
            return self._pieces()
        offset, *columns = (
            self._flat(self._coefficients.get(slot, ZERO)) for slot in (CONSTANT, *self._slots)
        )
        if call.function == "cox":
            return self._partial(offset, columns)
        design = np.stack(columns, axis=1) if columns else np.zeros((len(offset), 0, offset.shape[1]))
        weighted_outcome = self.weight * self.outcome
        match call.function:
            case "normal":
                return Normal(design, offset, self.outcome, self.precision)
            case "poisson":
                return _poisson(design, offset, weighted_outcome, self.weight)
            case "exponential":
                return _poisson(design, offset, self.weight * self._event(), weighted_outcome)
        trials = self._column(call.args[0]) if call.function == "binomial" else 1.0
        return Binomial(design, offset, weighted_outcome, self.weight * (trials - self.outcome))

    def _flat(self, values: Array) -> Array:
        counted = values if self._all_count else np.where(self._is_counted, values, 0.0)
        return np.broadcast_to(counted, self._shape).reshape(self._shape[0], -1)

    def _column(self, node: Node) -> Array:
        return self._flat(self._batch.evaluate(node))

    def _event(self) -> Array:
        return self._column(self._likelihood.event or Number(1))

    def _pieces(self) -> Poisson:
        """A piecewise exponential time as one Poisson observation for each piece (Holford 1980)."""
        cuts = self._batch.evaluate(self._likelihood.distribution.args[1])
        time = self._batch.evaluate(self._likelihood.observed)
        piece, events = self._flat(piecewise.piece_of(cuts, time)), self.weight * self._event()
        exposures = [
            self.weight * self._flat(piecewise.time_in(*ends, time)) for ends in piecewise.pieces(cuts)
        ]
        count = len(exposures)

        def by_piece(slot: int) -> Array:
            values = self._coefficients.get(slot, ZERO)
            values = np.broadcast_to(values, (*values.shape[:2], count))
            return np.hstack([self._flat(values[..., position, None]) for position in range(count)])

        design = np.stack([by_piece(slot) for slot in self._slots], axis=1)
        by_event = np.hstack([events * (piece == position) for position in range(count)])
        return _poisson(design, by_piece(CONSTANT), by_event, np.hstack(exposures))

    def _partial(self, offset: Array, columns: list[Array]) -> Cox:
        """Each predictor is measured from that of its stratum's first place, who is in every risk set."""
        labels = self._likelihood.distribution.keyword("strata")
        strata = self._batch.evaluate(labels) if labels else None
        sets = risk_sets(self.outcome, self._event(), self.weight, strata)

        def from_first(values: Array) -> Array:
            arranged = sets.arranged(values)
            return np.asarray((arranged - arranged[..., :1]).reshape(len(values), -1))

        design = np.stack([from_first(column) for column in columns], axis=1)
        ties = vars(sets.ties) if sets.ties else {}
        return Cox(design, from_first(offset), sets.weight, sets.event_weight, sets.tie_weight, **ties)


def _poisson(design: Array, offset: Array, events: Array, exposure: Array) -> Poisson:
    """A mean of exactly 0, as from no follow-up, adds nothing to the likelihood if it has no events."""
    is_void = (offset == -np.inf) & (events == 0)
    if is_void.any():
        offset, exposure = np.where(is_void, 0.0, offset), np.where(is_void, 0.0, exposure)
    return Poisson(design, offset, events, exposure)
