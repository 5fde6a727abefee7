"""Fits that failed or did not converge: how many, why, and what they could do to the figures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..document import Block, Code, Columns, Paragraph, Ref, Rich, only_if, section, simulated, table, whole
from ..figures.replicates import sampler_plot
from ..findings.failures import compared, depends, tally
from ..findings.noise import clearest
from ..grouping import grouped
from ..numbers import count
from ..printed import shown
from ..rows import AnalysisKey, Row
from ..tables import MCSE_NOTE, notes
from ..trouble import TROUBLE, Event
from ..view import View
from ..words import WEIGHTED_ENGINES, capital, figure_name, joined, prose

EVENTS: dict[Event, str] = {
    "failed": "Failed",
    "not_converged": "Not converged",
    "separated": "Separated",
    "retried": "Retried",
    "modes_weighted": "Modes weighted",
    "borderline": "Borderline",
}


def failures(view: View) -> Iterator[Block]:
    """Write the part on troubled fits."""
    log: Rich = [" Each is listed, with its reason, in ", Code("convergence.csv"), "."]
    troubled = [key for key in view.entries if view.failures.fits(key, *EVENTS)]
    kept = only_if(not view.imported, " No replicate was dropped or redrawn.")
    yield Paragraph(
        [tally(view), log if any(view.failures.fits(key, *TROUBLE) for key in troubled) else "", kept]
    )
    yield from _counts(view, troubled)
    yield from _causes(view)
    yield from sampler_plot(view)
    yield from section("Whether the trouble depends on the data", _dependence(view))
    yield from section("How far the figures could move", _sensitivity(view))


def _counts(view: View, keys: list[AnalysisKey]) -> Iterator[Block]:
    """Tabulate how many fits met each event, wherever any did."""
    events = [
        event for event in EVENTS if event == "failed" or any(view.failures.fits(key, event) for key in keys)
    ]
    rates = [view.get(key, "converged", "rate") for key in keys]
    records = (
        view.grid.where(*key)
        | {"Attempted": whole(view.scenarios[key[0]].replicates)}
        | {EVENTS[event]: whole(view.failures.fits(key, event)) for event in events}
        | {"Share with an estimate" if view.imported else "Share converged": shown(rate)}
        for key, rate in zip(keys, rates, strict=True)
    )
    note = notes(rates) + " A failed fit gives no estimate."
    if "not_converged" in events:
        note += " One that did not converge does, and is kept."
    if "borderline" in events:
        note += " A borderline fit has a decision within the engine's own error of its threshold."
    if "retried" in events:
        passed_on = any(view.entries[key].engine in WEIGHTED_ENGINES for key in keys)
        note += " A retried fit took more than one attempt"
        if passed_on:
            note += ", or was passed from importance sampling to NUTS"
        note += ". That alone is not a failure."
    if "modes_weighted" in events:
        note += " Where the chains did not move freely between a posterior's modes, the modes were weighted "
        note += "by importance sampling. That is not a failure."
    if len(keys) < len(view.entries):
        note += " Rows with nothing to report are left out."
    caption = "Fits that failed, did not converge or needed attention."
    if not any(view.failures.fits(key, *TROUBLE) for key in keys):
        caption = f"Fits that {_needing_attention(events)}. All of them converged."
    yield from table("failures", caption, records, note)


def _needing_attention(events: Sequence[Event]) -> str:
    """Say what befell fits that converged, as in "were retried or borderline"."""
    states = [event for event in events if event in ("retried", "borderline")]
    clauses = [f"were {' or '.join(states)}"] if states else []
    if "modes_weighted" in events:
        clauses.append("had their modes weighted")
    return ", or ".join(clauses)


def _causes(view: View) -> Iterator[Block]:
    """Tabulate the causes of trouble, each with the scenario in which it is commonest."""
    causes = view.failures.causes
    by_cause = grouped(causes, lambda row: (row.analysis, row.status, row.quantity))
    records = []
    for rows in sorted(by_cause.values(), key=lambda rows: -sum(row.count for row in rows)):
        worst = max(rows, key=lambda row: row.value)
        several = len(view.scenarios) > 1
        record: Columns = view.grid.analysis_column(worst.analysis) | {"Cause": prose(worst.quantity)}
        record |= {"Outcome": worst.status.replace("_", " "), "Fits": whole(sum(row.count for row in rows))}
        record |= {"Highest rate" if several else "Rate": shown(worst), "Out of": whole(worst.attempted)}
        records.append(record | {"Where": only_if(several, view.grid.setting(worst.scenario))})
    caption = (
        "Causes, most frequent first" + only_if(len(view.scenarios) > 1, ", summed over scenarios") + "."
    )
    yield from table("causes", caption, records, notes(causes))


def _dependence(view: View) -> Iterator[Block]:
    """Tabulate the clearest difference between troubled fits and the others."""
    rows = [row for row in view.failures.dependence if row.mcse > 0]
    strongest = [clearest(comparisons) for comparisons in grouped(rows, lambda row: row.key).values()]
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
        view.grid.where(*row.key)
        | {"Compared": capital(compared(row)), "Difference": simulated(row.value, row.mcse)}
        | {"Troubled fits": whole(row.count), "Other fits": whole(row.used - row.count)}
        | {"Beyond noise": "yes" if depends(view, row) else "no"}
        for row in strongest
    )
    note = MCSE_NOTE + " The last column allows for the number of comparisons."
    yield from table(
        "dependence", "Fits that failed or did not converge, minus the other fits.", records, note
    )


def _sensitivity(view: View) -> Iterator[Block]:
    """Show how the main figures change if troubled fits are left out, or are counted at their worst."""
    lost = [key for key in view.entries if view.get(key, "converged", "rate").value == 0]
    if lost and not view.imported:
        places = joined([view.grid.place(*key).strip() for key in lost])
        yield Paragraph(
            f"No fit converged {places}".strip() + ", so nothing shows how far those figures are off."
        )
    yield from _among_converged(view)
    yield from _at_worst(view)


def _among_converged(view: View) -> Iterator[Block]:
    """Tabulate each figure among all fits, those that converged, and those that did under every analysis."""
    has_common = any(row.used for row in view.rows if row.subset == "common")
    records = []
    for row in view.biases_and_rates():
        converged = _within(view, "converged", row)
        common = _within(view, "common", converged)
        if not any(narrower is not row and narrower.used for narrower in (converged, common)):
            continue
        record = _about(view, row) | {"All fits": shown(row), "Used": whole(row.used)}
        if "converged" in view.subsets:
            record |= {"Converged fits": shown(converged), "Converged: used": whole(converged.used)}
        if has_common:
            record["Converged under every analysis"] = shown(common)
            record["Every analysis: used"] = whole(common.used)
        records.append(record)
    yield from table(
        "converged", "Each figure among all fits, and among those that converged.", records, MCSE_NOTE
    )


def _at_worst(view: View) -> Iterator[Block]:
    """Tabulate each figure with the fits in doubt all counted one way, and then all the other."""
    bounds = {(row.key, row.quantity, row.measure): row for row in view.failures.bounds}
    records = []
    for row in view.biases_and_rates():
        low, high = (bounds.get((row.key, row.quantity, f"{row.measure}_{end}")) for end in ("low", "high"))
        if low and high and low.count < low.attempted and math.isfinite(row.value):
            record = _about(view, row) | {"As reported": shown(row), "Used": whole(row.used)}
            record["Lowest"] = shown(replace(low, measure=row.measure))
            record["Highest"] = shown(replace(high, measure=row.measure))
            records.append(record | {"In doubt": whole(low.count), "Attempted": whole(low.attempted)})
    note = MCSE_NOTE + " A fit is in doubt if it failed or did not converge."
    if view.rules:
        note += " For a rate, all those in doubt count as false, then as true."
    if view.estimands:
        note += " For a bias, each takes the lowest error seen, then the highest: a stress test, not a bound."
    yield from table("at-worst", "Each figure at worst.", records, note)


def _about(view: View, row: Row) -> Columns:
    figure: Columns = {"Figure": capital(figure_name(view, row.quantity, row.measure))}
    return figure | view.grid.where(*row.key)


def _within(view: View, subset: str, wider: Row) -> Row:
    """Return a figure within a subset. The summary repeats it there only if the replicates differ."""
    row = view.get(wider.key, wider.quantity, wider.measure, subset)
    return row if row.attempted else wider
