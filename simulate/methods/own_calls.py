"""How a user's function that does its own fitting is called: its DataFrames and its random numbers."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from ...models.batch import Batch
from ...models.column_types import COLUMN_TYPES, ambiguous_column, types_in, with_type
from ...models.engine import Seeds
from ...models.user_data import as_columns, as_frame
from ...models.usercode import UserCode, seed_globals, user_code
from ...results.columns import Columns, spread
from ...study.language.expression import Call
from ...study.language.functions import Array
from ...study.schema import Analysis, Study
from ..plan import ScenarioPlan

CONDITIONS = ("<", "<=", ">", ">=", "==", "!=", "and", "or", "not", "missing")
PYMC_LOG = logging.getLogger("pymc")
LARGE_N = 5_000  # the user's code was written for the planned size, and may be slow on many more


def code_of(study: Study, spec: Analysis) -> UserCode:
    """The user's function of an analysis."""
    assert spec.code
    code = user_code(spec.code, study.source.folder)
    return replace(code, takes_frame=True) if spec.function else code


def call(code: UserCode, frame: Any, seeds: Seeds) -> Any:
    """Call the function on one data set, with the global generators seeded and any `seed` or `rng` it needs.

    A seed is below 2^31, since some samplers keep it in a signed 32-bit integer.
    """
    seed_globals(seeds.integer(size=4))
    if PYMC_LOG.level == logging.INFO:  # at which PyMC announces every fit
        PYMC_LOG.setLevel(logging.WARNING)
    randomness: dict[str, Any] = {}
    if "seed" in random_arguments(code):
        randomness["seed"] = seeds.integer("seed", size=4) // 2
    if "rng" in random_arguments(code):
        randomness["rng"] = seeds.generator("rng")
    return code.function(frame, **randomness)


@cached(LRUCache(64), key=lambda code: code.fingerprint)
def random_arguments(code: UserCode) -> list[str]:
    """Which of `seed` and `rng` the function has as further parameters with no default."""
    with suppress(ValueError):  # it has no parameter, or is written in C and has no signature
        _, *others = inspect.signature(code.function).parameters.values()
        return [x.name for x in others if x.name in ("seed", "rng") and x.default is x.empty]
    return []


def frames_for(code: UserCode, plan: ScenarioPlan, batch: Batch) -> Iterator[Any]:
    """The DataFrames that a function is given. A bare one gets the same types whatever it returns."""
    if code.takes_frame:
        return (as_frame(as_columns(batch, position)) for position in range(len(batch)))
    return frames(plan, batch)


def frames(plan: ScenarioPlan, batch: Batch) -> Iterator[Any]:
    """Each replicate's analysed participants as a DataFrame. A vector `x` gives `x[0]`, `x[1]` and so on.

    A Python generator's columns have the types that it gave them. Other frames of a `python:` estimator are
    slices of one frame, since making a DataFrame costs more than many an estimator.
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
            columns |= spread(_labels(plan, name), rows)
    all_trials = pd.DataFrame(columns)
    for start, stop in pairwise([0, *analysed.sum(1).cumsum().tolist()]):
        frame = all_trials[start:stop]
        frame.index = pd.RangeIndex(stop - start)
        yield frame


def _labels(plan: ScenarioPlan, name: str) -> list[str]:
    """The frame's names for a column. One that the study lacks is a propensity candidate's, and no vector."""
    shape = plan.resolved.scope.names.get(name)
    return shape.labels(name) if shape else [name]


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
        for label, column in spread(_labels(plan, name), values).items():
            columns[label] = with_type(column, dtype)
    return pd.DataFrame(columns, copy=False)


def refuse_two_readings(
    plan: ScenarioPlan, code: UserCode, data: Batch, numbers: Callable[[Any], Array]
) -> None:
    """Refuse a function whose answer changes when a column that a condition generates is given as Boolean.

    With numbers, `data.y[data.censored]` is no selection: it repeats the first two rows, and raises nothing.
    Only replicate 0 is tried. `numbers` reads the answer from what the function returns.
    """
    conditions = [
        name
        for name, line in plan.study.lines.items()
        if isinstance(line, Call) and line.function in CONDITIONS
    ]
    if not conditions or data.replicates[0] != 0:
        return
    frame = next(frames_for(code, plan, data.take([0])))

    def answer(columns: Any) -> Array | None:
        try:
            return numbers(call(code, columns, Seeds(())))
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
