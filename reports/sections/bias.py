"""How well each analysis estimates: bias, spread and coverage."""

import math
from collections.abc import Iterator

from ...results.rows import stem
from ...study.weighting import FLAGGED, UNFLAGGED
from ..document import (
    Block,
    Math,
    Paragraph,
    Ref,
    Value,
    known,
    section,
    simulated,
    table,
    whole,
)
from ..figures.curves import across_grid
from ..figures.replicates import zip_plot
from ..numbers import plain
from ..tables import measures_table, notes
from ..view import Columns, Row, View, exact, grouped, is_unreliable, shown
from ..words import capital, estimator, headings, joined, measure, subset
from .comparisons import comparisons
from .failures import TROUBLE

_STANDARD_SUBSETS = ("all", "converged", "common")


def estimation(view: View) -> Iterator[Block]:
    if not any(row.used for row in view.each(view.estimands, "bias")):
        return
    yield Paragraph(
        [
            "Bias is the mean of estimate minus truth over the replicates of one scenario (",
            Ref("bias"),
            "). Its Monte Carlo standard error (MCSE) says how precisely the simulation has measured it, not "
            "how far one trial's estimate may fall from the truth.",
            " A trial that stops early contributes the estimate at its stop." * bool(view.study.looks),
        ]
    )
    yield from _bias_table(view)
    for number, (name, elements) in enumerate(grouped(view.estimands, stem).items(), 1):
        rows = [row for element in elements for row in view.find(element, "bias")]
        axis = "Bias" + f" ({view.units(name)})" * bool(view.units(name))
        yield from across_grid(
            view, f"bias-{number}-figure", ["Bias of ", view.naming([name])], rows, axis, True, [0]
        )
    yield from section("Medians", _medians(view))
    yield from section("Spread", _spread(view))
    yield from section("Intervals", _intervals(view))
    yield from section("Within subsets of the replicates", _subsets(view))
    compared = {name: capital(measure(name)) for name in ("bias", "mse", "coverage")}
    yield from section("Comparisons and averages", comparisons(view, "bias", view.estimands, compared))


def truth(row: Row) -> Value:
    """An error of integration that is too small to reach the digits shown is left to the CSV file."""
    if not row.mcse > 1e-9 * abs(row.value):
        return known(row.value)
    return shown(row) if row.mcse > 1e-4 * abs(row.value) else Value(plain(row.value), row.value, row.mcse)


def _bias_table(view: View) -> Iterator[Block]:
    rows = list(view.each(view.estimands, "bias"))
    # The audit comes after the pilot, and so replaces it.
    audits = {
        (each["scenario"], each["analysis"], each["quantity"]): each
        for each in sorted(view.records("audits"), key=lambda each: each["stage"] == "audit")
    }
    sizes = {entry.n for entry in view.scenarios.values()}
    records = []
    for row in rows:
        record: Columns = view.about(row, view.estimands)
        if len(sizes) > 1 and (size := view.scenarios[row.scenario].n):
            record.setdefault(Math("n"), whole(size))
        audit = audits.get((*row.cell, row.quantity)) if view.cells[row.cell].engine != "nuts" else None
        records.append(
            record
            | {
                "Truth": truth(view.get(row.cell, row.quantity, "truth")),
                "Mean estimate": shown(view.get(row.cell, row.quantity, "mean")),
                "Bias": shown(row),
                "Exact bias": exact(row),
                "Engine error": simulated(audit["difference"], audit["difference_se"])
                if audit
                else known(math.nan),
                "Replicates used": whole(row.used),
            }
            | view.trouble(row.cell)
        )
    by_estimator = grouped(dict.fromkeys(row.analysis for row in rows), lambda name: estimator(view, name))
    estimators = [
        f"the {words}" + f" for {joined([f'“{name}”' for name in names])}" * (len(by_estimator) > 1)
        for words, names in by_estimator.items()
    ]
    note = notes(rows) + f" The estimator is {'; '.join(estimators)}." * (not view.imported)
    if any(view.fits(cell, *TROUBLE) for cell in view.cells):
        note += " The replicates used are all that gave an estimate"
        note += "." if view.imported else ", converged or not."
    if any(view.cells[scenario, analysis].engine != "nuts" for scenario, analysis, _ in audits):
        note += " Engine error is the mean of the fast engine's estimate minus that of NUTS on the same "
        note += "data sets."
    size = sizes.pop() if len(sizes) == 1 else None
    among = f", with {'up to ' * bool(view.study.looks)}{size:,} participants" if size else ""
    caption = ["Bias of ", view.naming(view.estimands), among, "."]
    yield from table("bias", caption, records, note)


def _medians(view: View) -> Iterator[Block]:
    heavy = [name for name in view.estimands if any(map(is_unreliable, view.each([name], "bias")))]
    yield from measures_table(
        view,
        "medians",
        ["Medians for ", view.naming(heavy), ", which a heavy tail does not disturb."],
        heavy,
        headings("medians"),
    )


def _spread(view: View) -> Iterator[Block]:
    yield from measures_table(
        view,
        "spread",
        ["Spread and mean squared error (MSE) of the estimates of ", view.naming(view.estimands), "."],
        view.estimands,
        headings("spread"),
        " The empirical SE is the spread of the estimates between trials; the model SE is what the analysis "
        "itself reports, as a posterior SD or a standard error.",
    )


def _intervals(view: View) -> Iterator[Block]:
    yield from measures_table(
        view,
        "coverage",
        [
            f"Coverage and width of the {plain(100 * view.study.level)}% intervals for ",
            view.naming(view.estimands),
            ".",
        ],
        view.estimands,
        headings("coverage"),
        " Bias-eliminated coverage is what the coverage would be if the intervals were shifted by the bias.",
    )
    yield from zip_plot(view)


def _subsets(view: View) -> Iterator[Block]:
    rows = [
        row
        for name in view.subsets
        if name not in _STANDARD_SUBSETS and not name.startswith((FLAGGED, UNFLAGGED))
        for row in view.each(view.estimands, "bias", name)
        if row.used
    ]
    covers = [view.get(row.cell, row.quantity, "coverage", row.subset) for row in rows]
    own = any(cover.used not in (0, row.used) for row, cover in zip(rows, covers, strict=True))
    records = (
        {"Subset": subset(row.subset)}
        | view.about(row, view.estimands)
        | {
            "Replicates used": whole(row.used),
            "Bias": shown(row),
            "Exact bias": exact(row),
            "Coverage": shown(cover),
        }
        | {"Coverage: replicates": whole(cover.used if own else math.nan)}
        for row, cover in zip(rows, covers, strict=True)
    )
    note = notes(rows + covers) + " Choosing replicates by their result can itself cause bias."
    yield from table("subsets", "Bias and coverage among the replicates of each subset.", records, note)
