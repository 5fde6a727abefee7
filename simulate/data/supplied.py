"""Columns that the study language does not make: those of a `cohort` file or of a Python generator."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...models.batch import Batch
from ...models.column_types import COLUMN_TYPES, as_stored, as_value, type_of, with_type
from ...models.engine import Seeds
from ...models.usercode import UserCode, describe_exception, seed_globals, user_code
from ...study.errors import mistake, placed
from ...study.language.functions import Array
from ...study.language.shapes import ValueShape
from ...study.scenarios import Scenario
from ...study.schema import Study
from ..isolation.child import DEFAULT_LIMIT, Lost, child
from ..supplied import Supplied
from .draw import draw_line
from .streams import Independent, Noise

type Columns = dict[str, Array]

BATCH_SECONDS = 1.0
SEEDS_COMPARED = 20  # a generator that never draws from `rng` must give two different trials among these


def read_supplied(study: Study, scenario: Scenario) -> Supplied:
    """Read the cohort, and call a Python generator once to learn its columns."""
    cohort: dict[str, Array] = {}
    if study.cohort:
        from ...study.files.study_table import read_cohort

        cohort = read_cohort(study)
    axes = {name: ValueShape(True, x.shape[-1] if x.shape[-1] > 1 else None) for name, x in cohort.items()}
    if isinstance(study.generate, dict):
        return Supplied(cohort, axes=axes)
    generator, made = _first_trial(study, scenario)
    del made[COLUMN_TYPES]
    axes |= {name: ValueShape(True, x.shape[-1] if x.shape[-1] > 1 else None) for name, x in made.items()}
    return Supplied(cohort, generator=generator, axes=axes)


def with_generated_types(study: Study, scenario: Scenario, real: Batch) -> Batch:
    """Real data with the column types of the study's Python generator.

    A user's analysis then gets the same types from `fit` as it did in simulation.
    """
    has_own_analysis = any(spec.pymc or spec.python for spec in study.analyses.values())
    if isinstance(study.generate, dict) or not has_own_analysis:
        return real
    sized = replace(scenario, values={"n": float(real.n), **scenario.values})
    generated = _first_trial(study, sized)[1]
    types = {name: dtype for name, dtype in generated[COLUMN_TYPES].item().items() if name in real.columns}
    for name, dtype in types.items():
        values = real.values[name].ravel()
        try:
            if isinstance(generated[name].flat[0], str) and values.dtype != object:
                raise ValueError("they are read as numbers, as yes and no are")
            with_type(values, dtype)
            if dtype.kind == "b" and not np.isin(values[values == values], (0, 1)).all():
                raise ValueError("it must hold 0 and 1, or TRUE and FALSE")
        except (TypeError, ValueError) as error:
            cause = f"the generator makes `{name}` as {dtype}, and the data do not fit that type: {error}"
            raise mistake(cause, "recode the data, or change the generator", ("generate",)) from None
    return replace(real, values={**real.values, COLUMN_TYPES: as_value(types)})


def check_randomness(code: UserCode, parameters: Mapping[str, Array], n: int, needs_noise: bool) -> None:
    """Refuse a generator whose trials are not decided by the random numbers that it is given.

    The same seed must give the same trial: a generator with a stream of its own starts that stream again in
    each process, and so repeats data sets. If it `needs_noise`, another seed must give another trial.
    """
    hint = "draw everything from the function's second argument, `rng`, and pass it on to any helper"

    def trial(seed: int) -> tuple[Columns, bool]:
        columns, drew_from_rng = _in_child(_trial_and_use, code, (parameters, n, Seeds(("check", seed))))
        return columns, drew_from_rng

    with placed("generate"):
        first, drew_from_rng = trial(0)
        if name := _differing_column(first, trial(0)[0]):
            cause = (
                f"the generator ignores its random numbers: `{name}` differs between two calls with one seed"
            )
            raise mistake(f"{cause}, so trials may repeat and the run cannot be reproduced", hint)
        if drew_from_rng or not needs_noise:
            return
        if not any(_differing_column(first, trial(seed)[0]) for seed in range(1, SEEDS_COMPARED)):
            cause = "the generator ignores its random numbers: it returns the same data whatever the seed"
            raise mistake(cause, f"remove any fixed seed; {hint}")


def supplied_columns(
    supplied: Supplied, parameters: Mapping[str, Array], replicates: Array, n: int, noise: Noise, seeds: Seeds
) -> dict[str, Array]:
    columns = dict(supplied.cohort)
    if supplied.rows and supplied.resampled:
        chosen = (noise.uniform("cohort", (len(replicates), n, 1))[..., 0] * supplied.rows).astype(np.intp)
        columns = {name: column[0][chosen] for name, column in columns.items()}
    if supplied.generator:
        streams = [seeds.child("generator", replicate) for replicate in replicates]
        sizes = {name: axes.size or 1 for name, axes in supplied.axes.items()} | {COLUMN_TYPES: 1}
        with placed("generate"):
            made = _generated(supplied.generator, parameters, n, streams, supplied.time_limit)
            if any({name: x.shape[-1] for name, x in (columns | each).items()} != sizes for each in made):
                raise mistake("the generator's columns vary between trials", "always return the same ones")
        columns |= {name: np.concatenate([each[name] for each in made]) for name in made[0]}
    return columns


def _first_trial(study: Study, scenario: Scenario) -> tuple[UserCode, Columns]:
    """The study's Python generator, and a trial from it that shows its columns."""
    assert not isinstance(study.generate, dict)
    with placed("generate"):
        generator = user_code(study.generate, study.source.folder)
        values = scenario.arrays()
        if "n" not in values:
            raise mistake("the number of participants is missing", "add `n:` under `scenarios`")
        for name, line in study.parameters.items():
            values[name] = draw_line(name, line, values, Independent(Seeds(())), 1, 1)
        (made,) = _generated(generator, values, int(values["n"].item()), [Seeds(())], DEFAULT_LIMIT)
    return generator, made


