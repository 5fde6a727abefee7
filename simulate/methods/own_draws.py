"""A function that returns draws: ADVI, a Laplace approximation, Pathfinder or any library's sampler."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...models.batch import Batch
from ...models.usercode import UserCode, describe_exception
from ...results.fits import Fits, concatenate
from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.errors import InputError
from ...study.language.functions import Array
from ...study.schema import Study
from ..plan import Method, Request, Traits
from .bayesian import summarise_posterior
from .own_calls import LARGE_N, call, code_of, frames_for, refuse_two_readings

ENGINE = "draws"


@dataclass(frozen=True)
class OwnDraws(Method):
    """The user's function from a DataFrame to a DataTree, whose draws are summarised as an engine's are."""

    estimator: str
    code: UserCode

    def traits(self, engine: str) -> Traits:
        return Traits(
            kind="draws",
            estimator=self.estimator,
            large_n=LARGE_N,
            libraries=("pandas", "arviz-stats"),
            code=self.code,
            has_posterior=True,
        )

    def fit(self, data: Batch, request: Request) -> Fits:
        """Call the function on each data set. An exception, or draws that cannot be used, is a failed fit."""
        from ...models.user_draws import read_draws

        def means(returned: Any) -> Array:
            draws = read_draws(returned, request.analysis.resolved, data.take([0])).posterior
            return np.concatenate([values.mean(axis=1) for values in draws.parameters.values()], axis=1)

        refuse_two_readings(request.plan, self.code, data, means)
        return concatenate([_fit_one(request, data.take([position])) for position in range(len(data))])


def returned_by(request: Request, data_set: Batch) -> Any:
    """What the function returns for a batch of one, with the random numbers that the run gives it."""
    code = request.analysis.traits.code
    assert code
    return call(
        code, next(frames_for(code, request.plan, data_set)), request.seeds.child(data_set.replicates[0])
    )


def _fit_one(request: Request, data_set: Batch) -> Fits:
    from ...models.user_draws import read_draws

    resolved = request.analysis.resolved
    try:
        returned = returned_by(request, data_set)
    except (Exception, SystemExit) as error:
        return Fits.of(1, {0: describe_exception(error)}, engine=ENGINE)
    try:
        draws = read_draws(returned, resolved, data_set)
    except InputError:
        raise
    except (TypeError, ValueError, LookupError) as error:
        return Fits.of(1, {0: FitProblem("unusable draws", str(error))}, engine=ENGINE)
    fits = Fits.of(1, unconverged={0: draws.trouble} if draws.trouble else None, engine=ENGINE)
    fits.diagnostics = {name: np.array([value]) for name, value in draws.diagnostics.items()}
    return summarise_posterior(fits, request.plan.study, resolved, draws.posterior, request.stage.terms)


def plan_draws(study: Study, analysis: ResolvedAnalysis) -> tuple[Method, str, str]:
    """The method of a function that returns draws, its engine, and the reason for that engine."""
    return OwnDraws(analysis.spec.estimator, code_of(study, analysis.spec)), ENGINE, "the study's own sampler"
