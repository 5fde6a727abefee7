"""The collapsed engine: a Bayesian mixed model for repeated measures, with its coefficients integrated out.

Under normal priors the coefficients β are exactly normal given the covariance's parameters θ, and the
marginal posterior of θ is known up to a constant (`restricted`). So θ alone is drawn by importance sampling,
from a Student t about that posterior's mode, and each θ then gets exact draws of β, in number as its weight.

The limits below are settings, not theory. A fit that misses one goes to NUTS, and each run audits fits that
met them against NUTS. The first fit is also compared with the density of the PyMC model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from ...diagnostics.tails import pareto_k
from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.errors import mistake
from ...study.language.correlation import cholesky
from ...study.language.expression import Node
from ...study.language.functions import Array
from ..batch import Batch
from ..engine import FitInfo, Seeds
from ..graph import log_density
from ..importance import (
    DIMENSIONS_AT_STATED_DF,
    LEAST_ESS_PER_PARAMETER,
    PROBES,
    Limits,
    Round,
    WeightedFit,
    as_draws,
    draw_proposal,
    failed_check,
    log_proposal,
    weighted_moments,
)
from ..points import shifted_sobol
from ..posterior import Description, Draws, Posterior, Stacked
from ..visit_graph import partial_name
from .form import visits_form
from .restricted import GivenCovariance, Restricted
from .scales import Scales, VisitPriors, lkj_visits
from .search import find_peaks
from .sums import VALUES_AT_ONCE, data_sets_at_once, visit_data

# Given θ, the draws of β are exact, so an answer about β owes little of its error to θ: an ESS of 256 leaves
# about
# 0.01 posterior SDs in the end of an interval. An answer about θ needs the ESS of a default NUTS fit, about
# 2,000.
ROUNDS_FOR_COEFFICIENTS = (
    Round(draws=512, df=10, limits=Limits(least_ess_share=1 / 2, largest_weight=12, largest_k=0.7)),
    Round(draws=2048, df=10, limits=Limits(least_ess_share=1 / 6, largest_weight=48, largest_k=0.7)),
    Round(draws=8192, df=5, limits=Limits(least_ess_share=1 / 16, largest_weight=192, largest_k=0.7)),
)
ROUNDS_FOR_COVARIANCE = (
    Round(draws=4096, df=10, limits=Limits(least_ess_share=1 / 2, largest_weight=20, largest_k=0.7)),
    Round(draws=16384, df=5, limits=Limits(least_ess_share=1 / 8, largest_weight=80, largest_k=0.7)),
)
DRAWS = 4096  # of all the parameters, with equal weights, which make the posterior
# As a share of the error of independent draws. Between refits, an interval's end varies by 0.4 to 1 of
# theirs.
LEAST_ERROR = 0.6
NEGLIGIBLE_LOG_WEIGHT = (
    10  # this far below the median, a log weight says no more about where the posterior lies
)
# In prior SDs. Data this far from a normal prior can also be explained by a large SD, which makes a second
# mode.
MOST_CONFLICT = 5.0
NO_VALID_DRAW = FitProblem("no valid draw", "the density is 0 at all of them")
CHECKED_POINTS = 8
TOLERANCE = 1e-6  # of the log density, as for a conjugate posterior


@dataclass(frozen=True)
class _Sample:
    """One data set's draws of θ as `(draw, element)`, the fit given each, and their weights."""

    theta: Array
    given: GivenCovariance
    weights: Array
    diagnostics: dict[str, float]
    trouble: FitProblem | None


class _EvenDraws(Draws):
    """Draws that are spread so evenly that their mean is far more precise than their quantiles.

    Rules judge the error of an interval's end from that of the mean, so a least error is stated for the mean.
    """

    def describe(self, node: Node, levels: Sequence[float]) -> Description:
        described = super().describe(node, levels)
        least = LEAST_ERROR * described.sd / np.sqrt(self.count)
        return replace(described, error=np.maximum(described.error, least))


