"""Columns that the study language does not make: those of a `cohort` file or of a Python generator."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...models.batch import ROW_COUNT, Batch
from ...models.column_types import COLUMN_TYPES, as_value, with_type
from ...models.engine import Seeds
from ...models.usercode import UserCode, user_code
from ...study.errors import mistake, placed
from ...study.generators import check_size_is_known, why_size_is_fixed
from ...study.language.functions import Array
from ...study.language.shapes import Scope, ValueShape
from ...study.scenarios import Scenario
from ...study.schema import Study
from ..isolation.child import DEFAULT_LIMIT
from ..supplied import Supplied
from .draw import draw_line
from .generator_calls import Trial, generated, is_column, trial_and_use
from .ragged import stacked
from .streams import Independent, Noise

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
    with placed("generate"):
        generator = user_code(study.generate, study.source.folder)
    return supplied_in(study, scenario, Supplied(cohort, generator=generator, axes=axes))


def supplied_in(study: Study, scenario: Scenario, supplied: Supplied) -> Supplied:
    """What is supplied in one scenario. A generator's rows, columns and truths may differ between them."""
    if not supplied.generator:
        return supplied
    with placed("scenarios"):
        check_size_is_known(study, scenario)
    trial = _first_trial(study, scenario, supplied.generator)
    axes = {name: supplied.axes[name] for name in supplied.cohort}
    for name in (name for name in trial if name not in (COLUMN_TYPES, ROW_COUNT)):
        size = trial[name].shape[-1]
        axes[name] = ValueShape(is_column(name), size if size > 1 else None)
    return replace(
        supplied,
        axes=axes,
        generated_rows=max(int(trial[ROW_COUNT].item()), 1),
        has_n="n" in scenario.values,
        size_fixed_by=why_size_is_fixed(study),
    )


def with_generated_types(study: Study, scenario: Scenario, real: Batch) -> Batch:
    """Real data with the column types of the study's Python generator.

    A user's analysis then gets the same types from `fit` as it did in simulation.
    """
    has_own_analysis = any(spec.code for spec in study.analyses.values())
    if isinstance(study.generate, dict) or not has_own_analysis:
        return real
    sized = replace(scenario, values={"n": float(real.n), **scenario.values})
    with placed("generate"):
        trial = _first_trial(study, sized, user_code(study.generate, study.source.folder))
    types = {name: dtype for name, dtype in trial[COLUMN_TYPES].item().items() if name in real.columns}
    for name, dtype in types.items():
        values = real.values[name].ravel()
        try:
            if any(isinstance(value, str) for value in trial[name].flat) and values.dtype != object:
                raise ValueError("they are read as numbers, as yes and no are")
            with_type(values, dtype)
            if dtype.kind == "b" and not np.isin(values[values == values], (0, 1)).all():
                raise ValueError("it must hold 0 and 1, or TRUE and FALSE")
        except (TypeError, ValueError) as error:
            cause = f"the generator makes `{name}` as {dtype}, and the data do not fit that type: {error}"
            raise mistake(cause, "recode the data, or change the generator", ("generate",)) from None
    return replace(real, values={**real.values, COLUMN_TYPES: as_value(types)})


def check_randomness(
    code: UserCode, parameters: Mapping[str, Array], n: int | None, needs_noise: bool
) -> None:
    """Refuse a generator whose trials are not decided by the random numbers that it is given.

    The same seed must give the same trial: a generator with a stream of its own starts that stream again in
    each process, and so repeats data sets. If it `needs_noise`, another seed must give another trial.
    """
    hint = "draw everything from the function's second argument, `rng`, and pass it on to any helper"

    def trial(seed: int) -> tuple[Trial, bool]:
        return trial_and_use(code, parameters, n, Seeds(("check", seed)))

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
    """The supplied columns of these replicates, with any generated truths and numbers of rows."""
    values = dict(supplied.cohort)
    if supplied.rows and supplied.resampled:
        chosen = (noise.uniform("cohort", (len(replicates), n, 1))[..., 0] * supplied.rows).astype(np.intp)
        values = {name: column[0][chosen] for name, column in values.items()}
    if not supplied.generator:
        return values
    streams = [seeds.child("generator", replicate) for replicate in replicates]
    with placed("generate"):
        given_n = n if supplied.has_n else None
        trials = generated(supplied.generator, parameters, given_n, streams, supplied.time_limit)
        _check_layout(supplied, trials, n)
    values |= {name: stacked([trial[name] for trial in trials]) for name in trials[0]}
    if supplied.size_fixed_by:  # its looks take the first so many rows
        del values[ROW_COUNT]
    return values


def _check_layout(supplied: Supplied, trials: list[Trial], n: int) -> None:
    """Refuse trials whose columns or truths are not those of the scenario's first, or that lack rows."""
    expected = {name: axes.size or 1 for name, axes in supplied.axes.items()} | {
        COLUMN_TYPES: 1,
        ROW_COUNT: 1,
    }
    for trial in trials:
        if {name: x.shape[-1] for name, x in {**supplied.cohort, **trial}.items()} != expected:
            cause = "the generator's columns vary between trials, or its truths do"
            raise mistake(cause, "always return the same ones, and keep the length of each vector")
        if supplied.size_fixed_by and trial[ROW_COUNT].item() != n:
            hint = f"a study with {supplied.size_fixed_by} needs exactly `n` rows in every trial"
            raise mistake(f"the generator did not return {n} rows", hint)


def _first_trial(study: Study, scenario: Scenario, generator: UserCode) -> Trial:
    """A trial outside the run's own, which shows the generator's columns and truths."""
    values, scope = scenario.arrays(), Scope.of_scenario(scenario.values)
    n = int(values["n"].item()) if "n" in values else None
    for name, line in study.parameters.items():
        with placed("parameters", name):  # the study is resolved only once its columns are known
            scope.names[name] = scope.random_axes(line, rows=False)
            values[name] = draw_line(name, line, values, Independent(Seeds(())), 1, 1)
            if scope.is_constant(line):
                scope.constants[name] = values[name]
    with placed("generate"):
        return generated(generator, values, n, [Seeds(())], DEFAULT_LIMIT)[0]


def _differing_column(first: Trial, second: Trial) -> str | None:
    """The name of a column in which two trials differ by more than rounding."""
    for name in sorted((first.keys() | second.keys()) - {COLUMN_TYPES, ROW_COUNT}):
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
