"""How well each analysis estimates: bias, spread and coverage."""

import math
from collections.abc import Iterator, Sequence

from ...results.records import Audit
from ...study.candidate_words import about_whom
from ...study.language.expression import names
from ...study.weighting import FLAGGED, UNFLAGGED
from ..document import (
    Block,
    Columns,
    Math,
    Paragraph,
    Ref,
    Value,
    known,
    only_if,
    section,
    simulated,
    table,
    whole,
)
from ..figures.curves import across_grid
from ..figures.replicates import zip_plot
from ..grouping import grouped
from ..numbers import plain
from ..printed import exact, shown
from ..rows import (
    AnalysisKey,
    Row,
    stem,
)
from ..tables import measures_table, notes, trouble_columns
from ..trouble import TROUBLE
from ..view import View
from ..words import capital, estimator, headings, measure, naming, quoted, subset
from .comparisons import comparisons

_STANDARD_SUBSETS = ("all", "converged", "common")


def estimation(view: View) -> Iterator[Block]:
    """Write the part on the estimates, if there are any."""
    if not any(row.used for row in view.rows_of(view.estimands, "bias")):
        return
    yield Paragraph(
        [
            "Bias is the mean of estimate minus truth over the replicates of one scenario (",
            Ref("bias"),
            "). Its Monte Carlo standard error (MCSE) says how precisely the simulation has measured it, not "
            "how far one trial's estimate may fall from the truth.",
        ]
    )
    if after_adaptation := _after_adaptation(view):
        yield Paragraph(after_adaptation)
    yield from _about_whom(view)
    yield from _bias_table(view)
    for number, (name, elements) in enumerate(grouped(view.estimands, stem).items(), 1):
        rows = [row for element in elements for row in view.find(element, "bias")]
        axis = "Bias" + only_if(view.units(name), f" ({view.units(name)})")
        yield from across_grid(
            view, f"bias-{number}-figure", ["Bias of ", naming(view, [name])], rows, axis, True, [0]
        )
    yield from section("Medians", _medians(view))
    yield from section("Spread", _spread(view))
    yield from section("Intervals", _intervals(view))
    yield from section("Within subsets of the replicates", _subsets(view))
    compared = {name: capital(measure(name)) for name in ("bias", "mse", "coverage")}
    yield from section("Comparisons and averages", comparisons(view, "bias", view.estimands, compared))


def _after_adaptation(view: View) -> str:
    """Say which estimate a trial with looks contributes, and which truth it is compared with."""
    schedules = view.schedules
    estimating = dict.fromkeys(row.analysis for row in view.rows_of(view.estimands, "bias") if row.used)
    stops = [stop for analysis in estimating for _, stop in schedules.stops(analysis)]
    sentences = []
    if any(stop.then != "follow_up" for stop in stops):
        sentences.append("A trial that stops early contributes the estimate at its stop.")
    if any(stop.then == "follow_up" for stop in stops):
        sentences.append("A trial whose enrolment is stopped contributes the estimate after its follow-up.")
    if any(map(schedules.adapts, estimating)):
        sentences.append(
            "The looks change the trial in the light of its own data, so each bias includes whatever that "
            "adaptation causes."
        )
    for name, estimand in view.study.estimands.items():
        if state := sorted(names(estimand.truth) & view.study.state.keys()):
            sentences.append(
                f"The truth of “{name}” depends on {quoted(state)} at the trial's end, so each estimate is "
                "compared with the truth of what its own trial picked, and the table gives the mean truth."
            )
    for analysis in estimating:
        leader = schedules.spec(analysis).follows
        if leader:
            sentences.append(
                f"“{analysis}” is fitted once, where the trial of “{leader}” ends, so its bias is that of "
                "this estimate after that design."
            )
    return " ".join(sentences)


def _about_whom(view: View) -> Iterator[Block]:
    """Warn of each estimate whose candidate trims or matches away some of the target population."""
    weighting = view.study.weighting
    sentences = [
        f"Under “{name}”, {whom}."
        for name, candidate in (weighting.candidates if weighting else {}).items()
        if weighting and (whom := about_whom(candidate, weighting.target))
        if any(row.analysis == name for row in view.rows_of(view.estimands, "bias"))
    ]
    if sentences:
        yield Paragraph(" ".join([*sentences, "The truth is still that of the whole target population."]))


def _truth(row: Row) -> Value:
    """Print a true value. An error of integration too small to reach its digits is left to the CSV file."""
    if not row.mcse > 1e-9 * abs(row.value):
        return known(row.value)
    return shown(row) if row.mcse > 1e-4 * abs(row.value) else Value(plain(row.value), row.value, row.mcse)