def _generated(
    code: UserCode, values: Mapping[str, Array], n: int, seeds: list[Seeds], limit: float
) -> list[Columns]:
    """A trial for each of `seeds`, made in the child process."""
    made: list[Columns] = []
    while len(made) < len(seeds):
        start = len(made)
        remaining = {name: x[start % len(x) :] for name, x in values.items()}
        made += _in_child(_some_trials, code, (remaining, n, seeds[start:]), limit)
    return made


def _in_child(function: Any, code: UserCode, arguments: tuple[Any, ...], limit: float = DEFAULT_LIMIT) -> Any:
    """The result of `function(code, *arguments)`. No trial may be dropped, so a lost call raises."""
    reply = child().call(function, [code], arguments, limit + BATCH_SECONDS)
    if isinstance(reply, Lost) and reply.status is not None:  # something outside may have killed the process
        reply = child().call(function, [code], arguments, limit + BATCH_SECONDS)
    if isinstance(reply, Lost):
        raise mistake("the generator failed", str(reply.problem(f"`{code.name}`", limit)))
    return reply


def _some_trials(code: UserCode, values: Mapping[str, Array], n: int, seeds: list[Seeds]) -> list[Columns]:
    """As many as are soon made, so that the time limit is that of one call."""
    made, began = [], time.monotonic()
    for position, stream in enumerate(seeds):
        made.append(_trial(code, _arguments(values, position, n), stream.generator()))
        if time.monotonic() - began > BATCH_SECONDS:
            break
    return made


def _trial_and_use(code: UserCode, values: Mapping[str, Array], n: int, seeds: Seeds) -> tuple[Columns, bool]:
    """One trial, and whether the generator drew anything from its `rng`."""
    rng = seeds.generator()
    trial = _trial(code, _arguments(values, 0, n), rng)
    return trial, rng.random() != seeds.generator().random()


def _arguments(values: Mapping[str, Array], position: int, n: int) -> dict[str, Any]:
    """One trial's scenario values and parameters, as plain numbers and vectors."""
    of_trial = {name: x[position % len(x)] for name, x in values.items()}
    return {name: x.item() if x.size == 1 else x.ravel().copy() for name, x in of_trial.items()} | {"n": n}


def _trial(code: UserCode, values: dict[str, Any], rng: np.random.Generator) -> Columns:
    """One trial's columns, with their types under `COLUMN_TYPES`."""
    n = values["n"]
    seed_globals(int(rng.spawn(1)[0].integers(2**32)))
    try:
        returned = code.function(values, rng)
        made = {str(name): returned[name] for name in returned}
        columns = {name: as_stored(column) for name, column in made.items()}
    except (Exception, SystemExit) as error:
        raise mistake("the generator failed", str(describe_exception(error))) from None
    if not columns or any(column.shape[:1] != (n,) for column in columns.values()):
        hint = "return a DataFrame or a dict of columns of length n"
        raise mistake(f"the generator did not return {n} rows", hint)
    types = as_value({name: type_of(column) for name, column in made.items()})
    return {name: column.reshape(1, n, -1) for name, column in columns.items()} | {COLUMN_TYPES: types}


def _differing_column(first: Columns, second: Columns) -> str | None:
    """The name of a column in which two trials differ by more than rounding."""
    for name in sorted((first.keys() | second.keys()) - {COLUMN_TYPES}):
        if name not in first or name not in second or first[name].shape != second[name].shape:
            return name
        one, other = first[name], second[name]
        if object in (one.dtype, other.dtype):
            agrees = (one == other) | ((one != one) & (other != other))
        else:
            agrees = np.isclose(one, other, rtol=1e-9, atol=0, equal_nan=True)
        if not agrees.all():
            return name
    return None
