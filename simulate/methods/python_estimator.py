"""The user's own estimator, called on one DataFrame per replicate: `python:`, or a bare `function:`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ...models.batch import Batch
from ...models.usercode import UserCode, describe_exception
from ...results.columns import Columns, spread
from ...results.figure_keys import OF_THE_STATE
from ...results.fits import REPORTED, Estimates, Fits
from ...results.problems import FitProblem
from ...results.stored_analysis import GROUPS
from ...study.analysis import ResolvedAnalysis
from ...study.design import TAKEN, TAKEN_BY_THE_CLOCK
from ...study.language.functions import Array
from ...study.language.shapes import ValueShape
from ...study.rules import SUMMARIES
from ...study.schema import Study
from ...study.variables import variables_named
from ..plan import Method, Request, Traits
from .own_calls import LARGE_N, call, code_of, frames_for, refuse_two_readings

ESTIMATE, SE, LOW, HIGH = map(SUMMARIES.index, ("estimate", "se", "low", "high"))
NOT_CONVERGED = FitProblem("not converged", "the estimator says so")


@dataclass(frozen=True)
class PythonEstimator(Method):
    """The user's function from a DataFrame to estimates."""

    code: UserCode

    def traits(self, engine: str) -> Traits:
        return Traits(
            kind="python", estimator="python", large_n=LARGE_N, libraries=("pandas",), code=self.code
        )

    def fit(self, data: Batch, request: Request) -> Fits:
        """Call the estimator on each data set. An exception, or a blank estimate, is a failed fit."""
        plan, estimands = request.plan, request.analysis.resolved.estimands
        summaries = {
            name: np.full((len(SUMMARIES), len(data), shape.size or 1), np.nan)
            for name, shape in estimands.items()
        }
        failed: dict[int, FitProblem] = {}
        unconverged: dict[int, FitProblem] = {}
        outputs: Columns = {}

        def numbers(returned: Any) -> Array:
            return np.concatenate([_read(returned, name, shape) for name, shape in estimands.items()], axis=1)

        refuse_two_readings(plan, self.code, data, numbers)
        for position, frame in enumerate(frames_for(self.code, plan, data)):
            try:
                returned = call(self.code, frame, request.seeds.child(data.replicates[position]))
                answers = {name: _read(returned, name, shape) for name, shape in estimands.items()}
                has_converged, own_outputs = _converged(returned, estimands), _outputs(returned, request)
            except (Exception, SystemExit) as error:
                failed[position] = describe_exception(error)
                continue
            blank = [name for name, answer in answers.items() if not np.isfinite(answer[ESTIMATE]).all()]
            if blank:
                detail = f"the estimator returned a blank or an infinity for `{blank[0]}`"
                failed[position] = FitProblem("no estimate", detail)
                continue
            if not has_converged:
                unconverged[position] = NOT_CONVERGED
            for name, answer in answers.items():
                summaries[name][:, position] = answer
            for label, value in own_outputs.items():
                if label not in outputs:
                    outputs[label] = np.full(len(data), np.nan)
                outputs[label][position] = value.item()

        fits = Fits.of(len(data), failed, unconverged, request.analysis.engine)
        for name, summary in summaries.items():
            fits.estimates[name] = _with_wald_intervals(Estimates(*summary), plan.study.level)
        fits.reported = outputs
        fits.diagnostics = {REPORTED + label: values for label, values in outputs.items()}
        return fits


def _with_wald_intervals(given: Estimates, level: float) -> Estimates:
    """Where no interval is given, take Wald's: estimate ± z·SE, with z the (1 + level)/2 normal quantile."""
    z = scipy.special.ndtri(0.5 + level / 2)
    no_interval = np.isnan(given.low) & np.isnan(given.high)
    low = np.where(no_interval, given.estimate - z * given.se, given.low)
    high = np.where(no_interval, given.estimate + z * given.se, given.high)
    return Estimates(given.estimate, given.se, low, high)


def plan_python(study: Study, analysis: ResolvedAnalysis) -> tuple[Method, str, str]:
    """The method of an analysis that returns estimates, its engine, and the reason for that engine."""
    return PythonEstimator(code_of(study, analysis.spec)), "python", "the study's own estimator"


def _converged(returned: Any, estimands: Mapping[str, ValueShape]) -> bool:
    """Whether the fit converged, as it is taken to have unless the estimator says otherwise."""
    if not isinstance(returned, Mapping) or "converged" in estimands:
        return True
    flag = returned.get("converged", True)
    if np.ndim(flag) != 0 or flag not in (True, False):
        raise TypeError(f"`converged` must be True or False, not {flag!r}")
    return bool(flag)


def _outputs(returned: Any, request: Request) -> Columns:
    """The numbers with no truth that the estimator reports, each element under its label."""
    study = request.plan.study
    if not isinstance(returned, Mapping) or "outputs" not in returned or "outputs" in study.estimands:
        return {}
    if not isinstance(returned["outputs"], Mapping):
        raise TypeError('`outputs` must be a dict, as in {"outputs": {"iterations": 12}}')
    taken = {
        *TAKEN,
        *TAKEN_BY_THE_CLOCK,
        *OF_THE_STATE,
        *GROUPS,
        *variables_named(study.estimands),
        *study.state,
    }
    taken.update(*study.rule_sections(*study.analyses.values()))
    outputs: Columns = {}
    for name, given in returned["outputs"].items():
        if not (isinstance(name, str) and name.isidentifier()) or name in taken:
            raise TypeError(f"`{name}` cannot name an output: it must be a plain name that nothing else has")
        values = np.asarray(given, float)
        if values.ndim > 1 or np.isinf(values).any():
            raise TypeError(f"the output `{name}` must be a finite number, a vector of them, or blank")
        labels = ValueShape(size=values.size if values.ndim else None).labels(name)
        outputs |= spread(labels, values.reshape(1, -1))
    return outputs


def _read(returned: Any, name: str, shape: ValueShape) -> Array:
    """An estimand's summaries in what the estimator returned, as `(summary, vector)`. Any left out is NaN."""
    answer = returned.get(name) if isinstance(returned, Mapping) else None
    if not isinstance(answer, Mapping):
        expected = f'the estimator must return {{"{name}": {{"estimate": ..., "se": ...}}}}'
        lacks_only_this = isinstance(returned, Mapping) and returned and answer is None
        raise TypeError(f"{expected}, unless its `estimands` leave that out" if lacks_only_this else expected)
    if "estimate" not in answer or answer.keys() - set(SUMMARIES):
        raise TypeError(f"`{name}` has the keys {list(answer)}; give estimate, and any of se, low and high")
    size = shape.size or 1
    summaries = np.full((len(SUMMARIES), size), np.nan)
    for position, key in enumerate(SUMMARIES):
        if answer.get(key) is not None:
            value = np.asarray(answer[key], float)
            if value.size != size:
                raise TypeError(f"`{name}` must have length {size}, as its truth has")
            summaries[position] = value.ravel()
    if ((summaries[SE] < 0) | (summaries[LOW] > summaries[HIGH])).any():
        raise ValueError(f"`{name}` has a negative `se`, or `low` above `high`")
    return summaries