class CollapsedEngine:
    """`effort` multiplies the number of draws. A fit that fails a check is reported as not converged."""

    def __init__(self, resolved: ResolvedAnalysis, effort: int = 1) -> None:
        form = visits_form(resolved.program) if resolved.program else None
        assert form
        self._form, self._effort, self._is_checked = form, effort, False
        self._estimands = [resolved.expression(name) for name in resolved.estimands]
        asked = [*resolved.estimands, *(term.argument for term in resolved.terms.values() if term.function)]
        read = form.program.parameters_in(*map(resolved.expression, asked))
        self._rounds = ROUNDS_FOR_COEFFICIENTS if read.isdisjoint(form.covariance) else ROUNDS_FOR_COVARIANCE

    def fit(self, batch: Batch, seeds: Seeds) -> tuple[Posterior, FitInfo]:
        info = FitInfo(diagnostics={name: np.full(len(batch), np.nan) for name in ("pareto_k", "ess")})
        drawn: dict[int, WeightedFit] = {}
        at_once = data_sets_at_once(self._form, batch)
        for start in range(0, len(batch), at_once):
            with np.errstate(all="ignore"):
                fits = self._fit_together(batch.take(slice(start, start + at_once)), seeds)
            for position, fit in enumerate(fits, start):
                if isinstance(fit, FitProblem):  # there are no draws, but NUTS may yet succeed
                    info.unconverged[position] = fit
                    continue
                for name, value in fit.diagnostics.items():
                    info.diagnostics[name][position] = value
                if fit.trouble:
                    info.unconverged[position] = fit.trouble
                drawn[position] = fit
        if not drawn:
            return Stacked(len(batch), []), info
        positions, draws = as_draws(batch, drawn)
        return Stacked(
            len(batch), [(positions, _EvenDraws(draws.batch, draws.parameters, runs=draws.runs))]
        ), info

    def _fit_together(self, batch: Batch, seeds: Seeds) -> list[WeightedFit | FitProblem]:
        """Find the modes of some data sets at once, and then sample each."""
        data = visit_data(self._form, batch)
        posteriors = Restricted(
            data, Scales.of(self._form, batch), VisitPriors.of(self._form, batch, data.origin)
        )
        peaks = find_peaks(posteriors)
        roots, conflicts = cholesky(peaks.covariance), self._conflicts(batch, posteriors, peaks.theta)
        fits: list[WeightedFit | FitProblem] = []
        for position, replicate in enumerate(batch.replicates):
            if position in peaks.problems:
                fits.append(FitProblem("no mode", "none was found"))
            elif conflicts[position] > MOST_CONFLICT:
                fits.append(
                    FitProblem("prior conflict", f"the data lie {conflicts[position]:.0f} SDs from a prior")
                )
            else:
                posterior, rng = posteriors.take(slice(position, position + 1)), seeds.generator(replicate)
                sample = self._sample(posterior, peaks.theta[position], roots[position], rng)
                data_set = batch.take([position])
                if not self._is_checked and not sample.trouble:
                    _check_density(posterior, data_set, sample)
                    self._is_checked = True
                is_drawn = np.isfinite(sample.weights).all()
                fits.append(
                    self._with_coefficients(posterior, data_set, sample, rng) if is_drawn else NO_VALID_DRAW
                )
        return fits

    def _conflicts(self, batch: Batch, posteriors: Restricted, modes: Array) -> Array:
        """Return how many prior SDs the furthest coefficient lies from its prior's mean, at each mode."""
        coefficients = posteriors.data.origin + posteriors.at(modes[:, None]).coefficients[:, 0]
        distances = []
        for name, span in self._form.coefficients.items():
            mean, sd = map(batch.per_replicate, self._form.program.priors[name].distribution.args)
            distances.append(np.abs(coefficients[:, span] - mean) / sd)
        return np.asarray(np.hstack(distances).max(axis=1))

    def _sample(self, posterior: Restricted, centre: Array, root: Array, rng: np.random.Generator) -> _Sample:
        """Return the draws of the first round that passes its checks, or else of the last."""
        dimensions = len(centre)
        probes = (PROBES[:, None] * np.eye(dimensions)).reshape(-1, dimensions)
        for settings in self._rounds:
            count, df = (
                settings.draws * self._effort,
                settings.df * max(dimensions / DIMENSIONS_AT_STATED_DF, 1),
            )
            z = np.concatenate([draw_proposal(count, dimensions, df, rng), probes])
            theta = centre + z @ root.T
            given = _given(posterior, theta)
            log_weights = given.height - log_proposal(z, df)
            unscaled = np.exp(log_weights - log_weights[:count].max())
            weights, of_probes = np.split(unscaled / unscaled[:count].sum(), [count])
            ess, k = 1 / (weights @ weights), pareto_k(weights)
            trouble = failed_check(
                settings.limits, ess / count, k, weights.max() * count, of_probes.max() * count
            )
            if not trouble:
                break
            if ess > LEAST_ESS_PER_PARAMETER * dimensions:
                centre, root = weighted_moments(theta[:count], weights)
            elif np.isfinite(np.median(log_weights)):
                centre = centre + root @ _uphill_shift(z[:count], log_weights[:count])
        return _Sample(theta[:count], given, weights, {"pareto_k": k, "ess": ess}, trouble)

    def _with_coefficients(
        self, posterior: Restricted, data_set: Batch, sample: _Sample, rng: np.random.Generator
    ) -> WeightedFit:
        """Return draws of θ by systematic resampling, each with β + root z for a Sobol point z."""
        count, size = DRAWS * self._effort, self._form.coefficient_count
        levels = (np.arange(count) + rng.random()) / count
        cumulative = sample.weights.cumsum()
        picked = cumulative.searchsorted(levels * cumulative[-1], side="right")
        parameters = {
            name: x[0, picked] for name, x in posterior.scales.parameters(sample.theta[None]).items()
        }

        centres = posterior.data.origin + sample.given.coefficients[picked]
        roots = sample.given.root[picked]
        z = (
            ndtri(shifted_sobol(count, rng.random(size)))
            @ self._rotation(data_set, parameters, centres, roots).T
        )
        parameters |= self._by_name(centres + np.matvec(roots, z))
        return WeightedFit(parameters, np.full(count, 1 / count), sample.diagnostics, sample.trouble)

    def _rotation(self, data_set: Batch, covariance: dict[str, Array], centres: Array, roots: Array) -> Array:
        """Return the rotation of z that lays the estimands on its first axes, where Sobol points are most
        even.

        It is the Q of a QR decomposition of the estimands' central differences over one SD.
        """
        steps = roots.mean(axis=0).T
        if not self._estimands:
            return np.eye(len(steps))
        points = self._by_name(centres.mean(axis=0) + np.concatenate([steps, -steps]))
        points |= {
            name: x.mean(axis=0)[None].repeat(2 * len(steps), axis=0) for name, x in covariance.items()
        }
        at_steps = Draws(data_set, {name: x[None] for name, x in points.items()})
        above, below = np.split(
            np.concatenate([at_steps.values(node)[0] for node in self._estimands]), 2, axis=1
        )
        return np.linalg.qr(np.nan_to_num(above - below, posinf=0, neginf=0).T, mode="complete").Q

    def _by_name(self, coefficients: Array) -> dict[str, Array]:
        return {
            name: coefficients[:, span.start : span.stop] for name, span in self._form.coefficients.items()
        }


