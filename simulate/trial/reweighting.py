"""The final posterior of each future, by reweighting the draws that a sampler took at the look.

Let θ_s be those draws, with weights w_s. If the data y at the look become z in a future, Bayes's rule gives

    p(θ | z) ∝ p(θ | y) L(θ; z)/L(θ; y),

so the same draws describe the final posterior under weights in proportion to w_s L(θ_s; z)/L(θ_s; y). Their
effective sample size (ESS) is 1 over the sum of the squared weights, once those sum to 1. It falls as the
future outweighs the past. The trial then gets more draws, and failing that its futures are fitted afresh.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...models.batch import Batch
from ...models.posterior import Description, Draws, Stacked, batch_means_error
from ...results.fits import Fits
from ...study.language.expression import Node, calls, names
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.rules import terms_in
from ...study.state import earlier_name
from ..methods.bayesian import summarise_posterior
from ..methods.engines import ENGINES
from ..plan import AnalysisPlan
from ..rule_dependencies import term_reads, without_estimands
from .forecasts import Interim, fitted_by
from .future_data import FutureDataRecipe
from .future_likelihood import LogDensityTables, can_tabulate, log_likelihood_ratios
from .imputation import Futures

# The least ESS that the median future of a trial must keep. With 100 independent draws, a posterior mean is
# off by a tenth of its SD. A future in a tail keeps fewer, but is seldom one in which the decision is close.
LEAST_MEDIAN_ESS = 100
FUTURES_AT_ONCE = 1024  # of one trial; with 32,000 draws their weights take 260 MB
WEIGHTS_AT_ONCE = 2**23  # futures are summarised once they hold this many


def can_reweight(analysis: AnalysisPlan, recipe: FutureDataRecipe) -> bool:
    """Return whether a sampler fits the analysis, and its futures can be judged without new fits.

    Weights can only add new outcomes to the likelihood, and all else must be at the end as it is at the look.
    So the priors, and what the rules ask of the posterior, must not read the data. Nothing in the model or
    `rows:` may read the state from before the look's updates, or a summary such as `count()` or `mean(x)`.
    """
    resolved, program = analysis.resolved, analysis.resolved.program
    if program is None or not analysis.traits.has_posterior or analysis.traits.closed_form:
        return False
    if analysis.is_real and analysis.traits.needs_audit:  # one real trial has no audit, and time for refits
        return False
    of_the_fit = [term for term in terms_in(recipe.rules) if term.function]
    earlier_state = {earlier_name(name) for name in recipe.plan.study.state}
    changing = {*recipe.order, "row"}
    fixed: list[Node] = [prior.distribution for prior in program.priors.values()]
    fixed += [node for line in program.likelihoods if not line.axes.rows for node in line.nodes]
    model = [*fixed, *(node for line in program.likelihoods for node in line.nodes)]
    asked = [resolved.expression(term.argument) for term in of_the_fit]
    return (
        all(can_tabulate(likelihood) for likelihood in program.likelihoods if likelihood.axes.rows)
        and term_reads(resolved, *of_the_fit).isdisjoint(changing)
        and earlier_state.isdisjoint(names(resolved.spec.rows, *model))
        and names(*fixed).isdisjoint({*changing, *recipe.columns})
        and not any(calls(node, *OVER_PARTICIPANTS) for node in (*model, *asked))
    )


class Reweighting:
    """The final fits of the futures of one look's trials."""

    def __init__(self, interim: Interim, recipe: FutureDataRecipe) -> None:
        self.interim, self.terms = interim, terms_in(recipe.rules)
        self._summarised = without_estimands(interim.analysis, recipe.rules).resolved
        self._efforts: dict[int, int] = {}  # the effort that each trial has come to need, by position
        self._tables: LogDensityTables = {}

    def fits(self, futures: Futures) -> tuple[Fits, Array]:
        """Return the fit of each future, and the positions of those that are left blank for a refit."""
        final = fitted_by(self.interim.analysis, futures.trials)
        fits, every, left_over = Fits.of(len(final)), np.arange(len(final)), [np.empty(0, int)]
        waiting: list[tuple[Array, Reweighted]] = []
        for place, position in enumerate(futures.positions.tolist()):
            of_trial = every[futures.of_trial(place)]
            for start in range(0, len(of_trial), FUTURES_AT_ONCE):
                numbers = of_trial[start : start + FUTURES_AT_ONCE]
                trials = final.take(slice(numbers[0], numbers[-1] + 1))
                posterior = self._posteriors(position, trials, futures.is_open[place])
                if posterior is None:
                    left_over.append(numbers)
                else:
                    waiting.append((numbers, posterior))
                if sum(part.weights.size for _, part in waiting) > WEIGHTS_AT_ONCE:
                    self._summarise(waiting, fits)
                    waiting = []
        if waiting:
            self._summarise(waiting, fits)
        return fits, np.concatenate(left_over)

    def _summarise(self, parts: Sequence[tuple[Array, "Reweighted"]], fits: Fits) -> None:
        """Put the summaries of some futures' posteriors in their places among the `fits`."""
        numbers = np.concatenate([numbers for numbers, _ in parts])
        stacked = Stacked(len(numbers), [(numbers.searchsorted(x), posterior) for x, posterior in parts])
        study = self.interim.plan.study
        fits.put(
            numbers, summarise_posterior(Fits.of(len(numbers)), study, self._summarised, stacked, self.terms)
        )

    def _posteriors(self, position: int, final: Batch, is_open: Array) -> "Reweighted | None":
        """Return one trial's final posteriors at the least effort that keeps enough draws, if any does."""
        analysis = self.interim.analysis
        assert analysis.resolved.program
        too_great = ENGINES[analysis.engine].greatest_effort + 1
        for effort in range(self._efforts.get(position, self.interim.effort), too_great):
            self._efforts[position] = effort
            sample = self.interim.own_sample(position, effort)
            if sample is None:
                break
            log_ratios = log_likelihood_ratios(
                analysis.resolved.program, sample, final, is_open, self._tables
            )
            if log_ratios is None:
                break
            posterior = Reweighted.of(sample, log_ratios)
            ess = 1 / np.einsum("fs,fs->f", posterior.weights, posterior.weights)
            if np.isnan(ess).any():
                break
            if 2 * np.count_nonzero(ess >= LEAST_MEDIAN_ESS) >= len(ess):
                return posterior
        self._efforts[position] = too_great
        return None


