"""Fits that failed or did not converge: how many, why, and what they could do to the figures."""

import math
from collections.abc import Iterator
from typing import Any

from ..document import Block, Code, Paragraph, Ref, Rich, section, simulated, table, whole
from ..figures.replicates import sampler_plot
from ..numbers import count, percent
from ..tables import MCSE_NOTE, notes
from ..view import AnalysisKey, Columns, Row, View, grouped, shown
from ..words import capital, figure_name, joined, prose

EVENTS = {
    "failed": "Failed",
    "not_converged": "Not converged",
    "separated": "Separated",
    "retried": "Retried",
    "borderline": "Borderline",
}
TROUBLE = ("failed", "not_converged", "separated")
_COMPARED = {
    "error_difference": "error in {}",
    "absolute_error_difference": "absolute error in {}",
    "truth_difference": "true value of {}",
    "difference": "mean of {}",
}


def failures(view: View) -> Iterator[Block]:
    log: Rich = [" Each is listed, with its reason, in ", Code("convergence.csv"), "."]
    troubled = [cell for cell in view.cells if view.fits(cell, *EVENTS)]
    kept = " No replicate was dropped or redrawn." * (not view.imported)
    yield Paragraph([tally(view), log if any(view.fits(cell, *TROUBLE) for cell in troubled) else "", kept])
    yield from _counts(view, troubled)
    yield from _causes(view)
    yield from sampler_plot(view)
    yield from section("Whether the trouble depends on the data", _dependence(view))
    yield from section("How far the figures could move", _sensitivity(view))


def tally(view: View) -> str:
    total = sum(view.scenarios[scenario].replicates for scenario, _ in view.cells)
    verbs = {
        "failed": "gave no estimate",
        "not_converged": "did not converge",
        "separated": "met separation in the propensity model",
    }
    found = {verb: sum(view.fits(cell, event) for cell in view.cells) for event, verb in verbs.items()}
    if not any(found.values()):
        sampled = any(cell.engine in ("nuts", "importance") for cell in view.cells.values())
        passed = ", and all passed the convergence checks" * sampled
        return f"None of the {count(total, 'fit')} failed{passed}."
    if found["gave no estimate"] == total:
        return f"Every one of the {count(total, 'fit')} failed, so nothing can be said of the estimates."
    clauses = [f"{fits:,} ({percent(fits / total)}) {verb}" for verb, fits in found.items() if fits]
    return f"Of {count(total, 'fit')}, {' and '.join(clauses)}."


def compared(row: Any) -> str:
    """What a row of the dependence check compares."""
    return _COMPARED[row.measure].format(row.quantity.removeprefix("data."))


def _counts(view: View, cells: list[AnalysisKey]) -> Iterator[Block]:
    events = [event for event in EVENTS if event == "failed" or any(view.fits(cell, event) for cell in cells)]
    rates = [view.get(cell, "converged", "rate") for cell in cells]
    records = (
        view.where(*cell)
        | {"Attempted": whole(view.scenarios[cell[0]].replicates)}
        | {EVENTS[event]: whole(view.fits(cell, event)) for event in events}
        | {"Share with an estimate" if view.imported else "Share converged": shown(rate)}
        for cell, rate in zip(cells, rates, strict=True)
    )
    note = notes(rates) + " A failed fit gives no estimate."
    note += " One that did not converge does, and is kept." * ("not_converged" in events)
    if "borderline" in events:
        note += " A borderline fit has a decision within the engine's own error of its threshold."
    if "retried" in events:
        passed_on = any(view.cells[cell].engine == "importance" for cell in cells)
        note += " A retried fit took more than one attempt"
        note += ", or was passed from importance sampling to NUTS" * passed_on
        note += ". That alone is not a failure."
    note += " Rows with nothing to report are left out." * (len(cells) < len(view.cells))
    caption = "Fits that failed, did not converge or needed attention."
    if not any(view.fits(cell, *TROUBLE) for cell in cells):
        caption = f"Fits that were {' or '.join(events[1:])}. All of them converged."
    yield from table("failures", caption, records, note)


