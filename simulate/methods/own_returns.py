"""What a bare function returns: a model, draws or estimates. It is called on simulated data to see."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...models.batch import Batch
from ...models.usercode import UserCode, describe_exception
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.errors import Mistakes, mistake
from ...study.schema import Study
from ..data.generate import as_observed, first_replicates
from ..plan import Method, Request, ScenarioPlan, Traits
from .fitting import fit_whole
from .own_calls import LARGE_N, call, code_of, frames_for, random_arguments

TRIED = 20  # trials of a scenario on which a function may fail before the next scenario is tried
SCENARIOS_TRIED = 12
LOST_CALLS = 3  # fewer calls may hang or crash, since each may take the whole time limit

# Each kind of answer by its library and class. A library that the function has not imported made nothing.
KINDS = {
    ("pymc", "Model"): "model",
    ("bambi", "Model"): "model",
    ("xarray", "DataTree"): "draws",
    ("xarray", "Dataset"): "draws",
}

type DataSets = Iterable[tuple[ScenarioPlan, Batch]]


@dataclass(frozen=True)
class FirstCall(Method):
    """Stands in for a function's method until that is known. The `engine` of a fit names what it returned.

    The function may have a model to compile, and so gets the time to warm up that a posterior does.
    """

    code: UserCode

    def traits(self, engine: str) -> Traits:
        return Traits(kind="function", estimator="", large_n=LARGE_N, code=self.code, has_posterior=True)

    def fit(self, data: Batch, request: Request) -> Fits:
        """Call the function on a batch of one."""
        (frame,) = frames_for(self.code, request.plan, data)
        try:
            returned = call(self.code, frame, request.seeds.child("first call"))
        except (Exception, SystemExit) as error:
            return Fits.of(1, {0: describe_exception(error)})
        kind = _kind_of(returned)
        if kind is None:
            expected = "a pm.Model, a bambi.Model, a DataTree of draws or a dict of estimates"
            detail = f"the function returned {type(returned).__name__}, and not {expected}"
            return Fits.of(1, {0: FitProblem("TypeError", detail)})
        if kind == "model" and random_arguments(self.code):
            hint = (
                f"remove `{random_arguments(self.code)[0]}`: Calibrant samples the model, with its own seeds"
            )
            raise mistake("a function that returns a model takes only the data", hint)
        return Fits.of(1, engine=kind)


def plan_first_call(study: Study, analysis: ResolvedAnalysis) -> tuple[Method, str, str]:
    """The method of a function that has not been called yet, with no engine and no reason for one."""
    return FirstCall(code_of(study, analysis.spec)), "", ""


def has_uncalled_functions(study: Study) -> bool:
    return any(spec.function and not spec.returns for spec in study.analyses.values())


def simulated_data_sets(plans: Sequence[ScenarioPlan]) -> DataSets:
    """The first few trials of evenly spaced scenarios, one at a time. Mostly the very first suffices."""
    for plan in plans[:: -(-len(plans) // SCENARIOS_TRIED)]:
        yield plan, as_observed(plan, first_replicates(plan, 1))
        trials = as_observed(plan, first_replicates(plan, TRIED))
        yield from ((plan, trials.take([position])) for position in range(1, len(trials)))


def with_returns(study: Study, data_sets: Callable[[], DataSets]) -> Study:
    """The study with `returns:` stated for every bare function, from the first data set that it can fit."""
    analyses, mistakes = dict(study.analyses), Mistakes()
    kinds: dict[str, str] = {}
    for name, spec in study.analyses.items():
        if spec.function and not spec.returns:
            with mistakes.at("analyses", name):
                if not spec.variant_of:
                    kinds[name] = _first_answer(name, data_sets())
                analyses[name] = spec.model_copy(update={"returns": kinds.get(spec.variant_of or name)})
    if mistakes:
        raise study.source.error(mistakes)
    return study.model_copy(update={"analyses": analyses})


def _first_answer(name: str, data_sets: DataSets) -> str:
    problems: list[FitProblem] = []
    for plan, data_set in data_sets:
        fits = fit_whole(plan, plan.analyses[name], data_set)
        if not fits.failed[0]:
            assert fits.engine is not None
            return str(fits.engine[0])
        problems.append(fits.problems[0])
        if sum(problem.lost_its_process for problem in problems) == LOST_CALLS:
            break
    raise mistake(f"the function failed on every data set that was tried: {problems[0]}", "correct it")


def _kind_of(returned: Any) -> str | None:
    for (library, name), kind in KINDS.items():
        if library in sys.modules and isinstance(returned, getattr(sys.modules[library], name)):
            return kind
    return "estimates" if isinstance(returned, Mapping) else None
