"""The scorecard of the first page: each analysis at its worst, in the measures that the study is about."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ..results.thresholds import DETECTION, FALSE_ALARM
from .candidates import Candidates
from .document import Block, Chart, Columns, Value, only_if, table, whole
from .figures.canvas import GUIDE, Figure, Style, panels, series_style
from .findings.readings import POWER, TYPE_I_ERROR, reading
from .grouping import grouped
from .numbers import plain
from .printed import shown
from .rows import Row, stem
from .tables import notes
from .trouble import TROUBLE
from .view import View
from .words import capital

MOST_RULES, MOST_PANELS = 2, 4
EXACT = "*"


@dataclass(frozen=True)
class Criterion:
    """One measure, in every analysis and scenario. Its `ends` are the columns that the scorecard has for it.

    `guides` are the values that the measure should be near or within.
    """

    name: str
    rows: list[Row]
    ends: tuple[str, ...]
    guides: tuple[float, ...] = ()


_PICKS: dict[str, Callable[[Row], float]] = {
    "lowest": lambda row: -row.best_known,
    "highest": lambda row: row.best_known,
    "largest": lambda row: abs(row.best_known),
}


def criteria(view: View) -> list[Criterion]:
    """Return what the study is about: its rules, its flags, the course of its trials and its estimates."""
    listed = [*_of_rules(view), *_of_flags(view), *_of_the_trial(view), *_of_estimates(view)]
    return [criterion for criterion in listed if criterion.rows]


def _of_rules(view: View) -> Iterator[Criterion]:
    """The rules that make a claim or, if none does, the first decisions and then the first stops."""
    decisions = [name for analysis in view.analyses for name in view.decisions(analysis)]
    by_rule = grouped(
        (row for rule in view.rules for row in view.find(rule, "rate")), lambda row: stem(row.quantity)
    )
    readings = {rule: grouped(rows, partial(reading, view)) for rule, rows in by_rule.items()}
    claims = [rule for rule in readings if set(readings[rule]) != {""}]
    chosen = claims or [rule for rule in readings if rule in decisions] or list(readings)
    vectors = {rule for rule, rows in by_rule.items() if rows[0].decoded.element is not None}
    if vectors & set(
        claims
    ):  # the rate of any false claim is another decision's, and is higher than each one's
        chosen = [*claims, *(rule for rule in readings if rule in decisions and rule not in claims)]
    for rule in chosen[:MOST_RULES]:
        required = [
            entry for entry in view.study.require if (entry.quantity, entry.measure) == (rule, "rate")
        ]
        upper = tuple(entry.at_most for entry in required if entry.at_most is not None)
        lower = tuple(entry.at_least for entry in required if entry.at_least is not None)
        of = f" of a single “{rule}”" if rule in vectors else only_if(len(chosen) > 1, f" of “{rule}”")
        yield Criterion(TYPE_I_ERROR + of, readings[rule].get(TYPE_I_ERROR, []), ("highest",), upper)
        yield Criterion(POWER + of, readings[rule].get(POWER, []), ("lowest",), lower)
        yield Criterion(f"rate of “{rule}”", readings[rule].get("", []), ("lowest", "highest"), upper + lower)


def _of_flags(view: View) -> Iterator[Criterion]:
    candidates = Candidates.of(view)
    if candidates and candidates.weighting.flags:
        flag = next(iter(candidates.weighting.flags))
        by_reading = grouped(candidates.rates(flag), lambda row: candidates.reading(row.key))
        yield Criterion(f"false alarms of “{flag}”", by_reading.get(FALSE_ALARM, []), ("highest",))
        yield Criterion(f"detection by “{flag}”", by_reading.get(DETECTION, []), ("lowest",))
    if candidates and not candidates.estimands:
        yield Criterion("mean imbalance (SMD)", view.find("max_smd", "mean"), ("highest",))


def _of_the_trial(view: View) -> Iterator[Criterion]:
    for quantity in view.trial_measures:
        units = only_if(view.units(quantity), f" ({view.units(quantity)})")
        yield Criterion(
            f"mean {quantity.replace('_', ' ')}{units}", view.find(quantity, "mean"), ("highest",)
        )


def _of_estimates(view: View) -> Iterator[Criterion]:
    """The bias of the first estimand, since biases have units, and the coverage of them all."""
    by_estimand = grouped(view.estimands, view.estimand_of)
    for name, elements in list(by_estimand.items())[:1]:
        of = only_if(len(by_estimand) > 1, f" of {name}")
        yield Criterion(
            f"bias{of}", [row for x in elements for row in view.find(x, "bias")], ("largest",), (0,)
        )
        if not view.rules:
            yield Criterion(
                f"root MSE{of}", [row for x in elements for row in view.find(x, "rmse")], ("highest",)
            )
    coverages = [row for name in view.estimands for row in view.find(name, "coverage")]
    yield Criterion("coverage", coverages, ("lowest",), (view.study.level,))


def scorecard(view: View) -> Iterator[Block]:
    """Tabulate each analysis's worst figures, and draw all the figures from which they are picked."""
    measures = criteria(view)
    records, printed = [], []
    for analysis in view.analyses:
        record: Columns = {"Analysis": analysis}
        for criterion in measures:
            rows = [row for row in criterion.rows if row.analysis == analysis]
            for heading, end in _headings(criterion).items():
                worst = max(rows, key=_PICKS[end], default=None)
                record[heading] = _cell(worst) if worst else ""
                printed += [worst] if worst else []
        keys = [key for key in view.entries if key[1] == analysis]
        troubled = sum(view.failures.fits(key, *TROUBLE) for key in keys)
        record["Failed" if view.imported else "Failed or not converged"] = whole(troubled)
        records.append(record)

    replicates = view.grid.replicates("replicate" if view.imported else "simulated trial")
    caption = f"Each analysis in {replicates}."
    if len(view.scenarios) > 1:
        caption = f"Each analysis at its worst over {len(view.scenarios):,} scenarios of {replicates}."
    simulated = [row for row in printed if not row.has_exact]
    note = only_if(
        simulated,
        notes(simulated).replace("errors are", "errors (MCSEs), the noise of a finite simulation, are"),
    )
    caption += only_if(len(simulated) < len(printed), f" A figure with {EXACT} is exact.")
    if any(row.used < row.attempted for row in simulated):
        note += f" The fewest replicates behind a figure are {min(row.used for row in simulated):,}."
    yield from table("scorecard", caption, records, note.strip())

    if measures:
        drawn = measures[:MOST_PANELS]
        has_several = any(map(_has_several, drawn))
        marks = (
            "A point is one scenario, or one element in it."
            if has_several
            else "Bars are 95% Monte Carlo intervals."
        )
        guides = only_if(
            any(criterion.guides for criterion in drawn), " Dashed lines mark limits and ideal values."
        )
        caption = f"The figures behind the scorecard. {marks}{guides}"
        yield Chart("scorecard-figure", caption, partial(_draw, view, drawn, has_several))