@dataclass(frozen=True)
class Reweighted:
    """One trial's `sample`, as the posterior of each of its futures under `weights` of `(future, draw)`."""

    sample: Draws
    weights: Array

    @classmethod
    def of(cls, sample: Draws, log_ratios: Array) -> "Reweighted":
        """Multiply the sample's weights by the likelihood ratios, which are overwritten."""
        with np.errstate(all="ignore"):
            weights = log_ratios
            if sample.weights is not None:
                weights += np.log(sample.weights)
            weights -= weights.max(axis=1, keepdims=True)
            np.exp(weights, out=weights)
            weights /= weights.sum(axis=1, keepdims=True)
        return cls(sample, weights)

    def probability(self, condition: Node) -> tuple[Array, Array]:
        probability, error = self._mean_and_error(self.sample.values(condition)[0])
        return probability.clip(0, 1), error

    def describe(self, node: Node, levels: Sequence[float]) -> Description:
        """The weighted moments, and quantiles with each draw at the middle of its own share of the weight."""
        values = self.sample.values(node)[0]
        centre = values.mean(axis=1)
        shift, error = self._mean_and_error(values - centre[:, None])
        sd = np.sqrt(np.maximum(self.weights @ (values.T - centre) ** 2 - shift**2, 0))
        quantiles = np.empty((len(levels), *shift.shape))
        for element, draws in enumerate(values):
            order = draws.argsort()
            weights, ordered = self.weights[:, order], draws[order]
            for future, middles in enumerate(weights.cumsum(axis=1) - weights / 2):
                quantiles[:, future, element] = np.interp(levels, middles, ordered)
        return Description(centre + shift, sd, quantiles, error, np.zeros(sd.shape, bool))

    def _mean_and_error(self, values: Array) -> tuple[Array, Array]:
        """The weighted mean of `(vector, draw)` values in each future, and its error by batch means."""
        runs, with_ones = self.sample.runs, np.vstack([values, np.ones(self.sample.count)]).T
        ends = np.arange(runs + 1) * self.sample.count // runs
        by_run = np.array(
            [self.weights[:, start:stop] @ with_ones[start:stop] for start, stop in pairwise(ends)]
        )
        mean = by_run[..., :-1].sum(0)
        run_sums = by_run[..., :-1] - by_run[..., -1:] * mean
        return mean, batch_means_error(run_sums, axis=0)
