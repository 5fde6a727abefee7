"""Calls of a user's generator, in the child process, and what each returns as the values of one trial."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...models.batch import ROW_COUNT
from ...models.column_types import COLUMN_TYPES, as_stored, as_value, type_of
from ...models.engine import Seeds
from ...models.usercode import UserCode, describe_exception, seed_globals
from ...study import limits
from ...study.errors import mistake
from ...study.generators import TRUTH_OF
from ...study.language.functions import Array
from ..isolation.child import DEFAULT_LIMIT, Lost, child

type Trial = dict[str, Array]  # its columns and truths, with `COLUMN_TYPES` and `ROW_COUNT`

BATCH_SECONDS = 1.0


def generated(
    code: UserCode, values: Mapping[str, Array], n: int | None, seeds: list[Seeds], limit: float
) -> list[Trial]:
    """A trial for each of `seeds`. The generator is given `n` only if the scenario states one."""
    made: list[Trial] = []
    while len(made) < len(seeds):
        start = len(made)
        remaining = {name: x[start % len(x) :] for name, x in values.items()}
        made += _in_child(_some_trials, code, (remaining, n, seeds[start:]), limit)
    return made


def trial_and_use(
    code: UserCode, values: Mapping[str, Array], n: int | None, seeds: Seeds
) -> tuple[Trial, bool]:
    """One trial, and whether the generator drew anything from its `rng`."""
    trial, drew_from_rng = _in_child(_trial_and_use, code, (values, n, seeds))
    return trial, drew_from_rng


def is_column(name: str) -> bool:
    """Whether one of a trial's values has a row for each participant."""
    return name not in (COLUMN_TYPES, ROW_COUNT) and not name.startswith(TRUTH_OF)


def _in_child(function: Any, code: UserCode, arguments: tuple[Any, ...], limit: float = DEFAULT_LIMIT) -> Any:
    """The result of `function(code, *arguments)`. No trial may be dropped, so a lost call raises."""
    reply = child().call(function, [code], arguments, limit + BATCH_SECONDS)
    if isinstance(reply, Lost) and reply.status is not None:  # something outside may have killed the process
        reply = child().call(function, [code], arguments, limit + BATCH_SECONDS)
    if isinstance(reply, Lost):
        raise mistake("the generator failed", str(reply.problem(f"`{code.name}`", limit)))
    return reply


def _some_trials(
    code: UserCode, values: Mapping[str, Array], n: int | None, seeds: list[Seeds]
) -> list[Trial]:
    """As many as are soon made, so that the time limit is that of one call."""
    made, began = [], time.monotonic()
    for position, stream in enumerate(seeds):
        made.append(_trial(code, _arguments(values, position, n), stream.generator()))
        if time.monotonic() - began > BATCH_SECONDS:
            break
    return made


def _trial_and_use(
    code: UserCode, values: Mapping[str, Array], n: int | None, seeds: Seeds
) -> tuple[Trial, bool]:
    rng = seeds.generator()
    trial = _trial(code, _arguments(values, 0, n), rng)
    return trial, rng.random() != seeds.generator().random()


def _arguments(values: Mapping[str, Array], position: int, n: int | None) -> dict[str, Any]:
    """One trial's scenario values and parameters, as plain numbers, text and vectors."""
    of_trial = {name: x[position % len(x)] for name, x in values.items() if name != "n"}
    arguments = {name: x.item() if x.size == 1 else x.ravel().copy() for name, x in of_trial.items()}
    return arguments if n is None else arguments | {"n": n}


def _trial(code: UserCode, values: dict[str, Any], rng: np.random.Generator) -> Trial:
    seed_globals(int(rng.spawn(1)[0].integers(2**32)))
    try:
        returned = code.function(values, rng)
    except (Exception, SystemExit) as error:
        raise mistake("the generator failed", str(describe_exception(error))) from None
    data, truths = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, {})
    return _columns(data) | _truths(truths)


def _columns(data: Any) -> Trial:
    """The columns as a batch of one holds them, with their types and their number of rows."""
    hint = "return a DataFrame or a dict of columns of one length, or the pair (data, truths)"
    try:
        made = {str(name): data[name] for name in data}
        columns = {name: as_stored(column) for name, column in made.items()}
    except (TypeError, ValueError, LookupError):
        raise mistake(f"the generator returned {type(data).__name__}, which is not a table", hint) from None
    lengths = {column.shape[:1] for column in columns.values()}
    if len(lengths) != 1 or () in lengths:
        raise mistake("the generator did not return columns with the same number of rows", hint)
    ((rows,),) = lengths
    if rows > limits.PARTICIPANTS:
        raise mistake(f"the generator returned {rows:,} rows", f"the limit is {limits.PARTICIPANTS:,}")
    for name in columns:
        if not is_column(name):
            raise mistake(f"`{name}` cannot name a column", "return truths apart, as the pair (data, truths)")
    types = as_value({name: type_of(column) for name, column in made.items()})
    trial = {name: x.reshape(1, rows, math.prod(x.shape[1:])) for name, x in columns.items()}
    return trial | {COLUMN_TYPES: types, ROW_COUNT: np.full((1, 1, 1), float(rows))}


def _truths(truths: Any) -> Trial:
    """Each truth as one number or one vector of the trial."""
    hint = 'return them as a dict of numbers or vectors, as in (data, {"effect": 0.5})'
    try:
        values = {f"{TRUTH_OF}{name}": np.asarray(truth, float) for name, truth in truths.items()}
    except (AttributeError, TypeError, ValueError):
        raise mistake("the generator's truths are not numbers by name", hint) from None
    for name, truth in values.items():
        if not 0 < truth.size <= limits.VECTOR_LENGTH:
            cause = f"the generator's {name} has {truth.size:,} values"
            raise mistake(cause, f"give from 1 to {limits.VECTOR_LENGTH:,}")
    return {name: truth.reshape(1, 1, -1).copy() for name, truth in values.items()}