def _has_several(criterion: Criterion) -> bool:
    return len({row.analysis for row in criterion.rows}) < len(criterion.rows)


def _headings(criterion: Criterion) -> dict[str, str]:
    """Each column's heading and the end that it shows, which goes unsaid if there is only one figure."""
    if not _has_several(criterion):
        return {capital(criterion.name): criterion.ends[0]}
    return {f"{capital(end)} {criterion.name}": end for end in criterion.ends}


def _cell(row: Row) -> Value:
    """Print the exact value where there is one, since verdicts rest on it."""
    if row.has_exact:
        return Value(plain(0 if row.exact_is_rounding else row.exact) + EXACT, row.exact)
    return shown(row)


def _draw(view: View, drawn: Sequence[Criterion], has_several: bool) -> Figure:
    height = min(0.22, 2.5 / len(view.analyses))
    figure, plots = panels(
        [capital(criterion.name) for criterion in drawn], "", "", {}, view.analyses, height
    )
    for axes, criterion in zip(plots, drawn, strict=True):
        for analysis, rows in grouped(criterion.rows, lambda row: row.analysis).items():
            position = view.analyses.index(analysis)
            style: Style = series_style(position) | {"fillstyle": "none" if has_several else "full"}
            axes.plot([row.best_known for row in rows], [position] * len(rows), **style)
            if not has_several and not rows[0].has_exact:
                axes.plot([rows[0].low, rows[0].high], [position] * 2, color=style["color"])
        for guide in criterion.guides:
            axes.axvline(guide, **GUIDE)
    return figure
