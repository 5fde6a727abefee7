"""Trials as they stand at a look, with the posteriors that a prediction starts from."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ...models.batch import Batch
from ...models.conjugate.engine import ConjugatePosterior
from ...models.engine import Seeds
from ...models.posterior import Draws, InParts, Posterior
from ...models.validity import invalid_data_problems, without_unanalysed
from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.language.functions import Array
from ...study.stages import Stage
from ..methods.bayesian import plan_model
from ..methods.engines import ENGINES, engine_for
from ..plan import AnalysisPlan, Request, ScenarioPlan, fingerprint
from .sufficient.cache import shared


def forecasting_analysis(plan: ScenarioPlan, analysis: AnalysisPlan) -> AnalysisPlan:
    """Return the analysis whose model draws the futures: that of `predict_with`, or else this one."""
    forecaster = analysis.resolved.forecaster
    if forecaster is None:
        return analysis
    stated = fingerprint([analysis.name, repr(forecaster)])

    def make() -> AnalysisPlan:
        resolved = ResolvedAnalysis(
            analysis.name, forecaster.spec, forecaster.program, {}, fitted_rows=forecaster.fitted_rows
        )
        return AnalysisPlan(resolved, *plan_model(plan.study, resolved), {"predict_with": stated})

    return shared(("forecaster", stated), make)


def fitted_by(analysis: AnalysisPlan, trials: Batch) -> Batch:
    """Return the trials with only those marked whom the analysis's likelihoods cover."""
    return trials.where(analysis.resolved.spec.rows).where(analysis.resolved.fitted_rows)


class Forecast:
    """One model's posterior in each of some trials, from which parameters can be drawn.

    It is in closed form, or else each trial has its `samples`. `has_posterior` marks the trials with either,
    and `doubts` says by position why a sampler did not converge.
    """

    def __init__(self, analysis: AnalysisPlan, trials: Batch, seeds: Seeds, effort: int = 0) -> None:
        program = analysis.resolved.program
        assert program
        self.analysis, self.seeds = analysis, seeds
        self.fitted = without_unanalysed(program, fitted_by(analysis, trials))
        self.has_posterior = np.zeros(len(trials), bool)
        self.samples: dict[int, Draws] = {}
        self.doubts: dict[int, FitProblem] = {}
        self._closed_form: ConjugatePosterior | None = None
        invalid = invalid_data_problems(program, self.fitted)
        self._valid = np.setdiff1d(np.arange(len(trials)), list(invalid))
        if len(self._valid):
            self._fit(self._valid, analysis.engine, effort)

    def draw(self, positions: Array, count: int, seeds: Seeds) -> dict[str, Array]:
        """Return `count` draws of each parameter for each of some trials in turn, as `(draw, 1, vector)`."""
        if self._closed_form:
            rows = self._valid.searchsorted(positions)
            drawn = replace(self._closed_form, seeds=seeds).sample(count, rows)
            return {name: value.reshape(len(positions) * count, 1, -1) for name, value in drawn.items()}
        by_trial = [
            _resampled(self.samples[position], count, seeds.generator(self.fitted.replicates[position]))
            for position in positions.tolist()
        ]
        return {name: np.concatenate([drawn[name] for drawn in by_trial])[:, None] for name in by_trial[0]}

    def _fit(self, positions: Array, engine: str, effort: int) -> None:
        """Fit some of the trials. As in any fit, NUTS takes over those that a fast engine doubts."""
        data = self.fitted if len(positions) == len(self.fitted) else self.fitted.take(positions)
        posterior, info = engine_for(self.analysis, engine, effort).fit(
            data, self.seeds.child(engine, effort)
        )
        if isinstance(posterior, ConjugatePosterior):
            self._closed_form = posterior
            self.has_posterior[positions] = posterior.solution.solved
            return
        is_handed_on = ENGINES[engine].needs_audit
        for place, sample in _by_trial(posterior).items():
            if place not in info.failed and not (is_handed_on and place in info.unconverged):
                self.samples[int(positions[place])] = sample
                self.has_posterior[positions[place]] = True
        if not is_handed_on:
            self.doubts |= {int(positions[place]): problem for place, problem in info.unconverged.items()}
        elif info.unconverged:
            self._fit(positions[sorted(info.unconverged)], "nuts", 0)


@dataclass
class Interim:
    """What a look sees of some trials: everyone enrolled, whether or not `rows:` keeps them.

    A sampler takes its draws at this `effort`, or at its greatest.
    """

    plan: ScenarioPlan
    analysis: AnalysisPlan
    stage: Stage
    seen: Batch
    effort: int = 0
    _samples: dict[tuple[int, int], Draws | None] = field(default_factory=dict)

    @cached_property
    def enrolled(self) -> Array:
        return np.broadcast_to(np.count_nonzero(self.seen.mask[..., 0], axis=1), len(self.seen))

    @cached_property
    def forecast(self) -> Forecast:
        """The posterior of the model that draws the futures."""
        return self._posterior_of(forecasting_analysis(self.plan, self.analysis), self._fit_seeds)

    @cached_property
    def own_posterior(self) -> Forecast:
        """The posterior of the analysis's own model."""
        if self.analysis.resolved.forecaster is None:
            return self.forecast
        return self._posterior_of(self.analysis, self._fit_seeds.child("own"))

    def with_more_draws(self, positions: Array) -> "Interim":
        """Return some of the trials at the next effort."""
        return Interim(self.plan, self.analysis, self.stage, self.seen.take(positions), self.effort + 1)

    @property
    def doubts(self) -> dict[int, FitProblem]:
        """Why the posterior that drew a trial's futures did not converge, by position."""
        return self.forecast.doubts if "forecast" in vars(self) else {}

    def own_sample(self, position: int, effort: int) -> Draws | None:
        """Return the draws of the analysis's own posterior in one trial, at one of its engine's efforts."""
        if effort == self.effort:
            return self.own_posterior.samples.get(position)
        if (position, effort) not in self._samples:
            larger = Forecast(self.analysis, self.seen.take([position]), self._fit_seeds, effort)
            self._samples[position, effort] = larger.samples.get(0)
        return self._samples[position, effort]

    def _posterior_of(self, analysis: AnalysisPlan, seeds: Seeds) -> Forecast:
        most = 0 if analysis.traits.closed_form else ENGINES[analysis.engine].greatest_effort
        return Forecast(analysis, self.seen, seeds, min(self.effort, most))

    @property
    def _fit_seeds(self) -> Seeds:
        return Request(self.plan, self.analysis, self.stage).seeds


def _by_trial(posterior: Posterior) -> dict[int, Draws]:
    """Return a sampler's draws for each data set that has any, by its position."""
    assert isinstance(posterior, InParts)
    samples = {}
    for positions, part in posterior.parts:
        assert isinstance(part, Draws)
        for place, position in enumerate(positions.tolist()):
            one = slice(place, place + 1)
            parameters = {name: value[one] for name, value in part.parameters.items()}
            weights = None if part.weights is None else part.weights[one]
            samples[position] = Draws(part.batch.take(one), parameters, weights, part.runs)
    return samples


def _resampled(sample: Draws, count: int, generator: np.random.Generator) -> dict[str, Array]:
    """Pick from one trial's draws, with replacement and in proportion to their weights."""
    picked = generator.choice(sample.count, count, p=None if sample.weights is None else sample.weights[0])
    return {name: value[0, picked] for name, value in sample.parameters.items()}