def _bias_table(view: View) -> Iterator[Block]:
    """Tabulate each bias beside its truth, its exact value and the error of the engine."""
    rows = list(view.rows_of(view.estimands, "bias"))
    audits = _engine_audits(view)
    sizes = {entry.n for entry in view.scenarios.values()}
    records = []
    for row in rows:
        record: Columns = view.grid.about(row, view.estimands)
        size = view.scenarios[row.scenario].n
        if len(sizes) > 1 and size and not view.generator_sets_size:
            record.setdefault(Math("n"), whole(size))
        audit = audits.get((row.key, row.quantity))
        records.append(
            record
            | {
                "Truth": _truth(view.get(row.key, row.quantity, "truth")),
                "Mean estimate": shown(view.get(row.key, row.quantity, "mean")),
                "Bias": shown(row),
                "Exact bias": exact(row),
                "Engine error": simulated(audit.difference, audit.difference_se)
                if audit
                else known(math.nan),
                "Replicates used": whole(row.used),
            }
            | trouble_columns(view, row.key)
        )
    size = sizes.pop() if len(sizes) == 1 else None
    among = (
        f", with {only_if(view.schedules.size_varies, 'up to ')}{size:,} participants"
        if size and not view.generator_sets_size
        else ""
    )
    caption = ["Bias of ", naming(view, view.estimands), among, "."]
    yield from table("bias", caption, records, _bias_note(view, rows))


def _bias_note(view: View, rows: Sequence[Row]) -> str:
    """Say what the estimator is, which replicates count, and what an engine error is."""
    by_estimator = grouped(dict.fromkeys(row.analysis for row in rows), lambda name: estimator(view, name))
    estimators = [
        f"the {words}" + only_if(len(by_estimator) > 1, f" for {quoted(analyses)}")
        for words, analyses in by_estimator.items()
    ]
    note = notes(rows) + only_if(not view.imported, f" The estimator is {'; '.join(estimators)}.")
    if any(view.failures.fits(cell, *TROUBLE) for cell in view.entries):
        note += " The replicates used are all that gave an estimate"
        note += "." if view.imported else ", converged or not."
    if _engine_audits(view):
        note += " Engine error is the mean of the fast engine's estimate minus that of NUTS on the same "
        note += "data sets."
    return note


def _engine_audits(view: View) -> dict[tuple[AnalysisKey, str], Audit]:
    """Return the latest audit of each quantity, where the fast engine's results stand."""
    audits = {}
    for audit in sorted(view.tables.audits, key=lambda audit: audit.stage == "audit"):  # after its pilot
        key = (audit.scenario, audit.analysis or "")
        if view.entries[key].engine != "nuts":
            audits[key, audit.quantity] = audit
    return audits


def _medians(view: View) -> Iterator[Block]:
    """Tabulate median-based measures of the estimands whose means are unreliable."""
    heavy = [
        name for name in view.estimands if any(row.is_unreliable for row in view.rows_of([name], "bias"))
    ]
    yield from measures_table(
        view,
        "medians",
        ["Medians for ", naming(view, heavy), ", which a heavy tail does not disturb."],
        heavy,
        headings("medians"),
    )


def _spread(view: View) -> Iterator[Block]:
    """Tabulate the empirical and model standard errors, and the mean squared error."""
    yield from measures_table(
        view,
        "spread",
        ["Spread and mean squared error (MSE) of the estimates of ", naming(view, view.estimands), "."],
        view.estimands,
        headings("spread"),
        " The empirical SE is the spread of the estimates between trials; the model SE is what the analysis "
        "itself reports, as a posterior SD or a standard error.",
    )


def _intervals(view: View) -> Iterator[Block]:
    """Tabulate and draw the coverage of the intervals."""
    yield from measures_table(
        view,
        "coverage",
        [
            f"Coverage and width of the {plain(100 * view.study.level)}% intervals for ",
            naming(view, view.estimands),
            ".",
        ],
        view.estimands,
        headings("coverage"),
        " Bias-eliminated coverage is what the coverage would be if the intervals were shifted by the bias.",
    )
    yield from zip_plot(view)


def _subsets(view: View) -> Iterator[Block]:
    """Tabulate bias and coverage within subsets. Those of flags belong to the propensity part."""
    flags = view.study.weighting.flags if view.study.weighting else {}
    of_flags = {side + flag for flag in flags for side in (FLAGGED, UNFLAGGED)}
    rows = [
        row
        for name in view.subsets
        if name not in _STANDARD_SUBSETS and name not in of_flags
        for row in view.rows_of(view.estimands, "bias", name)
        if row.used
    ]
    covers = [view.get(row.key, row.quantity, "coverage", row.subset) for row in rows]
    counts_differ = any(cover.used not in (0, row.used) for row, cover in zip(rows, covers, strict=True))
    records = (
        {"Subset": subset(view, row.subset)}
        | view.grid.about(row, view.estimands)
        | {
            "Replicates used": whole(row.used),
            "Bias": shown(row),
            "Exact bias": exact(row),
            "Coverage": shown(cover),
        }
        | {"Coverage: replicates": whole(cover.used if counts_differ else math.nan)}
        for row, cover in zip(rows, covers, strict=True)
    )
    note = notes(rows + covers) + " Choosing replicates by their result can itself cause bias."
    yield from table("subsets", "Bias and coverage among the replicates of each subset.", records, note)
