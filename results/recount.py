"""Checking the tables of a run whose manifest holds no checksums, as those of 0.1.0 and 0.2.0 do not.

The stored rows say which figures the summary must have, and the summary which contrasts and verdicts follow.
Of the numbers, only plain averages are worked out again: other formulas, and verdicts, may have changed
since.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ..study.language.evaluate import as_value, evaluate
from ..study.language.expression import COMPARISONS, Node, calls
from ..study.requirements import Values, per_scenario
from .integrity import Damage, refuse_damage
from .run_folder import Results
from .stored_analysis import Key, StoredAnalysis, StoredRun
from .tables import COLUMNS

# The measures that 0.1.0 and 0.2.0 wrote. One that is added later is not looked for.
MEASURES = ("truth", "mean", "median", "bias", "relative_bias", "empirical_se", "model_se", "model_se_error",
            "mse", "rmse", "median_absolute_error", "coverage", "bias_eliminated_coverage", "width", "rate",
            "sd", "q05", "q95", "population")  # fmt: skip
AVERAGES = ("mean", "bias", "rate")
TOLERANCE = 1e-6  # relative: far above rounding, and far below a change that a reader could see

type Figures = Mapping[tuple[str, str], Mapping[Key, float]]  # the summary's values, by scenario and analysis


def check_tables(results: Results) -> None:
    """Raise an error if a table lacks a row, or contradicts the replicates, as far as can be told."""
    if results.manifest.files:
        return
    figures: dict[tuple[str, str], dict[Key, float]] = {
        (cell.scenario, cell.analysis): {} for cell in results.manifest.cells
    }
    columns = ["scenario", "analysis", *Key._fields, "value"]
    for scenario, analysis, quantity, measure, subset, value in _rows(results.summary, columns):
        figures.setdefault((scenario, analysis), {})[Key(quantity, measure, subset)] = value
    damage = [*_cut_short(results), *_against_replicates(results, figures)]
    damage += [*_contrasts(results, figures), *_requirements(results, figures)]
    refuse_damage(results.folder, results.manifest, damage)


def _rows(frame: pd.DataFrame, columns: Sequence[str]) -> list[tuple[Any, ...]]:
    return list(frame[list(columns)].itertuples(index=False, name=None))


def _lacking(name: str, expected: Iterable[tuple[Hashable, ...]], present: Iterable[Any]) -> Iterator[Damage]:
    rows = set(present)
    absent = [row for row in expected if row not in rows]
    if absent:
        yield f"{name}.csv", f"lacks a row that Calibrant wrote ({'; '.join(map(str, absent[0]))})"


def _cut_short(results: Results) -> Iterator[Damage]:
    for name in COLUMNS:
        getattr(results, name)  # reading a table raises an error if it is absent or malformed
        if not (results.folder / f"{name}.csv").read_bytes().endswith(b"\n"):
            yield f"{name}.csv", "is cut short"


def _against_replicates(results: Results, figures: Figures) -> Iterator[Damage]:
    cells = StoredRun(results)
    counted, troubled = [], []
    for scenario in results.manifest.scenarios:
        for cell in cells.of(scenario.label):
            place = (scenario.label, cell.entry.analysis)
            yield from _summary(cell, figures[place])
            counted += [(*place, "count", event) for event in ("failed", "not_converged", "retried")]
            troubled += [(*place, int(replicate)) for replicate in _troubled_replicates(cell)]
    counts = _rows(results.failures, ["scenario", "analysis", "check", "quantity"])
    yield from _lacking("failures", counted, counts)
    logged = _rows(results.convergence, ["scenario", "analysis", "replicate"])
    yield from _lacking("convergence", troubled, logged)


def _troubled_replicates(cell: StoredAnalysis) -> Any:
    replicates = cell.rows.read(["replicate"])["replicate"].to_numpy()
    return replicates[~cell.has_status("ok")]


def _summary(cell: StoredAnalysis, stored: Mapping[Key, float]) -> Iterator[Damage]:
    place = (cell.entry.scenario, cell.entry.analysis)
    keys = [key for key, shown in cell.keys().items() if key == shown and key.measure in MEASURES]
    yield from _lacking("summary", [(*place, *key) for key in keys], [(*place, *key) for key in stored])
    for key in (key for key in keys if key in stored and key.measure in AVERAGES and key.subset == "all"):
        figure = cell.figure(key)
        allowed = TOLERANCE * (abs(figure.value) + figure.mcse)
        if abs(figure.value - stored[key]) > allowed > 0:
            what = f"{key.quantity} {key.measure} ({'; '.join(place)})"
            yield "summary.csv", f"gives {stored[key]:.6g} for {what}, and the replicates {figure.value:.6g}"


def _contrasts(results: Results, figures: Figures) -> Iterator[Damage]:
    """Each later analysis has a contrast with the first, in each bias and rate that both have."""
    first: dict[str, str] = {}
    expected = []
    for cell in results.manifest.cells:
        reference = first.setdefault(cell.scenario, cell.analysis)
        if reference != cell.analysis:
            expected += [
                (cell.scenario, cell.analysis, *key)
                for key in figures[cell.scenario, cell.analysis]
                if key in figures[cell.scenario, reference] and key.measure in ("bias", "rate")
            ]
    present = _rows(results.contrasts, ["scenario", "analysis", *Key._fields])
    yield from _lacking("contrasts", expected, present)


def _requirements(results: Results, figures: Figures) -> Iterator[Damage]:
    """Each requirement has a verdict on each figure that it covers, and on the summary's value of it."""
    values = {scenario.label: scenario.values for scenario in results.manifest.scenarios}
    expected = []
    for number, requirement in enumerate(results.study.require, 1):
        for cell in results.manifest.cells:
            # A subset that is the same as `all` is judged, though the summary does not repeat it.
            subset = "all" if requirement.subset in ("converged", "common") else requirement.subset
            key = Key(requirement.quantity, requirement.measure, subset)
            if (
                requirement.analysis in (None, cell.analysis)
                and key in figures[cell.scenario, cell.analysis]
                and _surely_covers(requirement.where, values[cell.scenario])
            ):
                expected.append((number, cell.scenario, cell.analysis))
    judged = _rows(results.requirements, ["requirement", "scenario", "analysis"])
    yield from _lacking("requirements", expected, judged)
    columns = ["scenario", "analysis", *Key._fields, "value"]
    for scenario, analysis, quantity, measure, subset, value in _rows(results.requirements, columns):
        summarised = figures.get((scenario, analysis), {}).get(Key(quantity, measure, subset), math.nan)
        if abs(value - summarised) > TOLERANCE * abs(summarised):
            what = f"{quantity} {measure} ({scenario}; {analysis})"
            yield "requirements.csv", f"gives {value:.6g} for {what}, and the summary {summarised:.6g}"


def _surely_covers(where: Node | None, values: Values) -> bool:
    """Whether `where` holds, and not by a comparison of nearly equal numbers, which releases read
    differently.
    """
    if where is None:
        return True
    constants = {name: as_value(value) for name, value in values.items()}
    for comparison in calls(where, *COMPARISONS):
        left, right = (evaluate(side, constants) for side in comparison.args[:2])
        if left.dtype.kind == "f" and right.dtype.kind == "f":
            gap = abs(left - right)
            if ((gap > 0) & (gap <= TOLERANCE * (1 + abs(left)))).any():
                return False
    return bool(per_scenario(where, values))
