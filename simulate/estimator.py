"""A `python:` analysis: the user's own estimator, called on one DataFrame per replicate."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from calibrant.models.block import Block
from calibrant.models.column_types import COLUMN_TYPES, ambiguous_column, types_in, with_type
from calibrant.models.usercode import describe_exception, seed_globals
from calibrant.simulate.columns import Columns, outcomes, spread
from calibrant.simulate.plan import Cell, Plan
from calibrant.study.expression import Call
from calibrant.study.functions import Array
from calibrant.study.rules import SUMMARIES, Rule
from calibrant.study.shapes import Axes

CONDITIONS = ("<", "<=", ">", ">=", "==", "!=", "and", "or", "not", "missing")


def fit(plan: Plan, cell: Cell, block: Block, rules: Sequence[Rule]) -> Columns:
    """An estimate with an SE and no interval gets the normal one. An exception is a failed fit."""
    from scipy.special import ndtri

    assert cell.code
    function, estimands = cell.code.function, cell.planned.estimands
    seeds = plan.fit_seeds(cell).child(block.n)
    found = {
        name: np.full((len(SUMMARIES), len(block), axes.size or 1), np.nan)
        for name, axes in estimands.items()
    }
    failed = {}
    if block.replicates[0] == 0:
        _refuse_two_readings(plan, cell, block.take([0]))
    for position, frame in enumerate(frames(plan, block)):
        seed_globals(seeds.integer(block.replicates[position], size=4))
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

    columns = outcomes(len(block), failed) | {"fit.engine": np.full(len(block), "python", object)}
    z = ndtri(0.5 + plan.study.level / 2)
    for name, (value, se, low, high) in found.items():
        neither = np.isnan(low) & np.isnan(high)
        low, high = np.where(neither, value - z * se, low), np.where(neither, value + z * se, high)
        for summary, array in zip(SUMMARIES, (value, se, low, high), strict=True):
            columns |= spread(estimands[name].labels(name), array, f".{summary}")
    return columns | data_means(block, plan.trial.columns)


def _refuse_two_readings(plan: Plan, cell: Cell, one: Block) -> None:
    """Refuse an estimator whose answer changes when a column that a condition generates is given as Boolean.

    With numbers, `data.y[data.censored]` is no selection: it repeats the first two rows, and raises nothing.
    """
    assert cell.code
    code, estimands = cell.code, cell.planned.estimands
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


def frames(plan: Plan, block: Block) -> Iterator[Any]:
    """Each replicate's analysed participants as a DataFrame. A vector `x` gives `x[0]`, `x[1]` and so on.

    A Python generator's columns have the types that it gave them. Other frames are slices of one frame,
    since making a DataFrame costs more than many an estimator.
    """
    import pandas as pd

    if COLUMN_TYPES in block.values:
        yield from (_typed_frame(plan, block, position) for position in range(len(block)))
        return
    analysed = np.broadcast_to(block.mask[..., 0], (len(block), block.n))
    columns: Columns = {}
    for name, value in block.values.items():
        if name in block.columns and name != "row":
            rows = np.broadcast_to(value, (*analysed.shape, value.shape[-1]))[analysed]
            columns |= spread(plan.trial.scope.names[name].labels(name), rows)
    every = pd.DataFrame(columns)
    for start, stop in pairwise([0, *analysed.sum(1).cumsum().tolist()]):
        frame = every[start:stop]
        frame.index = pd.RangeIndex(stop - start)
        yield frame


def _typed_frame(plan: Plan, block: Block, position: int) -> Any:
    """A Boolean column with blanks takes pandas' nullable Boolean type, so that it still selects rows."""
    import pandas as pd

    types, columns = types_in(block, position), {}
    for name, values in block.data(position).items():
        if name == "row":
            continue
        dtype = types.get(name, values.dtype)
        if dtype.kind == "b" and (values != values).any():
            dtype = pd.BooleanDtype()
        for label, column in spread(plan.trial.scope.names[name].labels(name), values).items():
            columns[label] = with_type(column, dtype)
    return pd.DataFrame(columns, copy=False)


def data_means(block: Block, names: Sequence[str]) -> Columns:
    """The mean of each numeric column, against which failures are audited."""
    columns: Columns = {}
    for name in names:
        if (value := block.values[name]).dtype != object and value.shape[-1] == 1:
            present = block.mask & ~np.isnan(value)
            with np.errstate(invalid="ignore"):
                mean = np.where(present, value, 0).sum(1) / present.sum(1)
            columns[f"data.{name}"] = np.broadcast_to(mean[:, 0], len(block))
    return columns


def _read(returned: Any, name: str, axes: Axes) -> Array:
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