def _causes(view: View) -> Iterator[Block]:
    causes = [row for row in view.audit["cause"] if row.status != "ok"]
    by_cause = grouped(causes, lambda row: (row.analysis, row.status, row.quantity))
    records = []
    for (analysis, status, cause), rows in sorted(
        by_cause.items(), key=lambda x: -sum(row.fits for row in x[1])
    ):
        worst = max(rows, key=lambda row: row.value)
        several = len(view.scenarios) > 1
        record: Columns = {"Analysis": analysis * (len(view.analyses) > 1), "Cause": prose(cause)}
        record |= {"Outcome": status.replace("_", " "), "Fits": whole(sum(row.fits for row in rows))}
        record |= {"Highest rate" if several else "Rate": shown(worst), "Out of": whole(worst.attempted)}
        records.append(record | {"Where": view.setting(worst.scenario) * several})
    caption = "Causes, most frequent first" + ", summed over scenarios" * (len(view.scenarios) > 1) + "."
    yield from table("causes", caption, records, notes(causes))


def _dependence(view: View) -> Iterator[Block]:
    rows = [row for row in view.audit["dependence"] if row.mcse > 0]
    strongest = [
        max(its, key=lambda row: abs(row.value) / row.mcse)
        for its in grouped(rows, lambda row: (row.scenario, row.analysis)).values()
    ]
    if not rows:
        return
    yield Paragraph(
        [
            "If trouble is related to the data, an average over the other fits describes a selected set of "
            "trials. ",
            Ref("dependence"),
            f" shows the clearest of the {count(len(rows), 'comparison')} made, for each row of results; "
            "all are in ",
            Code("failures.csv"),
            ".",
        ]
    )
    records = (
        view.where(row.scenario, row.analysis)
        | {"Compared": capital(compared(row)), "Difference": simulated(row.value, row.mcse)}
        | {"Troubled fits": whole(row.fits), "Other fits": whole(row.used - row.fits)}
        | {"Beyond noise": "yes" if depends(view, row) else "no"}
        for row in strongest
    )
    note = MCSE_NOTE + " The last column allows for the number of comparisons."
    yield from table(
        "dependence", "Fits that failed or did not converge, minus the other fits.", records, note
    )


def depends(view: View, row: Any) -> bool:
    return view.beyond_noise(row, len(view.audit["dependence"]), min(row.fits, row.used - row.fits))


def _sensitivity(view: View) -> Iterator[Block]:
    lost = [cell for cell in view.cells if view.get(cell, "converged", "rate").value == 0]
    if lost and not view.imported:
        places = joined([view.place(*cell).strip() for cell in lost])
        yield Paragraph(
            f"No fit converged {places}".strip() + ", so nothing shows how far those figures are off."
        )
    bounds = {(row.scenario, row.analysis, row.quantity, row.measure): row for row in view.audit["bound"]}
    has_common = any(row.used for row in view.rows if row.subset == "common")
    subsets, extremes = [], []
    for row in [*view.each(view.estimands, "bias"), *view.each(view.rules, "rate")]:
        about: Columns = {"Figure": capital(figure_name(view, row.quantity, row.measure))}
        about |= view.where(*row.cell)
        converged = _or(view.get(row.cell, row.quantity, row.measure, "converged"), row)
        common = _or(view.get(row.cell, row.quantity, row.measure, "common"), converged)
        if any(each is not row and each.used for each in (converged, common)):
            record = about | {"All fits": shown(row), "Used": whole(row.used)}
            if "converged" in view.subsets:
                record |= {"Converged fits": shown(converged), "Converged: used": whole(converged.used)}
            if has_common:
                record |= {
                    "Converged under every analysis": shown(common),
                    "Every analysis: used": whole(common.used),
                }
            subsets.append(record)
        low, high = (bounds.get((*row.cell, row.quantity, f"{row.measure}_{end}")) for end in ("low", "high"))
        if low and high and low.fits < low.attempted and math.isfinite(row.value):
            ends = [shown(end._replace(measure=row.measure)) for end in (low, high)]
            record = about | {"As reported": shown(row), "Used": whole(row.used)}
            record |= {"Lowest": ends[0], "Highest": ends[1]}
            extremes.append(record | {"In doubt": whole(low.fits), "Attempted": whole(low.attempted)})
    yield from table(
        "converged", "Each figure among all fits, and among those that converged.", subsets, MCSE_NOTE
    )
    note = MCSE_NOTE + " A fit is in doubt if it failed or did not converge."
    note += " For a rate, all those in doubt count as false, then as true." * bool(view.rules)
    if view.estimands:
        note += " For a bias, each takes the lowest error seen, then the highest: a stress test, not a bound."
    yield from table("at-worst", "Each figure at worst.", extremes, note)


def _or(row: Row, wider: Row) -> Row:
    """The summary repeats a figure in a subset only where the replicates differ."""
    return row if row.attempted else wider
