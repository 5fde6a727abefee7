"""The importance engine: the PyMC model's own density at quasi-random draws from a Student t fitted to it.

This is self-normalised importance sampling on the unconstrained scale. A draw is x = centre + root z, where z
has a standard Student t density q. Its weight w is p(x) / q(z), scaled so that the weights sum to 1. The
posterior mean of f is then sum(w f(x)), and the effective sample size (ESS) is 1 / sum(w^2).

The limits below are settings, not theory. A fit that misses one goes to NUTS, and each run audits fits that
met them against NUTS.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from ..diagnostics.tails import pareto_k
from ..results.notes import SEVERAL_MODES
from ..results.problems import FitProblem
from ..study.analysis import ResolvedAnalysis
from ..study.language.functions import Array
from .batch import Batch
from .compiled.calls import densities, expand
from .compiled.kernel import Loaded
from .compiled.modes import Mode, find_modes
from .compiled.target import Target
from .engine import FitInfo, Seeds
from .points import shifted_sobol, sobol_cells
from .posterior import Draws, Posterior, Stacked

ERROR_RUNS = 8  # the draws are cut into this many runs, whose spread gives the error of an answer
MOST_PARAMETERS = 60
CELLS = 2**16  # of equal probability, into which each coordinate of the proposal is cut
# In more dimensions than this the df grow in proportion, or the t alone would make the weights uneven.
DIMENSIONS_AT_STATED_DF = 5
PROBES = np.array([[-12.0], [-6.0], [6.0], [12.0]])  # in posterior SDs along each axis
HARMLESS_WEIGHT = 2  # times the mean; Pareto k describes the largest weights, and is waived if all are below
LEAST_ESS_PER_PARAMETER = 20  # for a round's weighted moments to be worth fitting the next round to
T_SCALE_PER_SD = 0.95  # a t is wider than its scale, so the scale is set a little under the posterior's SD

# The search for a matching normal: its steps, and the shift of centre (in SDs) and the precisions (where the
# last step's are 1) at which it has arrived. Importance weights correct what is left.
MOST_MATCHING_STEPS = 12
MATCHED_SHIFT = 0.3
MATCHED_PRECISIONS = (0.6, 1.6)
PRECISION_LIMITS = (1e-2, 1e4)  # one step may widen an axis 10 times, or narrow it 100 times
RETREAT = 0.7  # the factor by which the normal shrinks if one of its points is invalid


@dataclass(frozen=True)
class Limits:
    """Weighted draws pass if the ESS is at least `least_ess_share` of their number, no weight is more than
    `largest_weight` times the mean, and Pareto k is at most `largest_k`.
    """

    least_ess_share: float
    largest_weight: float
    largest_k: float


@dataclass(frozen=True)
class Round:
    """One try at a posterior, with this many `draws` from a t of `df` degrees of freedom."""

    draws: int
    df: float
    limits: Limits


# Quasi-random points gain most when the weights are even, so the second, rougher round needs a larger ESS.
# Weights have a finite variance if k is below 0.5, and 0.7 is the usual limit for a usable sample.
ROUNDS = (
    Round(draws=512, df=15, limits=Limits(least_ess_share=0.9, largest_weight=3, largest_k=0.45)),
    Round(draws=4096, df=5, limits=Limits(least_ess_share=0.5, largest_weight=10, largest_k=0.7)),
)


@dataclass(frozen=True)
class WeightedFit:
    """The draws of each parameter as `(draw, vector)`, their weights, and any check that they failed."""

    parameters: dict[str, Array]
    weights: Array
    diagnostics: dict[str, float]
    trouble: FitProblem | None


@dataclass
class _Proposal:
    """One data set's model and random stream, and the t from which its next round is drawn."""

    position: int
    loaded: Loaded
    rng: np.random.Generator
    centre: Array
    root: Array


class _Sample(NamedTuple):
    """One round's points, their weights, and the largest weight of a probe as a multiple of the mean."""

    points: Array
    weights: Array
    tail_weight: float


