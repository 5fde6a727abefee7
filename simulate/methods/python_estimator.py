"""A `python:` analysis: the user's own estimator, called on one DataFrame per replicate."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from calibrant.models.batch import Batch
from calibrant.models.column_types import COLUMN_TYPES, ambiguous_column, types_in, with_type
from calibrant.models.usercode import describe_exception, seed_globals
from calibrant.results.columns import Columns, outcomes, spread
from calibrant.simulate.plan import AnalysisPlan, ScenarioPlan
from calibrant.study.language.expression import Call
from calibrant.study.language.functions import Array
from calibrant.study.language.shapes import ValueShape
from calibrant.study.rules import SUMMARIES, Rule

CONDITIONS = ("<", "<=", ">", ">=", "==", "!=", "and", "or", "not", "missing")


def fit(plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, rules: Sequence[Rule]) -> Columns:
    """An estimate with an SE and no interval gets the normal one. An exception is a failed fit."""
    from scipy.special import ndtri

    assert cell.code
    function, estimands = cell.code.function, cell.resolved.estimands
    seeds = plan.fit_seeds(cell).child(batch.n)
    found = {
        name: np.full((len(SUMMARIES), len(batch), axes.size or 1), np.nan)
        for name, axes in estimands.items()
    }
    failed = {}
    if batch.replicates[0] == 0:
        _refuse_two_readings(plan, cell, batch.take([0]))
    for position, frame in enumerate(frames(plan, batch)):
        seed_globals(seeds.integer(batch.replicates[position], size=4))
        try:
            returned = function(frame)
            answers = {name: _read(returned, name, axes) for name, axes in estimands.items()}
        except (Exception, SystemExit) as error:
            failed[position] = describe_exception(error)
            continue
        if blank := [name for name, answer in answers.items() if not np.isfinite(answer[0]).all()]:
            failed[position] = f"no estimate: the estimator returned a blank or an infinity for `{blank[0]}`"
            continue
        for name, answer in answers.items():
            found[name][:, position] = answer

    columns = outcomes(len(batch), failed) | {"fit.engine": np.full(len(batch), "python", object)}
    z = ndtri(0.5 + plan.study.level / 2)
    for name, (value, se, low, high) in found.items():
        neither = np.isnan(low) & np.isnan(high)
        low, high = np.where(neither, value - z * se, low), np.where(neither, value + z * se, high)
        for summary, array in zip(SUMMARIES, (value, se, low, high), strict=True):
            columns |= spread(estimands[name].labels(name), array, f".{summary}")
    return columns | data_means(batch, plan.resolved.columns)


def _refuse_two_readings(plan: ScenarioPlan, cell: AnalysisPlan, one: Batch) -> None:
    """Refuse an estimator whose answer changes when a column that a condition generates is given as Boolean.

    With numbers, `data.y[data.censored]` is no selection: it repeats the first two rows, and raises nothing.
    """
    assert cell.code
    code, estimands = cell.code, cell.resolved.estimands
    conditions = [
        x for x, line in plan.study.lines.items() if isinstance(line, Call) and line.function in CONDITIONS
    ]
    if not conditions:
        return
    frame = next(frames(plan, one))

    def answer(data: Any) -> Array | None:
        seed_globals(0)
        try:
            returned = code.function(data)
            return np.concatenate([_read(returned, name, axes) for name, axes in estimands.items()], axis=1)
        except (Exception, SystemExit):
            return None

    def differ(first: Array | None, second: Array | None) -> bool:
        return (
            first is not None
            and second is not None
            and not np.allclose(first, second, 1e-4, 1e-12, equal_nan=True)
        )

    as_numbers = answer(frame.copy())
    for name in conditions:
        if (
            name in frame
            and frame[name].notna().all()
            and differ(as_numbers, answer(frame.astype({name: bool})))
        ):
            is_random = differ(as_numbers, answer(frame.copy()))
            if not is_random:
                raise ambiguous_column(code.name, name)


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
    every = pd.DataFrame(columns)
    for start, stop in pairwise([0, *analysed.sum(1).cumsum().tolist()]):
        frame = every[start:stop]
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


def data_means(batch: Batch, names: Sequence[str]) -> Columns:
    """The mean of each numeric column, against which failures are audited."""
    columns: Columns = {}
    for name in names:
        if (value := batch.values[name]).dtype != object and value.shape[-1] == 1:
            present = batch.mask & ~np.isnan(value)
            with np.errstate(invalid="ignore"):
                mean = np.where(present, value, 0).sum(1) / present.sum(1)
            columns[f"data.{name}"] = np.broadcast_to(mean[:, 0], len(batch))
    return columns


def _read(returned: Any, name: str, axes: ValueShape) -> Array:
    if not isinstance(returned, Mapping) or not isinstance(answer := returned.get(name), Mapping):
        raise TypeError(f'the estimator must return {{"{name}": {{"estimate": ..., "se": ...}}}}')
    if "estimate" not in answer or answer.keys() - set(SUMMARIES):
        raise TypeError(f"`{name}` has the keys {list(answer)}; give estimate, and any of se, low and high")
    values = np.full((len(SUMMARIES), size := axes.size or 1), np.nan)
    for position, key in enumerate(SUMMARIES):
        if answer.get(key) is not None:
            if (value := np.asarray(answer[key], float)).size != size:
                raise TypeError(f"`{name}` must have length {size}, as its truth has")
            values[position] = value.ravel()
    if ((values[1] < 0) | (values[2] > values[3])).any():
        raise ValueError(f"`{name}` has a negative `se`, or `low` above `high`")
    return values
