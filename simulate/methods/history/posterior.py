"""The posterior of a history's line `of`, from the ordinary engines and under the ordinary checks.

NUTS fits the history first, as it would any real data set. A faster engine, if the model has one, is used
where it passes its own checks, agrees with that fit and is precise enough. Otherwise independent NUTS fits
are pooled until they are precise enough, and every one of them must converge.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ....models.batch import Batch
from ....models.engine import Engine, FitInfo, Seeds
from ....models.hierarchical.noncentred import non_centred
from ....models.posterior import Posterior
from ....models.validity import invalid_data_problems
from ....study.errors import InputError, Mistakes, mistake, placed
from ....study.fitted_prior import QUANTILES
from ....study.language.distributions import DISTRIBUTIONS
from ....study.language.expression import Call, Node, Number
from ....study.language.functions import Array
from ....study.resolve import resolve
from ....study.scenarios import scenarios
from ....study.schema import Analysis, Estimand, History, Sampler, SamplerSettings, Study
from ...plan import AnalysisPlan
from ..engines import ENGINES, engine_for
from ..table import plan_method

# The study's own seed is not used, so that a history gives one prior in every study and under every command.
SEEDS = Seeds(("history",))
# The CDF is found at the quantiles of these levels, which are equally spaced normal scores. The outermost
# leave 0.0002 in each tail.
LEVELS = scipy.special.ndtr(np.linspace(-3.5, 3.5, 57))
# The largest Monte Carlo error of a cumulative probability: that of 110,000 independent draws. It moves the
# prior's mean by about 0.003 SDs. A trial that rested on the prior alone would have its power moved by
# 0.001, which is a quarter of the Monte Carlo error of 10,000 replicates.
LARGEST_ERROR = 0.0015
EFFORT = 128  # times a fast engine's usual draws
FITS_AT_ONCE = 8
MOST_FITS = 400  # with the least effective sample size that the default limits accept, 280 are enough
AGREEMENT = 5.5  # Monte Carlo errors, as for the worst difference in any audit
# Dozens of fits must all converge, so a history has one more retry than an analysis.
SAMPLER = Sampler(retry=[SamplerSettings(target_accept=0.99), SamplerSettings(target_accept=0.999)])
_WORST: dict[str, Callable[[Array], float]] = {
    "rhat": np.max,
    "ess_bulk": np.min,
    "ess_tail": np.min,
    "divergences": np.max,
}


@dataclass(frozen=True)
class Estimated:
    """Values and their Monte Carlo errors. Until they are `pooled`, there is a row for each fit."""

    value: Array
    error: Array

    def pooled(self) -> "Estimated":
        """The mean over m independent fits, whose error is sqrt(sum of their squared errors) / m."""
        return Estimated(self.value.mean(axis=0), np.sqrt((self.error**2).sum(axis=0)) / len(self.error))

    @classmethod
    def stacked(cls, parts: list["Estimated"]) -> "Estimated":
        return cls(np.vstack([part.value for part in parts]), np.vstack([part.error for part in parts]))


@dataclass(frozen=True)
class HistoryPosterior:
    """The `cumulative` probabilities of `of` at `points`, its `moments` (mean and SD) and its `QUANTILES`.

    A moment is NaN if it may not exist. With log r ~ normal(μ, τ), E(r² | μ, τ) = exp(2μ + 2τ²), and a few
    trials seldom bound τ well enough for that to have a mean.
    """

    points: Array
    cumulative: Estimated
    moments: Estimated
    quantiles: Array
    engine: str
    fits: int
    diagnostics: dict[str, float]


class _NotConvergedError(Exception):
    """Its message is the check that a fit failed."""


def plan_history(name: str, history: History) -> AnalysisPlan:
    """Check a history as an analysis whose one estimand is `of`, and choose its engine."""
    analysis = Analysis(sampler=history.sampler, convergence=history.convergence)
    analysis = analysis.model_copy(update={"model": history.model})
    study = Study.model_construct(estimands={history.of: Estimand()}, analyses={name: analysis})
    mistakes = Mistakes()
    resolved = resolve(study, scenarios(study)[0], mistakes, n=1, real=True).analyses[name]
    if mistakes:
        raise InputError(*(replace(problem, where=("priors", *problem.where[1:])) for problem in mistakes))
    assert resolved.program
    if resolved.estimands[history.of].size:
        hint = "name a line with one value, such as the parameter of a new trial"
        raise mistake(f"`{history.of}` is a vector", hint, ("priors", name, "of"))
    if not resolved.program.parameters_in(resolved.expression(history.of)):
        hint = "name a parameter, or a line that reads one"
        raise mistake(f"`{history.of}` is a fixed number", hint, ("priors", name, "of"))
    with placed("priors", name, "model"):
        for problem in invalid_data_problems(resolved.program, _copies(range(1))).values():
            raise mistake(f"the model cannot describe the history ({problem})", "correct its data")
        return plan_method(study, resolved)


def history_posterior(name: str, history: History) -> HistoryPosterior:
    """Fit a history precisely, or raise the reason why it does not converge.

    NUTS tries the non-centred form first. It has the same posterior, but a few small trials leave no funnel
    in it.
    """
    as_written = plan_history(name, history)
    for_nuts = plan_history(name, history.model_copy(update={"sampler": history.sampler or SAMPLER}))
    program = for_nuts.resolved.program
    assert program
    restated = non_centred(program)
    reasons = []
    for form in [program] if restated is program else [restated, program]:
        sampled = replace(for_nuts, resolved=replace(for_nuts.resolved, program=form))
        try:
            return _precise_posterior(history, as_written, sampled)
        except _NotConvergedError as reason:
            reasons.append(str(reason))
    hint = "give it firmer priors or more draws under `sampler:`; `convergence:` holds the limits"
    raise mistake(f"the history does not converge ({reasons[0]})", hint, ("priors", name))


def _precise_posterior(history: History, as_written: AnalysisPlan, sampled: AnalysisPlan) -> HistoryPosterior:
    """Make the first NUTS fit, and then reach `LARGEST_ERROR` by the fast engine or by more such fits."""
    nuts, line = engine_for(sampled, "nuts"), sampled.resolved.expression(history.of)
    first_fit, first_info = _converged(nuts, range(1))
    first_summary = first_fit.describe(line, LEVELS.tolist())
    points, centre = first_summary.quantiles[:, 0, 0], float(first_summary.mean[0, 0])
    _check_range(history, points, centre)

    if as_written.engine != "nuts":
        fast = _by_fast_engine(as_written, history.of, points, centre)
        if fast and _agrees(fast.cumulative, _cumulative(first_fit, line, points).pooled()):
            return replace(fast, diagnostics=_worst_diagnostics([first_info]))

    fits, infos = [], [first_info]
    for start in range(1, MOST_FITS, FITS_AT_ONCE):
        posterior, info = _converged(nuts, range(start, start + FITS_AT_ONCE))
        fits.append(_Summaries.of(posterior, line, points, centre))
        infos.append(info)
        pooled = _pooled(fits, points, centre, "nuts")
        if pooled.cumulative.error.max() <= LARGEST_ERROR:
            return replace(pooled, diagnostics=_worst_diagnostics(infos))
    error = pooled.cumulative.error.max()
    raise _NotConvergedError(f"after {MOST_FITS} fits a probability has a Monte Carlo error of {error:.2g}")


def _check_range(history: History, points: Array, mean: float) -> None:
    """Refuse a posterior that is not a number, or that lies where no mixture of the family does."""
    if not (np.isfinite(points).all() and np.isfinite(mean)):
        cause = f"`{history.of}` is not a number for some parameter values"
        raise mistake(cause, "look for a log or a division")
    low, high = DISTRIBUTIONS[history.family].support.ends
    least, most = points[[0, -1]]
    if least < low or most > high:
        cause = (
            f"no {history.family} mixture matches `{history.of}`, which runs from {least:.3g} to {most:.3g}"
        )
        raise mistake(
            cause, "`as: beta` is for a probability, `gamma` for a rate and `normal` for any number"
        )


def _by_fast_engine(analysis: AnalysisPlan, of: str, points: Array, centre: float) -> HistoryPosterior | None:
    """One fit at a great effort; None if it fails a check or is not precise enough."""
    try:
        posterior, _ = _converged(ENGINES[analysis.engine].build(analysis, EFFORT), range(1))
    except _NotConvergedError:
        return None
    summaries = _Summaries.of(posterior, analysis.resolved.expression(of), points, centre)
    fit = _pooled([summaries], points, centre, analysis.engine)
    return fit if fit.cumulative.error.max() <= LARGEST_ERROR else None


def _agrees(fast: Estimated, nuts: Estimated) -> bool:
    """Whether each cumulative probability p is within chance of NUTS's.

    A short chain can miss a tail, and so understate its own error there. The binomial variance of a tenth
    of its 4,000 draws, p (1 - p) / 400, is therefore the least that is assumed.
    """
    variance = fast.error**2 + np.maximum(nuts.error**2, fast.value * (1 - fast.value) / 400)
    return bool((np.abs(fast.value - nuts.value) <= AGREEMENT * np.sqrt(variance)).all())


def _converged(engine: Engine, fits: range) -> tuple[Posterior, FitInfo]:
    """Independent fits of the history, all of which have passed their checks."""
    posterior, info = engine.fit(_copies(fits), SEEDS)
    for problem in (info.unconverged | info.failed).values():
        raise _NotConvergedError(str(problem))
    return posterior, info


def _copies(numbers: range) -> Batch:
    """A batch with no participants' data. Each replicate gives a fit its own random numbers."""
    return Batch(np.array(numbers), 1, {}, frozenset(), np.ones((1, 1, 1), bool))