class ImportanceEngine:
    """`effort` multiplies the number of draws. A fit that fails a check is reported as not converged.

    Each step is taken for all the data sets before the next, which keeps its code in the processor's cache.
    """

    def __init__(self, target: Target, resolved: ResolvedAnalysis, effort: int = 1) -> None:
        self._target = target
        self._estimands = [resolved.expression(name) for name in resolved.estimands]
        self._fewest_draws = ROUNDS[0].draws * effort
        if sum(shape.size or 1 for shape in resolved.estimands.values()) != 1:
            self._fewest_draws *= 2  # only one estimand can lie on the first axis

    def fit(self, batch: Batch, seeds: Seeds) -> tuple[Posterior, FitInfo]:
        info = FitInfo(diagnostics={name: np.full(len(batch), np.nan) for name in ("pareto_k", "ess")})
        by_sizes: dict[tuple[object, ...], dict[int, Loaded]] = {}  # a user's model may differ by data set
        for position in range(len(batch)):
            loaded = self._target.load(batch, position)
            if isinstance(loaded, FitProblem):
                info.failed[position] = loaded
            else:
                by_sizes.setdefault((len(loaded.start), *loaded.sizes.items()), {})[position] = loaded

        by_shape: dict[tuple[object, ...], dict[int, WeightedFit]] = {}
        for sizes, models in by_sizes.items():
            with np.errstate(all="ignore"):
                fits = self._fit(models, batch, seeds)
            for position, fit in fits.items():
                if isinstance(fit, FitProblem):  # there are no draws, but NUTS may yet succeed
                    info.unconverged[position] = fit
                    continue
                for name, value in fit.diagnostics.items():
                    info.diagnostics[name][position] = value
                if fit.trouble:
                    info.unconverged[position] = fit.trouble
                by_shape.setdefault((len(fit.weights), *sizes), {})[position] = fit
        return Stacked(len(batch), [as_draws(batch, fits) for fits in by_shape.values()]), info

    def _fit(
        self, models: dict[int, Loaded], batch: Batch, seeds: Seeds
    ) -> dict[int, WeightedFit | FitProblem]:
        """The draws of each one's first round that passes, or else of the last; or why there are none."""
        fits: dict[int, WeightedFit | FitProblem] = {}
        rngs = {position: seeds.generator(batch.replicates[position]) for position in models}
        modes = {position: _sole_mode(loaded, rngs[position]) for position, loaded in models.items()}
        waiting = []
        for position, mode in modes.items():
            if isinstance(mode, FitProblem):
                fits[position] = mode
            else:
                loaded = models[position]
                waiting.append(_Proposal(position, loaded, rngs[position], *_matched_normal(loaded, mode)))

        for settings in ROUNDS:
            self._align(waiting, batch)
            count = max(settings.draws, self._fewest_draws)
            samples = [_sample(proposal, count, settings.df) for proposal in waiting]
            shapes = [pareto_k(sample.weights) if sample else np.nan for sample in samples]
            troubled = []
            for proposal, sample, k in zip(waiting, samples, shapes, strict=True):
                if sample is None:
                    fits[proposal.position] = FitProblem("no valid draw", "the density is 0 at all of them")
                    continue
                fits[proposal.position] = fit = _checked(proposal.loaded, sample, k, settings.limits)
                if fit.trouble:
                    troubled.append(proposal)
                    if fit.diagnostics["ess"] > LEAST_ESS_PER_PARAMETER * len(proposal.centre):
                        proposal.centre, proposal.root = weighted_moments(sample.points, sample.weights)
            waiting = troubled
        return fits

    def _align(self, proposals: list[_Proposal], batch: Batch) -> None:
        """Turn each `root` so that the estimands lie on its first axes, where Sobol points are most even.

        The rotation is the Q of a QR decomposition of the estimands' slopes, which are central differences
        over one SD. It leaves the covariance `root @ root.T` as it is.
        """
        if not self._estimands or not proposals:
            return
        recorded = [
            expand(each.loaded, np.concatenate([each.centre + each.root.T, each.centre - each.root.T]))
            for each in proposals
        ]
        data_sets = batch.take([each.position for each in proposals])
        at_steps = Draws(data_sets, proposals[0].loaded.split(np.stack(recorded)))
        values = np.concatenate([at_steps.values(node) for node in self._estimands], axis=1)
        above, below = np.split(values, 2, axis=-1)
        slopes = np.nan_to_num(above - below, posinf=0, neginf=0)
        for proposal, rotation in zip(proposals, np.linalg.qr(slopes.mT, mode="complete")[0], strict=True):
            proposal.root = proposal.root @ rotation


