"""A `python:` analysis: the user's own estimator, called on one DataFrame per replicate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy

from ...models.batch import Batch
from ...models.column_types import COLUMN_TYPES, ambiguous_column, types_in, with_type
from ...models.usercode import UserCode, describe_exception, seed_globals, user_code
from ...results.columns import Columns, spread
from ...results.fits import Estimates, Fits
from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.language.expression import Call
from ...study.language.functions import Array
from ...study.language.shapes import ValueShape
from ...study.rules import SUMMARIES
from ...study.schema import Study
from ..plan import Method, Request, ScenarioPlan, Traits

CONDITIONS = ("<", "<=", ">", ">=", "==", "!=", "and", "or", "not", "missing")
ESTIMATE, SE, LOW, HIGH = map(SUMMARIES.index, ("estimate", "se", "low", "high"))
LARGE_N = 5_000  # the user's code was written for the planned size, and may be slow on many more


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
        plan, estimands, seeds = request.plan, request.analysis.resolved.estimands, request.seeds
        summaries = {
            name: np.full((len(SUMMARIES), len(data), shape.size or 1), np.nan)
            for name, shape in estimands.items()
        }
        failed: dict[int, FitProblem] = {}
        if data.replicates[0] == 0:
            _refuse_two_readings(plan, self.code, estimands, data.take([0]))
        for position, frame in enumerate(frames(plan, data)):
            seed_globals(seeds.integer(data.replicates[position], size=4))
            try:
                returned = self.code.function(frame)
                answers = {name: _read(returned, name, shape) for name, shape in estimands.items()}
            except (Exception, SystemExit) as error:
                failed[position] = describe_exception(error)
                continue
            blank = [name for name, answer in answers.items() if not np.isfinite(answer[ESTIMATE]).all()]
            if blank:
                detail = f"the estimator returned a blank or an infinity for `{blank[0]}`"
                failed[position] = FitProblem("no estimate", detail)
                continue
            for name, answer in answers.items():
                summaries[name][:, position] = answer

        fits = Fits.of(len(data), failed, engine=request.analysis.engine)
        for name, summary in summaries.items():
            fits.estimates[name] = _with_wald_intervals(Estimates(*summary), plan.study.level)
        return fits


def _with_wald_intervals(given: Estimates, level: float) -> Estimates:
    """Where no interval is given, take Wald's: estimate ± z·SE, with z the (1 + level)/2 normal quantile."""
    z = scipy.special.ndtri(0.5 + level / 2)
    no_interval = np.isnan(given.low) & np.isnan(given.high)
    low = np.where(no_interval, given.estimate - z * given.se, given.low)
    high = np.where(no_interval, given.estimate + z * given.se, given.high)
    return Estimates(given.estimate, given.se, low, high)


def plan_python(study: Study, analysis: ResolvedAnalysis) -> tuple[Method, str, str]:
    """The method of a `python:` analysis, its engine, and the reason for that engine."""
    assert analysis.spec.python
    code = user_code(analysis.spec.python, study.source.folder)
    return PythonEstimator(code), "python", "the study's own estimator"


def _refuse_two_readings(
    plan: ScenarioPlan, code: UserCode, estimands: Mapping[str, ValueShape], first_trial: Batch
) -> None:
    """Refuse an estimator whose answer changes when a column that a condition generates is given as Boolean.

    With numbers, `data.y[data.censored]` is no selection: it repeats the first two rows, and raises nothing.
    """
    conditions = [
        name
        for name, line in plan.study.lines.items()
        if isinstance(line, Call) and line.function in CONDITIONS
    ]
    if not conditions:
        return
    frame = next(frames(plan, first_trial))

    def answer(data: Any) -> Array | None:
        seed_globals(0)
        try:
            returned = code.function(data)
            return np.concatenate([_read(returned, name, shape) for name, shape in estimands.items()], axis=1)
        except (Exception, SystemExit):
            return None

    as_numbers = answer(frame.copy())
    for name in conditions:
        if name not in frame or frame[name].isna().any():
            continue
        if _differ(as_numbers, answer(frame.astype({name: bool}))):
            is_random = _differ(as_numbers, answer(frame.copy()))
            if not is_random:
                raise ambiguous_column(code.name, name)


def _differ(first: Array | None, second: Array | None) -> bool:
    """Whether there are two answers, further apart than an optimiser's usual tolerance could put them."""
    if first is None or second is None:
        return False
    return not np.allclose(first, second, rtol=1e-4, atol=1e-12, equal_nan=True)


def frames(plan: ScenarioPlan, batch: Batch) -> Iterator[Any]:
    """Each replicate's analysed participants as a DataFrame. A vector `x` gives `x[0]`, `x[1]` and so on.

    A Python generator's columns have the types that it gave them. Other frames are slices of one frame,
    since making a DataFrame costs more than many an estimator.
    """
    import pandas as pd

    if COLUMN_TYPES in batch.values:
        yield from (_typed_frame(plan, batch, position) for position in range(len(batch)))
        return
    analysed = np.broadcast_to(batch.mask[..., 0], (len(batch), batch.n))
    columns: Columns = {}
    for name, value in batch.values.items():
        if name in batch.columns and name != "row":
            rows = np.broadcast_to(value, (*analysed.shape, value.shape[-1]))[analysed]
            columns |= spread(plan.resolved.scope.names[name].labels(name), rows)
    all_trials = pd.DataFrame(columns)
    for start, stop in pairwise([0, *analysed.sum(1).cumsum().tolist()]):
        frame = all_trials[start:stop]
        frame.index = pd.RangeIndex(stop - start)
        yield frame


def _typed_frame(plan: ScenarioPlan, batch: Batch, position: int) -> Any:
    """A Boolean column with blanks takes pandas' nullable Boolean type, so that it still selects rows."""
    import pandas as pd

    types, columns = types_in(batch, position), {}
    for name, values in batch.data(position).items():
        if name == "row":
            continue
        dtype = types.get(name, values.dtype)
        if dtype.kind == "b" and (values != values).any():
            dtype = pd.BooleanDtype()
        for label, column in spread(plan.resolved.scope.names[name].labels(name), values).items():
            columns[label] = with_type(column, dtype)
    return pd.DataFrame(columns, copy=False)


def _read(returned: Any, name: str, shape: ValueShape) -> Array:
    """An estimand's summaries in what the estimator returned, as `(summary, vector)`. Any left out is NaN."""
    answer = returned.get(name) if isinstance(returned, Mapping) else None
    if not isinstance(answer, Mapping):
        raise TypeError(f'the estimator must return {{"{name}": {{"estimate": ..., "se": ...}}}}')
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
