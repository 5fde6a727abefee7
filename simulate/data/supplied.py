"""Columns that the study language does not make: those of a `cohort` file or of a Python generator."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from calibrant.models.engine import Seeds
from calibrant.models.usercode import UserCode, describe_exception, seed_globals, user_code
from calibrant.simulate.data.draw import draw_line
from calibrant.simulate.data.streams import Independent, Noise
from calibrant.simulate.running.child import DEFAULT_LIMIT, Lost, child
from calibrant.study.errors import mistake
from calibrant.study.functions import Array
from calibrant.study.mistakes import placed
from calibrant.study.scenarios import Scenario
from calibrant.study.schema import Study
from calibrant.study.shapes import Axes

type Columns = dict[str, Array]

BATCH_SECONDS = 1.0


@dataclass(frozen=True)
class Supplied:
    """`cohort` holds a file's columns, which are `resampled` when the scenario gives `n`."""

    cohort: Mapping[str, Array] = field(default_factory=dict)
    resampled: bool = False
    generator: UserCode | None = None
    axes: Mapping[str, Axes] = field(default_factory=dict)

    @property
    def rows(self) -> int | None:
        return next((column.shape[1] for column in self.cohort.values()), None)

    @property
    def fingerprints(self) -> dict[str, str]:
        digest = hashlib.sha256()
        for name, column in sorted(self.cohort.items()):
            digest.update(
                name.encode()
                + (repr(column.tolist()).encode() if column.dtype == object else column.tobytes())
            )
        found = {"cohort": digest.hexdigest()[:16] if self.cohort else ""}
        return found | {"generator code": self.generator.fingerprint if self.generator else ""}


def read_supplied(study: Study, scenario: Scenario) -> Supplied:
    """Read the cohort, and call a Python generator once to learn its columns."""
    cohort: dict[str, Array] = {}
    if study.cohort:
        from calibrant.study.columns import columns_read
        from calibrant.study.datafile import as_values, read_table

        with placed("cohort"):
            cohort = as_values(read_table(study.source.folder / study.cohort, columns_read(study)))
    axes = dict.fromkeys(cohort, Axes(rows=True))
    if isinstance(study.generate, dict):
        return Supplied(cohort, axes=axes)
    with placed("generate"):
        generator = user_code(study.generate, study.source.folder)
        values = scenario.arrays()
        if "n" not in values:
            raise mistake("the number of participants is missing", "add `n:` under `scenarios`")
        for name, line in study.parameters.items():
            values[name] = draw_line(name, line, values, Independent(Seeds(())), 1, 1)
        (made,) = _generated(generator, values, int(values["n"].item()), [Seeds(())])
    axes |= {name: Axes(True, x.shape[-1] if x.shape[-1] > 1 else None) for name, x in made.items()}
    return Supplied(cohort, generator=generator, axes=axes)


def supplied_columns(
    supplied: Supplied, parameters: Mapping[str, Array], replicates: Array, n: int, noise: Noise, seeds: Seeds
) -> dict[str, Array]:
    columns = dict(supplied.cohort)
    if supplied.rows and supplied.resampled:
        chosen = (noise.uniform("cohort", (len(replicates), n, 1))[..., 0] * supplied.rows).astype(np.intp)
        columns = {name: column[0][chosen] for name, column in columns.items()}
    if supplied.generator:
        streams = [seeds.child("generator", replicate) for replicate in replicates]
        sizes = {name: axes.size or 1 for name, axes in supplied.axes.items()}
        with placed("generate"):
            made = _generated(supplied.generator, parameters, n, streams)
            if any({name: x.shape[-1] for name, x in (columns | each).items()} != sizes for each in made):
                raise mistake("the generator's columns vary between trials", "always return the same ones")
        columns |= {name: np.concatenate([each[name] for each in made]) for name in made[0]}
    return columns


def _generated(code: UserCode, values: Mapping[str, Array], n: int, seeds: list[Seeds]) -> list[Columns]:
    """A trial for each of `seeds`, made in the child process. No trial may be dropped, so a loss raises."""
    made: list[Columns] = []
    while (start := len(made)) < len(seeds):
        rest = {name: x[start % len(x) :] for name, x in values.items()}, n, seeds[start:]
        for _ in range(2):  # something outside may have killed the process
            found = child().call(_some_trials, [code], rest, DEFAULT_LIMIT + BATCH_SECONDS)
            if not isinstance(found, Lost):
                break
        else:
            raise mistake("the generator failed", found.reason(f"`{code.name}`", DEFAULT_LIMIT))
        made += found
    return made


def _some_trials(code: UserCode, values: Mapping[str, Array], n: int, seeds: list[Seeds]) -> list[Columns]:
    """As many as are soon made, so that the time limit is that of one call."""
    made, began = [], time.monotonic()
    for position, each in enumerate(seeds):
        own = {name: x[position % len(x)] for name, x in values.items()}
        plain = {name: x.item() if x.size == 1 else x.ravel().copy() for name, x in own.items()}
        made.append(_trial(code, plain | {"n": n}, each.generator()))
        if time.monotonic() - began > BATCH_SECONDS:
            break
    return made


def _trial(code: UserCode, values: dict[str, Any], rng: np.random.Generator) -> Columns:
    n = values["n"]
    seed_globals(int(rng.spawn(1)[0].integers(2**32)))
    try:
        made = code.function(values, rng)
        columns = {str(name): np.asarray(made[name]) for name in made}
    except (Exception, SystemExit) as error:
        raise mistake("the generator failed", describe_exception(error)) from None
    if not columns or any(column.shape[:1] != (n,) for column in columns.values()):
        hint = "return a DataFrame or a dict of columns of length n"
        raise mistake(f"the generator did not return {n} rows", hint)
    return {
        name: column.astype(float if column.dtype.kind in "biuf" else object).reshape(1, n, -1)
        for name, column in columns.items()
    }