def _uphill_shift(z: Array, log_weights: Array) -> Array:
    """Return the slope of the log weights in z, by least squares: the shift that would level them.

    It needs far fewer draws than a weighted mean does.
    """
    floored = np.maximum(log_weights, np.median(log_weights) - NEGLIGIBLE_LOG_WEIGHT)
    return np.asarray(np.linalg.solve(z.T @ z, z.T @ (floored - floored.mean())))


def _given(posterior: Restricted, theta: Array) -> GivenCovariance:
    """Return one data set's fit at each row of `theta`, a few rows at a time to bound the memory."""
    values = sum(sums.products.shape[1] + sums.products.shape[2] for sums in posterior.data.likelihoods)
    step = max(VALUES_AT_ONCE // values, 1)
    parts = [posterior.at(theta[None, start : start + step])[:3] for start in range(0, len(theta), step)]
    height, coefficients, root = (np.concatenate(arrays, axis=1)[0] for arrays in zip(*parts, strict=True))
    return GivenCovariance(height, coefficients, root, [])


def _check_density(posterior: Restricted, data_set: Batch, sample: _Sample) -> None:
    """Stop unless log p(θ | data) + log p(β | θ, data) is PyMC's log density plus a constant."""
    form, scales = posterior.scales.form, posterior.scales
    valid = np.flatnonzero(sample.weights > 0)[:CHECKED_POINTS]
    theta, root = sample.theta[None, valid], sample.given.root[valid]
    z = np.random.default_rng(0).standard_normal(root.shape[:2])
    coefficients = posterior.data.origin + sample.given.coefficients[valid] + np.matvec(root, z)
    of_coefficients = -np.vecdot(z, z) / 2 - np.linalg.slogdet(root).logabsdet
    collapsed = sample.given.height[valid] - scales.log_jacobian(theta)[0] + of_coefficients

    points = {name: coefficients[None, :, span] for name, span in form.coefficients.items()}
    for name, span in form.covariance.items():
        value = scales.bounded(theta)[..., span]
        points |= (
            {partial_name(name): (1 + value) / 2} if lkj_visits(form.program.priors[name]) else {name: value}
        )
    pymc = log_density(form.program, data_set, points)[0]
    discrepancy = np.ptp(collapsed - pymc)
    if not discrepancy <= TOLERANCE * (1 + np.abs(pymc).max() / 1000):
        raise mistake(
            f"the collapsed posterior differs from the PyMC model (in log density by {discrepancy:.2g})",
            "this is a fault in Calibrant; add `engine: nuts` and use a new folder",
        )
