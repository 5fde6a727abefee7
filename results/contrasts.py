"""Differences between analyses, and the study's `combine` entries over scenarios."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

from ..diagnostics.montecarlo import ROUNDING, Influence, MonteCarloEstimate, weighted_sum
from ..study.requirements import per_scenario
from .manifest import CellEntry, ScenarioEntry
from .run_folder import Results
from .stored_analysis import Cells, Key, StoredAnalysis
from .tables import Row

INFLUENCE_BYTES = 100_000_000  # the influence values summed in one pass over the cells of a contrast
ONE_SIDED = "this group's weights do not sum to 0, as the others' do: it may lack a scenario"
UNBALANCED = "this group's weights have both signs and do not sum to 0: it is not a difference"
UNPAIRED = "the analyses are not paired, so the error holds only if their data sets are independent"

type Kept = dict[tuple[str, str], Summarised]  # by scenario and analysis
type Difference = tuple[str, str, Row]  # its name, its scenario, and a row from `analysis` on
type Reopen = (
    Callable[[], Iterable[StoredAnalysis]] | None
)  # gives the cells of a sum's terms, if they are paired


class Summarised(NamedTuple):
    """What is kept of a cell once its rows are closed."""

    entry: CellEntry
    attempted: int
    keys: dict[Key, Key]
    figures: dict[Key, MonteCarloEstimate]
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


def between_analyses(cells: Sequence[StoredAnalysis], kept: Kept) -> Iterator[Difference]:
    """Each analysis of a scenario minus the first, paired by replicate."""
    for cell in cells[1:]:
        each, first = (kept[x.entry.scenario, x.entry.analysis] for x in (cell, cells[0]))
        yield from _difference(each, first, (cell, cells[0]).__iter__)


def between_unpaired(cells: Cells, kept: Kept) -> Iterator[Difference]:
    """The same for imported analyses that could not be paired, each of which is a scenario of its own."""
    for record in cells.results.manifest.tables.get("unpaired", []):
        labels = (record["scenario"], record["reference"])
        each, first = (kept[label, cells.entries[label][0].analysis] for label in labels)
        yield from _difference(each, first, None, UNPAIRED)


def over_scenarios(group: Group, kept: Kept, cells: Cells) -> Iterator[Row]:
    """One group's rows from `analysis` on, for each analysis that all its scenarios have."""
    paired = cells.results.manifest.random_numbers == "common" and len(group.weights) > 1
    for entry in cells.entries[next(iter(group.weights))]:
        if any((label, entry.analysis) not in kept for label in group.weights):
            continue
        terms = [(weight, kept[label, entry.analysis]) for label, weight in group.weights.items()]
        reopen = partial(map, cells.one, [each.entry for _, each in terms]) if paired else None
        for row in _rows(terms, reopen, group.note, same_truth=False):
            yield (entry.analysis, entry.estimator, *row)


def _difference(each: Summarised, first: Summarised, reopen: Reopen, note: str = "") -> Iterator[Difference]:
    name = f"{each.entry.analysis} - {first.entry.analysis}"
    estimator = " - ".join(dict.fromkeys((each.entry.estimator, first.entry.estimator)))
    for row in _rows([(1.0, each), (-1.0, first)], reopen, note, same_truth=True):
        yield name, each.entry.scenario, (each.entry.analysis, estimator, *row)


def _rows(
    terms: Sequence[tuple[float, Summarised]], reopen: Reopen, note: str, same_truth: bool
) -> Iterator[Row]:
    """The weighted sum of each figure that the terms share; paired if their cells can be reopened."""
    keys = _shared_keys([each for _, each in terms])
    attempted = [each.attempted for _, each in terms]
    for batch in batched(keys, max(INFLUENCE_BYTES // (8 * max(attempted)), 1)):
        joint = _joint_influences(batch, terms, reopen()) if reopen else {}
        for key in batch:
            figures = [(weight, each.figures[each.keys[key]]) for weight, each in terms]
            total = weighted_sum(figures, joint.get(key), same_truth)
            exact = sum(weight * each.exact.get(key, math.nan) for weight, each in terms)
            z = total.value / total.mcse if total.mcse > 0 else math.nan
            paired = reopen is not None and key.measure != "population"
            notes = "; ".join(filter(None, (total.note, note)))
            yield (*key, *total[:4], exact, total.used, min(attempted), z, paired, notes)


def _shared_keys(cells: Sequence[Summarised]) -> list[Key]:
    """The figures that every cell has. `converged` and `common` appear only where they change a term."""
    distinct: dict[tuple[Key, ...], Key] = {}
    for key in cells[0].keys:
        if all(key in each.keys for each in cells):
            distinct.setdefault(tuple(each.keys[key] for each in cells), key)
    return list(distinct.values())


def _joint_influences(
    keys: Sequence[Key], terms: Sequence[tuple[float, Summarised]], cells: Iterable[StoredAnalysis]
) -> dict[Key, Influence]:
    joint: dict[Key, Influence] = {}
    for (weight, each), cell in zip(terms, cells, strict=True):
        for key in keys:
            if part := cell.figure(each.keys[key]).influence:
                part = Influence(weight * part.values, part.clusters)
                joint[key] = joint[key].plus(part) if key in joint else part
        cell.release()
    return joint
