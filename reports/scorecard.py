"""The scorecard of the first page: each analysis at its worst, in the measures that the study is about."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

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
WHOLE_RANGE = (0, 1)
SLIGHT_BIAS = 0.1  # empirical SEs, which cost a 95% interval 0.001 of its coverage
SLIGHT_COVERAGE = 0.02


@dataclass(frozen=True)
class Criterion:
    """One measure, in every analysis and scenario. Its `ends` are the columns that the scorecard has for it.

    `guides` are the values that the measure should be near or within. Its axis reaches at least to the
    values of `span`, so that a trifling difference does not fill the panel.
    """

    name: str
    rows: list[Row]
    ends: tuple[str, ...]
    guides: tuple[float, ...] = ()
    span: tuple[float, ...] = (0,)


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
    if vectors & set(claims):  # the rate of any false claim is another decision's, and is above each one's
        chosen = [*claims, *(rule for rule in readings if rule in decisions and rule not in claims)]
    limited = grouped(
        (entry for entry in view.study.require if (entry.measure, entry.subset) == ("rate", "all")),
        lambda entry: entry.quantity,
    )
    chosen = list(dict.fromkeys([*(rule for rule in readings if rule in limited), *chosen]))
    for rule in chosen[:MOST_RULES]:
        required = limited.get(rule, [])
        upper = tuple(entry.at_most for entry in required if entry.at_most is not None)
        lower = tuple(entry.at_least for entry in required if entry.at_least is not None)
        of = f" of a single “{rule}”" if rule in vectors else only_if(len(chosen) > 1, f" of “{rule}”")
        yield Criterion(TYPE_I_ERROR + of, readings[rule].get(TYPE_I_ERROR, []), ("highest",), upper)
        yield Criterion(POWER + of, readings[rule].get(POWER, []), ("lowest",), lower, WHOLE_RANGE)
        yield Criterion(f"rate of “{rule}”", readings[rule].get("", []), ("lowest", "highest"), upper + lower)


def _of_flags(view: View) -> Iterator[Criterion]:
    candidates = None if _only_serve_analyses(view) else Candidates.of(view)
    if candidates and candidates.weighting.flags:
        flag = next(iter(candidates.weighting.flags))
        by_reading = grouped(candidates.rates(flag), lambda row: candidates.reading(row.key))
        yield Criterion(f"false alarms of “{flag}”", by_reading.get(FALSE_ALARM, []), ("highest",))
        yield Criterion(f"detection by “{flag}”", by_reading.get(DETECTION, []), ("lowest",), (), WHOLE_RANGE)
    if candidates and not candidates.estimands:
        yield Criterion("mean imbalance (SMD)", view.find("max_smd", "mean"), ("highest",))


def _only_serve_analyses(view: View) -> bool:
    """Whether the propensity candidates estimate nothing, and are there to give analyses their weights."""
    candidates = Candidates.of(view)
    is_read = any(analysis.weighting for analysis in view.study.analyses.values())
    return bool(candidates and is_read and not candidates.estimands)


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
        spreads = [row.best_known for x in elements for row in view.find(x, "empirical_se")]
        slight = SLIGHT_BIAS * min(spreads, default=0)
        biases = [row for x in elements for row in view.find(x, "bias")]
        yield Criterion(f"bias{of}", biases, ("largest",), (0,), (-slight, slight))
        if not view.rules:
            yield Criterion(
                f"root MSE{of}", [row for x in elements for row in view.find(x, "rmse")], ("highest",)
            )
    coverages = [row for name in view.estimands for row in view.find(name, "coverage")]
    level = view.study.level
    span = (level - SLIGHT_COVERAGE, min(level + SLIGHT_COVERAGE, 1))
    yield Criterion("coverage", coverages, ("lowest",), (level,), span)


def scorecard(view: View) -> Iterator[Block]:
    """Tabulate each analysis's worst figures, and draw all the figures from which they are picked."""
    measures = criteria(view)
    analyses = [
        name for name in view.analyses if name in view.study.analyses or not _only_serve_analyses(view)
    ]
    records, printed = [], []
    for analysis in analyses:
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
    if any(criterion.name == "bias" for criterion in measures):  # with several, the heading names it
        caption += f" The estimand is “{view.estimand_of(view.estimands[0])}”."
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
        notes_on_marks = {
            "A point is one scenario, or one element in it.": any(map(_has_several, drawn)),
            "Bars are 95% Monte Carlo intervals.": any(map(_with_bars, drawn)),
            "Dashed lines mark limits and ideal values.": any(criterion.guides for criterion in drawn),
        }
        sentences = ["The figures behind the scorecard.", *compress(notes_on_marks, notes_on_marks.values())]
        yield Chart("scorecard-figure", " ".join(sentences), partial(_draw, analyses, drawn))


def _with_bars(criterion: Criterion) -> list[Row]:
    """The figures that are drawn with their intervals: those that are simulated, and alone on their line."""
    return [] if _has_several(criterion) else [row for row in criterion.rows if not row.has_exact]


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


def _draw(analyses: Sequence[str], drawn: Sequence[Criterion]) -> Figure:
    height = min(0.22, 2.5 / len(analyses))
    figure, plots = panels([capital(criterion.name) for criterion in drawn], "", "", {}, analyses, height)
    for axes, criterion in zip(plots, drawn, strict=True):
        fill = "none" if _has_several(criterion) else "full"
        for position, analysis in enumerate(analyses):
            style: Style = series_style(position) | {"fillstyle": fill}
            values = [row.best_known for row in criterion.rows if row.analysis == analysis]
            axes.plot(values, [position] * len(values), **style)
            for row in _with_bars(criterion):
                if row.analysis == analysis:
                    axes.plot([row.low, row.high], [position] * 2, color=style["color"])
        for guide in criterion.guides:
            axes.axvline(guide, **GUIDE)
        axes.update_datalim([(value, 0) for value in criterion.span])
        axes.autoscale_view(scaley=False)
        if criterion.span == WHOLE_RANGE:
            axes.set_xticks([0, 0.5, 1])
    return figure
