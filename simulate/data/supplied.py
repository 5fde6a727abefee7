"""Columns that the study language does not make: those of a `cohort` file or of a Python generator."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from calibrant.models.engine import Seeds
from calibrant.models.usercode import UserCode, describe_exception, user_code
from calibrant.simulate.data.draw import draw_line
from calibrant.simulate.data.streams import Independent, Noise
from calibrant.study.errors import mistake
from calibrant.study.functions import Array
from calibrant.study.mistakes import placed
from calibrant.study.scenarios import Scenario
from calibrant.study.schema import Study
from calibrant.study.shapes import Axes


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
    from calibrant.simulate.running.sandbox import guard_generator

    with placed("generate"):
        generator = guard_generator(user_code(study.generate, study.source.folder))
        values = scenario.arrays()
        if "n" not in values:
            raise mistake("the number of participants is missing", "add `n:` under `scenarios`")
        for name, line in study.parameters.items():
            values[name] = draw_line(name, line, values, Independent(Seeds(())), 1, 1)
        made = _call(generator, values, int(values["n"].item()), Seeds(()).generator())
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
        with placed("generate"):
            made = []
            for position, replicate in enumerate(replicates):
                own = {name: x[position % len(x)][None] for name, x in parameters.items() if name != "row"}
                made.append(_call(supplied.generator, own, n, seeds.generator("generator", replicate)))
            if any(each.keys() | columns.keys() != supplied.axes.keys() for each in made):
                raise mistake("the generator's columns vary between trials", "always return the same ones")
        columns |= {name: np.concatenate([each[name] for each in made]) for name in made[0]}
    return columns


def _call(
    generator: UserCode, values: Mapping[str, Array], n: int, rng: np.random.Generator
) -> dict[str, Array]:
    plain: dict[str, Any] = {
        name: x.item() if x.size == 1 else x.ravel().copy() for name, x in values.items()
    }
    function = generator.function
    try:
        made = function(plain | {"n": n}, rng)
        columns = {str(name): np.asarray(made[name]) for name in made}
    except Exception as error:
        raise mistake("the generator failed", describe_exception(error)) from None
    if not columns or any(column.shape[:1] != (n,) for column in columns.values()):
        raise mistake(
            f"the generator did not return {n} rows", "return a DataFrame or a dict of columns of length n"
        )
    return {
        name: column.astype(float if column.dtype.kind in "biuf" else object).reshape(1, n, -1)
        for name, column in columns.items()
    }