def _sole_mode(loaded: Loaded, rng: np.random.Generator) -> Mode | FitProblem:
    if len(loaded.start) > MOST_PARAMETERS:
        return FitProblem("too many parameters", f"over {MOST_PARAMETERS}")
    modes = find_modes(loaded, rng)
    if not modes:
        return FitProblem("no mode", "none was found")
    return FitProblem(SEVERAL_MODES, f"{len(modes)} found") if len(modes) > 1 else modes[0]


def _sample(proposal: _Proposal, count: int, stated_df: float) -> _Sample | None:
    """Draw from a proposal and weight the draws. It is None if the density is 0 at all of them.

    The probes go with the draws. They lie far out on each axis, where hardly any draw falls.
    """
    dimensions = len(proposal.centre)
    df = stated_df * max(dimensions / DIMENSIONS_AT_STATED_DF, 1)
    probes = (PROBES[:, None] * np.eye(dimensions)).reshape(-1, dimensions)
    z = np.concatenate([draw_proposal(count, dimensions, df, proposal.rng), probes])
    points = proposal.centre + z @ proposal.root.T
    log_weights = densities(proposal.loaded, points)[0] - log_proposal(z, df)
    highest = log_weights[:count].max()
    if not np.isfinite(highest):
        return None
    unscaled = np.exp(log_weights - highest)
    total = unscaled[:count].sum()
    return _Sample(points[:count], unscaled[:count] / total, unscaled[count:].max() * count / total)


def _checked(loaded: Loaded, sample: _Sample, k: float, limits: Limits) -> WeightedFit:
    """The model's variables at a sample's points, with the first check that its weights fail."""
    points, weights, tail_weight = sample
    ess, count = 1 / (weights @ weights), len(weights)
    trouble = failed_check(limits, ess / count, k, weights.max() * count, tail_weight)
    if not weights.all():  # an invalid point has no value and no weight, so any valid point can stand in
        points = np.where(weights[:, None] > 0, points, points[weights.argmax()])
    return WeightedFit(loaded.split(expand(loaded, points)), weights, {"pareto_k": k, "ess": ess}, trouble)


def as_draws(batch: Batch, fits: dict[int, WeightedFit]) -> tuple[Array, Draws]:
    """Fits whose arrays have the same shapes, as their positions and one posterior."""
    positions, group = np.array(list(fits)), list(fits.values())
    parameters = {name: np.stack([fit.parameters[name] for fit in group]) for name in group[0].parameters}
    weights = np.stack([fit.weights for fit in group])
    return positions, Draws(batch.take(positions), parameters, weights, ERROR_RUNS)


def failed_check(
    limits: Limits, ess_share: float, k: float, largest_weight: float, tail_weight: float
) -> FitProblem | None:
    """The first check that a round fails. Both weights are multiples of the mean weight.

    A probe in the tail is allowed twice the weight of a draw, since so little mass lies there.
    """
    if k > limits.largest_k and largest_weight > HARMLESS_WEIGHT:
        return FitProblem("Pareto k", f"{k:.2f}")
    if not ess_share >= limits.least_ess_share:  # NaN fails too
        return FitProblem("low ESS", f"{ess_share:.0%} of the draws")
    if largest_weight > limits.largest_weight:
        return FitProblem("uneven weights", f"one is {largest_weight:.0f} times the mean")
    if tail_weight > 2 * limits.largest_weight:
        return FitProblem("heavy tail", "the posterior reaches beyond the draws")
    return None


