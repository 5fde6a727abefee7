"""The importance engine: the PyMC model's own density at quasi-random draws from a Student t fitted to it."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from ..diagnostics.tails import pareto_k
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

BATCHES = 8
MOST_PARAMETERS = 60
CELLS = 2**16  # of equal probability, into which each coordinate of the proposal is cut


@dataclass(frozen=True)
class Stage:
    """A try at one posterior. It passes if the ESS is at least `share` of the draws, no weight is more
    than `largest` times the mean, and Pareto k is at most `k`."""

    draws: int
    df: float
    share: float
    largest: float
    k: float


# Quasi-random points gain most when the weights are even, so the second, rougher stage needs a larger ESS.
STAGES = (Stage(512, 15, 0.9, 3, 0.45), Stage(4096, 5, 0.5, 10, 0.7))
PROBES = np.array([[-12.0], [-6.0], [6.0], [12.0]])  # in posterior SDs along each axis


@dataclass(frozen=True)
class _Fit:
    parameters: dict[str, Array]
    weights: Array
    diagnostics: dict[str, float]
    trouble: str


class ImportanceEngine:
    """`effort` multiplies the number of draws. A fit that fails a check is reported as not converged."""

    def __init__(self, target: Target, planned: ResolvedAnalysis, effort: int = 1) -> None:
        self._target = target
        self._estimands = [planned.expression(name) for name in planned.estimands]
        several = sum(axes.size or 1 for axes in planned.estimands.values()) != 1
        self._fewest = STAGES[0].draws * effort * (2 if several else 1)  # only one estimand can be aligned

    def fit(self, batch: Batch, seeds: Seeds) -> tuple[Posterior, FitInfo]:
        info = FitInfo(diagnostics={name: np.full(len(batch), np.nan) for name in ("pareto_k", "ess")})
        alike: dict[object, dict[int, _Fit]] = {}
        for position, replicate in enumerate(batch.replicates):
            if isinstance(loaded := self._target.load(batch, position), str):
                info.failed[position] = loaded
                continue
            with np.errstate(all="ignore"):
                fit = self._fit(loaded, batch.take([position]), seeds.generator(replicate))
            for name, value in fit.diagnostics.items():
                info.diagnostics[name][position] = value
            if fit.trouble:
                info.unconverged[position] = fit.trouble
            if fit.parameters:
                alike.setdefault((len(fit.weights), *loaded.sizes.values()), {})[position] = fit
        parts = []
        for fits in alike.values():
            positions, group = np.array(list(fits)), list(fits.values())
            parameters = {
                name: np.stack([fit.parameters[name] for fit in group]) for name in group[0].parameters
            }
            weights = np.stack([fit.weights for fit in group])
            parts.append((positions, Draws(batch.take(positions), parameters, weights, BATCHES)))
        return Stacked(len(batch), parts), info

    def _fit(self, loaded: Loaded, one: Batch, rng: np.random.Generator) -> _Fit:
        if len(loaded.start) > MOST_PARAMETERS:
            return _Fit({}, np.zeros(0), {}, f"too many parameters: over {MOST_PARAMETERS}")
        modes = find_modes(loaded, rng)
        if len(modes) != 1:
            trouble = f"several modes: {len(modes)} found" if modes else "no mode: none was found"
            return _Fit({}, np.zeros(0), {}, trouble)
        centre, root = _match(loaded, modes[0])
        for stage in STAGES:
            root = self._aligned(loaded, one, centre, root)
            # With a fixed df, in many dimensions the t alone would make the weights uneven.
            df = stage.df * max(len(centre) / 5, 1)
            z = _student_t(count := max(stage.draws, self._fewest), len(centre), df, rng)
            points = centre + z @ root.T
            log_weights = densities(loaded, points)[0] - _log_height(z, df)
            if not np.isfinite(highest := log_weights.max()):
                return _Fit({}, np.zeros(0), {}, "no valid draw: the density is 0 at all of them")
            weights = np.exp(log_weights - highest)
            weights /= (total := weights.sum())
            ess, k = 1 / (weights @ weights), pareto_k(weights)
            beyond = _tail_weight(loaded, centre, root, df) - highest - np.log(total / count)
            trouble = _trouble(stage, ess / count, k, weights.max() * count, np.exp(beyond))
            if not trouble:
                break
            if ess > 20 * len(centre):
                centre = weights @ points
                spread = (points - centre) * np.sqrt(weights)[:, None]
                root = np.linalg.qr(spread, mode="r").T * 0.95
        drawn = expand(loaded, np.where(weights[:, None] > 0, points, points[weights.argmax()]))
        return _Fit(loaded.split(drawn), weights, {"pareto_k": k, "ess": ess}, trouble)

    def _aligned(self, loaded: Loaded, one: Batch, centre: Array, root: Array) -> Array:
        """`root` turned so that the estimands lie on its first axes, where Sobol points are most even."""
        if not self._estimands:
            return root
        ends = Draws(
            one, loaded.split(expand(loaded, np.concatenate([centre + root.T, centre - root.T]))[None])
        )
        values = np.concatenate([ends.values(node)[0] for node in self._estimands])
        slopes = np.nan_to_num(values[:, : len(root)] - values[:, len(root) :], posinf=0, neginf=0)
        return np.asarray(root @ np.linalg.qr(slopes.T, mode="complete")[0])


def _trouble(stage: Stage, share: float, k: float, largest: float, beyond: float) -> str:
    """Pareto k describes the shape of the largest weights, which is no concern while they are all small."""
    if k > stage.k and largest > 2:
        return f"Pareto k: {k:.2f}"
    if not share >= stage.share:
        return f"low ESS: {share:.0%} of the draws"
    if largest > stage.largest:
        return f"uneven weights: one is {largest:.0f} times the mean"
    return "heavy tail: the posterior reaches beyond the draws" if beyond > 2 * stage.largest else ""


def _match(loaded: Loaded, mode: Mode) -> tuple[Array, Array]:
    """The normal whose mean gradient and curvature are the posterior's: for a skewed one, a better start."""
    centre, root = mode.point, mode.root
    z = _balanced_points(len(centre))
    for _ in range(12):
        logp, gradients = densities(loaded, centre + z @ root.T)
        if not np.isfinite(logp).all():
            root = root * 0.7
            continue
        slopes = gradients @ root
        cross = slopes.T @ z / len(z)
        precisions, axes = np.linalg.eigh(-(cross + cross.T) / 2)
        scales = axes / np.sqrt(precisions.clip(1e-2, 1e4))
        shift = (scales.T @ slopes.mean(axis=0)).clip(-1, 1)
        root = root @ scales
        centre = centre + root @ shift
        if np.abs(shift).max() < 0.3 and 0.6 < precisions[0] <= precisions[-1] < 1.6:
            break
    return centre, root


