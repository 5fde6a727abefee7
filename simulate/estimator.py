"""A `python:` analysis: the user's own estimator, called on one DataFrame per replicate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calibrant.models.block import Block
from calibrant.models.usercode import describe_exception
from calibrant.simulate.columns import Columns, outcomes, spread
from calibrant.simulate.plan import Cell, Plan
from calibrant.study.functions import Array
from calibrant.study.rules import SUMMARIES, Rule
from calibrant.study.shapes import Axes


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
    for position, replicate in enumerate(block.replicates):
        frame = as_frame(block, position, plan.trial.scope.names)
        np.random.seed(seeds.integer(replicate, size=4))  # noqa: NPY002 - a bootstrap that uses it repeats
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


def as_frame(block: Block, position: int, axes: Mapping[str, Axes]) -> Any:
    """One replicate's analysed participants as a DataFrame. A vector `x` gives `x[0]`, `x[1]` and so on."""
    import pandas as pd

    columns: Columns = {}
    for name, value in block.data(position).items():
        columns |= spread(axes[name].labels(name), value) if name != "row" else {}
    return pd.DataFrame(columns)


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
    blank = np.full(axes.size or 1, np.nan)
    values = [
        blank if answer.get(key) is None else np.asarray(answer[key], float).ravel() for key in SUMMARIES
    ]
    if any(len(value) != len(blank) for value in values):
        raise TypeError(f"`{name}` must have length {len(blank)}, as its truth has")
    if (values[1] < 0).any() or (values[2] > values[3]).any():
        raise ValueError(f"`{name}` has a negative `se`, or `low` above `high`")
    return np.array(values)