def _matched_normal(loaded: Loaded, mode: Mode) -> tuple[Array, Array]:
    """The centre and root of the normal that is nearest the posterior, by Gaussian variational inference.

    For a skewed posterior this is a better start than the mode and its curvature. Let z be standard normal
    and g(z) the gradient of log p(centre + root z). The divergence KL(q || p) is stationary where E[g] = 0
    and -E[Hessian] = I, and by Stein's lemma E[Hessian] = E[g z']. So each step rescales the axes by the
    precision -E[g z'], and moves the centre by Newton's step, of at most one SD along each axis.
    """
    centre, root = mode.point, mode.root
    z = _balanced_points(len(centre))
    for _ in range(MOST_MATCHING_STEPS):
        log_densities, gradients = densities(loaded, centre + z @ root.T)
        if not np.isfinite(log_densities).all():
            root = root * RETREAT
            continue
        slopes = gradients @ root
        hessian = slopes.T @ z / len(z)
        precisions, axes = np.linalg.eigh(-(hessian + hessian.T) / 2)
        rescaling = axes / np.sqrt(precisions.clip(*PRECISION_LIMITS))
        shift = (rescaling.T @ slopes.mean(axis=0)).clip(-1, 1)
        root = root @ rescaling
        centre = centre + root @ shift
        least, most = MATCHED_PRECISIONS
        if np.abs(shift).max() < MATCHED_SHIFT and least < precisions[0] <= precisions[-1] < most:
            break
    return centre, root


def weighted_moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """The centre and root of a t that is fitted to the mean and covariance of weighted draws."""
    mean = weights @ points
    deviations = (points - mean) * np.sqrt(weights)[:, None]
    return mean, np.linalg.qr(deviations, mode="r").T * T_SCALE_PER_SD  # R'R is the covariance


def draw_proposal(count: int, dimensions: int, df: float, rng: np.random.Generator) -> Array:
    """Randomised Sobol draws of z: a t on the first axis, and an independent multivariate t on the others.

    The first is an inverse CDF, which keeps its points evenly spread. The others are normals times one
    shared sqrt(df / chi-squared), which takes one more coordinate of the Sobol point.
    """
    cells = sobol_cells(count, rng.random(dimensions + 1), CELLS)
    t, normal, stretch = _cell_medians(df)
    return np.column_stack([t[cells[:, 0]], normal[cells[:, 1:-1]] * stretch[cells[:, -1:]]])


def log_proposal(z: Array, df: float) -> Array:
    """log q(z) up to a constant. A t in d dimensions has log density -(df + d) / 2 * log(1 + |z|^2 / df)."""
    first, others = z[:, 0] ** 2, np.einsum("ij,ij->i", z[:, 1:], z[:, 1:])
    return np.asarray(-((df + 1) * np.log1p(first / df) + (df + z.shape[1] - 1) * np.log1p(others / df)) / 2)


@lru_cache(maxsize=16)
def _cell_medians(df: float) -> tuple[Array, Array, Array]:
    """The median of each cell of a t, of a normal, and of the factor that stretches a normal to a t."""
    probabilities = (np.arange(CELLS) + 0.5) / CELLS
    stretch = np.sqrt(df / 2 / gammaincinv(df / 2, probabilities))
    return stdtrit(df, probabilities), ndtri(probabilities), stretch


@lru_cache(maxsize=8)
def _balanced_points(dimensions: int) -> Array:
    """A few points with exactly the mean and covariance of a standard normal: whitened, then mirrored."""
    half = ndtri(shifted_sobol(max(16, 2 * dimensions), np.zeros(dimensions)))
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.concatenate([half, -half])