def _tail_weight(loaded: Loaded, centre: Array, root: Array, df: float) -> float:
    """The largest log weight that a draw would have far out on an axis, where hardly any draw falls."""
    z = (PROBES[:, None] * np.eye(len(centre))).reshape(-1, len(centre))
    return float((densities(loaded, centre + z @ root.T)[0] - _log_height(z, df)).max())


def _student_t(count: int, size: int, df: float, rng: np.random.Generator) -> Array:
    """A t on the first axis, which keeps its points evenly spread, and one multivariate t on the others."""
    cells = sobol_cells(count, rng.random(size + 1), CELLS)
    t, normal, stretch = _middles(df)
    return np.column_stack([t[cells[:, 0]], normal[cells[:, 1:-1]] * stretch[cells[:, -1:]]])


def _log_height(z: Array, df: float) -> Array:
    first, others = z[:, 0] ** 2, np.einsum("ij,ij->i", z[:, 1:], z[:, 1:])
    return np.asarray(-((df + 1) * np.log1p(first / df) + (df + z.shape[1] - 1) * np.log1p(others / df)) / 2)


@cache
def _middles(df: float) -> tuple[Array, Array, Array]:
    """The middle of each cell of a t, of a normal, and of the factor that stretches a normal to a t."""
    u = (np.arange(CELLS) + 0.5) / CELLS
    return stdtrit(df, u), ndtri(u), np.sqrt(df / 2 / gammaincinv(df / 2, u))


@lru_cache(maxsize=8)
def _balanced_points(size: int) -> Array:
    """A few points with the mean and covariance of a standard normal exactly."""
    half = ndtri(shifted_sobol(max(16, 2 * size), np.zeros(size)))
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.concatenate([half, -half])
