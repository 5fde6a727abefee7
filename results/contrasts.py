"""Differences between analyses, and the study's `combine` entries over scenarios."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

from ..diagnostics.montecarlo import RELATIVE_NOISE, Influence, MonteCarloEstimate, weighted_sum
from ..study.language.expression import Name, Node
from ..study.requirements import per_scenario
from ..study.schema import Study
from .manifest import AnalysisEntry, ScenarioEntry
from .notes import joined
from .quantities import Quantity
from .run_folder import Results
from .stored_analysis import Key, StoredAnalysis, StoredRun
from .tables import ContrastRow, figure_columns

INFLUENCE_BYTES = 100_000_000  # the influence values summed in one pass over the terms of a contrast
ONE_SIDED = "this group's weights do not sum to 0, as the others' do: it may lack a scenario"
UNBALANCED = "this group's weights have both signs and do not sum to 0: it is not a difference"
UNPAIRED = "the analyses are not paired, so the error holds only if their data sets are independent"

type Kept = dict[tuple[str, str], Summarised]  # by scenario and analysis
type Reopen = Callable[[], Iterable[StoredAnalysis]]


class Summarised(NamedTuple):
    """What is kept of an analysis in a scenario once its rows are closed."""

    entry: AnalysisEntry
    attempted: int
    keys: dict[Key, Key]
    figures: dict[Key, MonteCarloEstimate]
    exact: dict[Key, float]


class Pair(NamedTuple):
    """The contrast of an `analysis` minus a `reference`."""

    analysis: str
    reference: str

    def __str__(self) -> str:
        return f"{self.analysis} - {self.reference}"


class Group(NamedTuple):
    """One level of a `combine` entry's `by` values, and the weight that it gives each scenario."""

    name: str
    kind: str  # contrast or average
    by: dict[str, Any]
    weights: dict[str, float]  # by scenario label; scenarios with no weight are left out
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class _Sum:
    """A weighted sum of analyses' figures, with the labels of its rows."""

    name: str
    scenario: str
    analysis: str
    estimator: str
    terms: Sequence[tuple[float, Summarised]]
    reopen: Reopen | None  # it gives the terms' rows, if they are paired by replicate
    same_truth: bool  # the terms share a truth, and so its integration error
    note: str


def analysis_pairs(results: Results) -> dict[str, Pair]:
    """Return the two analyses behind each `name` of contrasts.csv that is a difference between analyses."""
    first: dict[str, str] = {}
    pairs = []
    for entry in results.manifest.cells:
        reference = first.setdefault(entry.scenario, entry.analysis)
        if reference != entry.analysis:
            pairs.append(Pair(entry.analysis, reference))
    pairs += [
        Pair(first[record.scenario], first[record.reference]) for record in results.manifest.tables.unpaired
    ]
    return {str(pair): pair for pair in pairs}


def combination_weights(results: Results) -> list[Group]:
    """Return the weights behind every `combine` row. Those of an average sum to 1 within each group."""
    groups = []
    for name, entry in results.study.combine.items():
        node = entry.contrast or entry.average
        assert node
        members: dict[str, list[tuple[ScenarioEntry, float]]] = defaultdict(list)
        for scenario in results.manifest.scenarios:
            weight = per_scenario(node, scenario.values)
            if weight:
                members[repr([scenario.values.get(by) for by in entry.by])].append((scenario, weight))
        totals = [math.fsum(weight for _, weight in group) for group in members.values()]
        some_balance = any(abs(total) < RELATIVE_NOISE for total in totals)
        for group, total in zip(members.values(), totals, strict=True):
            by = {by: level for by, level in group[0][0].values.items() if by in entry.by}
            weights = {scenario.label: weight for scenario, weight in group}
            if entry.average:
                shares = {label: weight / total for label, weight in weights.items()}
                groups.append(Group(name, "average", by, shares))
            else:
                note = _note_on_weights(list(weights.values()), some_balance)
                groups.append(Group(name, "contrast", by, weights, note))
    return groups


def _note_on_weights(weights: Sequence[float], others_balance: bool) -> str:
    """Warn of a contrast whose weights do not sum to 0, where that looks unintended."""
    if abs(math.fsum(weights)) < RELATIVE_NOISE:
        return ""
    if min(weights) < 0 < max(weights):
        return UNBALANCED
    return ONE_SIDED if others_balance else ""


def between_analyses(study: Study, analyses: Sequence[StoredAnalysis], kept: Kept) -> Iterator[ContrastRow]:
    """Give each analysis of a scenario minus the first, paired by replicate.

    If their looks count different things, `success@120` is not the same look in both, and is not compared.
    """
    for analysis in analyses[1:]:
        pair = (analysis, analyses[0])
        later, first = (kept[stored.entry.scenario, stored.entry.analysis] for stored in pair)
        share_looks = _counted_by(study, later.entry.analysis) == _counted_by(study, first.entry.analysis)
        for row in _rows(_difference(later, first, pair.__iter__)):
            if share_looks or Quantity.from_stored(row.quantity).look is None:
                yield row


