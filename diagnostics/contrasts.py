"""Differences between analyses, and the study's `combine` entries over scenarios."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from calibrant.diagnostics.cells import Cell, Cells, Key
from calibrant.diagnostics.manifest import CellEntry, ScenarioEntry
from calibrant.diagnostics.montecarlo import ROUNDING, Figure, Influence, weighted_sum
from calibrant.diagnostics.results import Results
from calibrant.diagnostics.tables import Row
from calibrant.study.summaries import per_scenario

INFLUENCE_BYTES = 100_000_000  # the influence values summed in one pass over the cells of a contrast
ONE_SIDED = "this group's weights do not sum to 0, as the others' do: it may lack a scenario"
UNBALANCED = "this group's weights have both signs and do not sum to 0: it is not a difference"


class Summarised(NamedTuple):
    """What is kept of a cell once its rows are closed."""

    entry: CellEntry
    attempted: int
    keys: dict[Key, Key]
    figures: dict[Key, Figure]
    exact: dict[Key, float]


class Group(NamedTuple):
    """One level of a `combine` entry's `by` values, and the weight that it gives each scenario."""

    name: str
    kind: str  # contrast or average
    by: dict[str, Any]
    weights: dict[str, float]  # by scenario label; scenarios with no weight are left out
    note: str = ""


def combination_weights(results: Results) -> list[Group]:
    """The weights behind every `combine` row. An average's sum to 1 within each group."""
    found = []
    for name, entry in results.study.combine.items():
        node = entry.contrast or entry.average
        assert node
        members: dict[str, list[tuple[ScenarioEntry, float]]] = defaultdict(list)
        for scenario in results.manifest.scenarios:
            if weight := per_scenario(node, scenario.values):
                members[repr([scenario.values.get(by) for by in entry.by])].append((scenario, weight))
        totals = [math.fsum(weight for _, weight in group) for group in members.values()]
        some_balance = any(abs(total) < ROUNDING for total in totals)
        for group, total in zip(members.values(), totals, strict=True):
            by = {by: level for by, level in group[0][0].values.items() if by in entry.by}
            if entry.average:
                found.append(Group(name, "average", by, {x.label: weight / total for x, weight in group}))
            else:
                is_mixed = len({weight > 0 for _, weight in group}) > 1
                note = "" if abs(total) < ROUNDING else UNBALANCED if is_mixed else ONE_SIDED * some_balance
                found.append(Group(name, "contrast", by, {x.label: weight for x, weight in group}, note))
    return found


def between_analyses(cells: Sequence[Cell], kept: Sequence[Summarised]) -> Iterator[tuple[str, Row]]:
    """Each analysis of a scenario minus the first: its name, and a row from `analysis` on."""
    for cell, each in zip(cells[1:], kept[1:], strict=True):
        name = f"{each.entry.analysis} - {kept[0].entry.analysis}"
        estimator = " - ".join(dict.fromkeys((each.entry.estimator, kept[0].entry.estimator)))
        for row in _rows([(1.0, each), (-1.0, kept[0])], (cell, cells[0]).__iter__, same_truth=True):
            yield name, (each.entry.analysis, estimator, *row)


def over_scenarios(group: Group, kept: dict[tuple[str, str], Summarised], cells: Cells) -> Iterator[Row]:
    """One group's rows from `analysis` on, for each analysis that all its scenarios have."""
    paired = cells.results.manifest.random_numbers == "common" and len(group.weights) > 1
    for entry in cells.entries[next(iter(group.weights))]:
        if any((label, entry.analysis) not in kept for label in group.weights):
            continue
        terms = [(weight, kept[label, entry.analysis]) for label, weight in group.weights.items()]
        reopen = partial(map, cells.one, [each.entry for _, each in terms]) if paired else None
        for *row, note in _rows(terms, reopen, same_truth=False):
            yield (entry.analysis, entry.estimator, *row, "; ".join(filter(None, (note, group.note))))


def _rows(
    terms: Sequence[tuple[float, Summarised]], reopen: Callable[[], Iterable[Cell]] | None, same_truth: bool
) -> Iterator[Row]:
    """The weighted sum of each figure that the terms share; paired if their cells can be reopened."""
    keys = _shared_keys([each for _, each in terms])
    step = max(INFLUENCE_BYTES // (8 * max(each.attempted for _, each in terms)), 1)
    for batch in (keys[start : start + step] for start in range(0, len(keys), step)):
        joint = _joint_influences(batch, terms, reopen()) if reopen else {}
        for key in batch:
            figures = [(weight, each.figures[each.keys[key]]) for weight, each in terms]
            total = weighted_sum(figures, joint.get(key), same_truth)
            exact = sum(weight * each.exact.get(key, math.nan) for weight, each in terms)
            attempted = min(each.attempted for _, each in terms)
            z = total.value / total.mcse if total.mcse > 0 else math.nan
            paired = reopen is not None and key.measure != "population"
            yield (*key, *total[:4], exact, total.used, attempted, z, paired, total.note)


def _shared_keys(cells: Sequence[Summarised]) -> list[Key]:
    """The figures that every cell has. `converged` and `common` appear only where they change a term."""
    distinct: dict[tuple[Key, ...], Key] = {}
    for key in cells[0].keys:
        if all(key in each.keys for each in cells):
            distinct.setdefault(tuple(each.keys[key] for each in cells), key)
    return list(distinct.values())


def _joint_influences(
    keys: Sequence[Key], terms: Sequence[tuple[float, Summarised]], cells: Iterable[Cell]
) -> dict[Key, Influence]:
    joint: dict[Key, Influence] = {}
    for (weight, each), cell in zip(terms, cells, strict=True):
        for key in keys:
            if part := cell.figure(each.keys[key]).influence:
                part = Influence(weight * part.values, part.clusters)
                joint[key] = joint[key].plus(part) if key in joint else part
        cell.release()
    return joint