@dataclass(frozen=True)
class _Summaries:
    """Of each fit: the CDF at the points, the first two moments about a centre, and the `QUANTILES`.

    `is_unreliable` marks each moment whose terms have too heavy a tail for their mean to be trusted.
    """

    cumulative: Estimated
    moments: Estimated
    is_unreliable: Array
    quantiles: Array

    @classmethod
    def of(cls, posterior: Posterior, line: Node, points: Array, centre: float) -> "_Summaries":
        summary = posterior.describe(line, list(QUANTILES.values()))
        square = posterior.describe(Call("**", (Call("-", (line, Number(centre))), Number(2))), [0.5])
        moments = Estimated(
            np.hstack([summary.mean - centre, square.mean]), np.hstack([summary.error, square.error])
        )
        is_unreliable = np.hstack([summary.unreliable, square.unreliable])
        return cls(_cumulative(posterior, line, points), moments, is_unreliable, summary.quantiles[:, :, 0].T)


def _cumulative(posterior: Posterior, line: Node, points: Array) -> Estimated:
    """Each fit's probability that the line is at most each point."""
    answers = [posterior.probability(Call("<=", (line, Number(point)))) for point in points.tolist()]
    return Estimated(np.hstack([value for value, _ in answers]), np.hstack([error for _, error in answers]))