def _counted_by(study: Study, analysis: str) -> Node:
    """What the looks of an analysis, or of a propensity candidate, count."""
    looks = study.looks_of(study.analyses[analysis]) if analysis in study.analyses else study.looks
    return (looks[0].counting if looks else None) or Name("participants")


def between_unpaired(cells: StoredRun, kept: Kept) -> Iterator[ContrastRow]:
    """Give the same for imported analyses that could not be paired, each of which is its own scenario."""
    for record in cells.results.manifest.tables.unpaired:
        labels = (record.scenario, record.reference)
        later, first = (kept[label, cells.entries[label][0].analysis] for label in labels)
        yield from _rows(_difference(later, first, None))


def over_scenarios(group: Group, kept: Kept, cells: StoredRun) -> Iterator[ContrastRow]:
    """Give one group's rows, for each analysis that all its scenarios have."""
    paired = cells.results.manifest.random_numbers == "common" and len(group.weights) > 1
    for entry in cells.entries[next(iter(group.weights))]:
        if any((label, entry.analysis) not in kept for label in group.weights):
            continue
        terms = [(weight, kept[label, entry.analysis]) for label, weight in group.weights.items()]
        reopen = partial(map, cells.one, [term.entry for _, term in terms]) if paired else None
        yield from _rows(
            _Sum(
                name=group.name,
                scenario="",
                analysis=entry.analysis,
                estimator=entry.estimator,
                terms=terms,
                reopen=reopen,
                same_truth=False,
                note=group.note,
            )
        )


def _difference(later: Summarised, first: Summarised, reopen: Reopen | None) -> _Sum:
    return _Sum(
        name=str(Pair(later.entry.analysis, first.entry.analysis)),
        scenario=later.entry.scenario,
        analysis=later.entry.analysis,
        estimator=" - ".join(dict.fromkeys((later.entry.estimator, first.entry.estimator))),
        terms=[(1.0, later), (-1.0, first)],
        reopen=reopen,
        same_truth=True,
        note="" if reopen else UNPAIRED,
    )


def _rows(contrast: _Sum) -> Iterator[ContrastRow]:
    """Give the weighted sum of each figure that the terms share."""
    terms, reopen = contrast.terms, contrast.reopen
    keys = _shared_keys([term for _, term in terms])
    attempted = [term.attempted for _, term in terms]
    has_exact = all(term.exact for _, term in terms)
    for batch in batched(keys, max(INFLUENCE_BYTES // (8 * max(attempted)), 1)):
        joint = _joint_influences(batch, terms, reopen()) if reopen else {}
        for key in batch:
            figures = [(weight, term.figures[term.keys[key]]) for weight, term in terms]
            total = weighted_sum(figures, joint.get(key), contrast.same_truth)
            yield ContrastRow(
                name=contrast.name,
                scenario=contrast.scenario,
                analysis=contrast.analysis,
                estimator=contrast.estimator,
                quantity=key.quantity,
                measure=key.measure,
                subset=key.subset,
                **figure_columns(total),
                exact=_exact_sum(terms, key) if has_exact else math.nan,
                attempted=min(attempted),
                z=total.value / total.mcse if total.mcse > 0 else math.nan,
                paired=reopen is not None and key.measure != "population",
                note=joined(total.note, contrast.note),
            )


def _exact_sum(terms: Sequence[tuple[float, Summarised]], key: Key) -> float:
    return sum(weight * term.exact.get(key, math.nan) for weight, term in terms)


def _shared_keys(terms: Sequence[Summarised]) -> list[Key]:
    """List the figures that every term has. `converged` and `common` appear only where they change one."""
    distinct: dict[tuple[Key | None, ...], Key] = {}
    shown = zip(*(map(term.keys.get, terms[0].keys) for term in terms), strict=True)
    for key, figures in zip(terms[0].keys, shown, strict=True):
        if None not in figures:
            distinct.setdefault(figures, key)
    return list(distinct.values())


def _joint_influences(
    keys: Sequence[Key], terms: Sequence[tuple[float, Summarised]], analyses: Iterable[StoredAnalysis]
) -> dict[Key, Influence]:
    """Return each replicate's influence on Σ w·θ, which is Σ w·u for its influences u on the terms."""
    joint: dict[Key, Influence] = {}
    for (weight, term), analysis in zip(terms, analyses, strict=True):
        for key in keys:
            influence = analysis.figure(term.keys[key]).influence
            if influence:
                weighted = influence.times(weight)
                joint[key] = joint[key].plus(weighted) if key in joint else weighted
    return joint