def _pooled(fits: list[_Summaries], points: Array, centre: float, engine: str) -> HistoryPosterior:
    """Average the fits. The SD is sqrt(m2 - m1^2), and its error is that of m2 over twice the SD.

    A moment is left out if half of the fits find it unreliable.
    """
    moments = Estimated.stacked([fit.moments for fit in fits]).pooled()
    is_unreliable = np.vstack([fit.is_unreliable for fit in fits]).mean(axis=0) >= 0.5
    (first, second), (first_error, second_error) = np.where(
        is_unreliable, np.nan, [moments.value, moments.error]
    )
    sd = np.sqrt(second - first**2)
    quantiles = np.vstack([fit.quantiles for fit in fits])
    with np.errstate(invalid="ignore", divide="ignore"):  # a line with one value is refused later
        sd_error = second_error / (2 * sd)
    return HistoryPosterior(
        points=points,
        cumulative=Estimated.stacked([fit.cumulative for fit in fits]).pooled(),
        moments=Estimated(np.array([centre + first, sd]), np.array([first_error, sd_error])),
        quantiles=quantiles.mean(axis=0),
        engine=engine,
        fits=len(quantiles),
        diagnostics={},
    )


def _worst_diagnostics(infos: list[FitInfo]) -> dict[str, float]:
    worst = {}
    for name, worst_of in _WORST.items():
        values = np.concatenate([info.diagnostics.get(name, np.empty(0)) for info in infos])
        if np.isfinite(values).any():
            worst[name] = float(worst_of(values[np.isfinite(values)]))
    return worst
