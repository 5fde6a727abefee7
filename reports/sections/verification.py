"""Evidence that the simulation itself is right."""

import math
from collections.abc import Iterator

from ...results.manifest import Record
from ..document import Block, Paragraph, Ref, Value, known, section, simulated, table, whole
from ..numbers import count, plain
from ..tables import MCSE_NOTE
from ..view import AnalysisKey, Columns, Row, View, exact, grouped, shown
from ..words import as_mathematics, capital, figure_name

EXAMPLES, MOST_EXAMPLE_ROWS, MOST_LISTED = 3, 12, 12
_CHECKS = {"definition": "Definition", "limit": "One very large trial"}
_VERDICTS = {"reversed": "opposite sign", "unavailable": "could not be made"}


def verification(view: View) -> Iterator[Block]:
    yield from section("Checks before the run", _preflight(view))
    yield from section("Simulated against exact", _against_exact(view))
    yield from section("The engines against the PyMC model", [*_densities(view), *_audits(view)])
    yield from section("Example replicates" if view.imported else "Example trials", _examples(view))


def compared_with_exact(view: View) -> list[Row]:
    """A truth, and the size of a trial that cannot stop early, are given and prove nothing."""
    rows = (row for row in view.rows if view.study.looks or row.quantity != "sample_size")
    return [row for row in rows if math.isfinite(row.exact + row.value) and row.measure != "truth"]


def agreement(view: View) -> str:
    """One sentence on simulated against exact; empty if there is no exact value."""
    if not (rows := compared_with_exact(view)):
        return ""
    if wrong := view.disagreements:
        first = wrong[0]
        return (
            f"{len(wrong):,} of the {count(len(rows), 'figure')} with an exact value differ from it by more "
            "than chance allows, among them the "
            f"{figure_name(view, first.quantity, first.measure)}{view.place(*first.cell)}. This points to "
            "an error, and these results should not be relied on."
        )
    every = f"all {len(rows):,} comparisons" if len(rows) > 1 else "the one comparison"
    return f"The simulation agrees with the exact value, to within chance, in {every}."


def _preflight(view: View) -> Iterator[Block]:
    records = view.records("preflight")
    by_check = grouped(records, lambda each: each["check"])
    leads = {
        "definition": "Each stated truth was compared with its definition in the generated population",
        "limit": "To separate a wrong estimand, scale or sign from finite-sample bias, each analysis's "
        "estimate in one very large trial was compared with the truth",
    }
    for check, its in by_check.items():
        agree = sum(each["verdict"] == "agrees" for each in its)
        unmade = sum(each["verdict"] == "unavailable" for each in its)
        made = len(its) - unmade
        outcome = f"they agree in {agree:,} of {count(made, 'comparison')}"
        outcome = {0: "no comparison was possible", 1: "they agree" if agree else "they differ"}.get(
            made, outcome
        )
        checked = len({each["scenario"] for each in its})
        outcome += f", made in {checked:,} of the scenarios" * (made > 1 and checked < len(view.scenarios))
        yield Paragraph(
            f"{leads[check]}: {outcome}" + f", and {unmade:,} could not be made" * bool(unmade and made) + "."
        )
    many = len(records) > MOST_LISTED
    rows = (
        {"Check": _CHECKS[each["check"]], "Estimand": each["quantity"] * (len(view.estimands) > 1)}
        | view.where(each["scenario"], each["analysis"])
        | {"Truth": known(each["truth"]), "Found": _with_error(each, "value", "error")}
        | {"Result": _VERDICTS.get(each["verdict"]) or each["verdict"]}
        for its in by_check.values()
        for each in its
        if not (many and each["verdict"] == "agrees")
    )
    caption = "Checks before the run" + " that did not show agreement" * many + "."
    note = "Standard errors are in brackets." * any(each["error"] > 1e-12 for each in records)
    yield from table("preflight", caption, rows, note)


def _against_exact(view: View) -> Iterator[Block]:
    if not (rows := compared_with_exact(view)):
        return
    yield Paragraph([agreement(view), " ", Ref("exact"), " shows the widest gap for each kind of figure."])
    kinds = grouped(rows, lambda row: (row.measure, row.quantity.partition("[")[0].partition("@")[:2]))
    widest: list[tuple[Row, float]] = [(max(its, key=_gap), len(its)) for its in kinds.values()]
    widest += [(row, math.nan) for row in view.disagreements if row not in dict(widest)]
    records = (
        {"Figure": capital(figure_name(view, row.quantity, row.measure)), "Compared": whole(compared)}
        | view.where(*row.cell)
        | {"Simulated": shown(row), "Exact": exact(row), "Gap in MCSEs": Value(f"{_gap(row):.1f}", _gap(row))}
        | {"Replicates used": whole(row.used), "Beyond chance": "yes" * (row in view.disagreements)}
        for row, compared in widest
    )
    note = MCSE_NOTE + " The widest of many gaps is expected to be 2 or 3 MCSEs"
    note += ", and more for a median or percentile of discrete data, which moves in steps."
    yield from table("exact", "Simulated figures beside their exact values.", records, note)


def _gap(row: Row) -> float:
    """In MCSEs. A rate's is taken from its exact value, since a simulated rate of 0 has none."""
    is_rate = row.measure in ("rate", "coverage")
    error = math.sqrt(max(row.exact * (1 - row.exact), 1 / row.used) / row.used) if is_rate else row.mcse
    return abs(row.value - row.exact) / error if error > 1e-9 * abs(row.value) else 0.0


def _densities(view: View) -> Iterator[Block]:
    if records := view.records("densities"):
        yield Paragraph(
            "The conjugate engine's log posterior density must equal the PyMC model's, up to a constant. "
            "They were compared on "
            f"{count(sum(each['replicates'] for each in records), 'simulated trial')}, and the largest "
            f"discrepancy was {plain(max(each['discrepancy'] for each in records), 2)}."
        )


def escalated(view: View) -> dict[AnalysisKey, int]:
    """For each cell under importance sampling, the fits that another engine had to answer."""
    found = {}
    for cell, entry in view.cells.items():
        if entry.engine == "importance":
            engines = view.stored(cell, ["fit.engine"], view.scenarios[cell[0]].replicates)["fit.engine"]
            found[cell] = int((~engines.dropna().isin([entry.engine, ""])).sum())
    return found


def _audits(view: View) -> Iterator[Block]:
    if passed_on := escalated(view):
        passed = sum(passed_on.values())
        total = sum(view.scenarios[scenario].replicates for scenario, _ in passed_on)
        yield Paragraph(
            "Every importance-sampling fit was checked by its Pareto k and effective sample size, and went "
            f"to NUTS if a check was not met. That happened to {count(passed) if passed else 'none'} of the "
            f"{count(total, 'fit')}."
        )
    records = []
    for each in view.records("audits"):
        cell = (each["scenario"], each["analysis"])
        records.append(
            {"Compared": as_mathematics(each["quantity"])}
            | view.where(*cell)
            | {"Stage": each["stage"], "Data sets": whole(each["replicates"])}
            | {"Engine error": _with_error(each, "difference", "difference_se")}
            | {"MCSE of the bias": _rounded(view.get(cell, each["quantity"], "bias").mcse)}
            | {"Posterior SD": _rounded(each["posterior_sd"]), "Worst fit": _rounded(each["worst"])}
            | {
                "Agrees": "yes" if each["agrees"] else "no",
                "Fits sent to NUTS": whole(passed_on.get(cell, math.nan)),
            }
        )
    note = (
        "Engine error is the mean of the fast engine's answer minus that of NUTS on the same data sets, with "
        "its standard error. The worst fit is the largest single difference, in its own errors. A scenario "
        "that fails its pilot or its audit is run with NUTS."
    )
    yield from table("audits", "The fast engine against NUTS.", records, note)


def _examples(view: View) -> Iterator[Block]:
    labels = list(view.scenarios)
    cells = [cell for cell in view.cells if cell[0] in (labels[0], labels[-1])][:MOST_EXAMPLE_ROWS]
    estimated = (row for row in view.each(view.estimands, "mean") if row.used and row.cell in cells)
    first = {row.cell: row.quantity for row in reversed(list(estimated))}
    estimands, rules = list(dict.fromkeys(first.values())), view.rules[:3]
    if not first:
        return
    headings = {
        "truth": "Truth",
        "estimate": "Estimate",
        "se": "SE",
        "low": "Lower limit",
        "high": "Upper limit",
    }
    records: list[Columns] = []
    for cell in cells:
        name = first.get(cell, estimands[0])
        columns = ["replicate", "status", "sample_size", *(f"{name}.{part}" for part in headings), *rules]
        for row in view.stored(cell, columns, min(EXAMPLES, MOST_EXAMPLE_ROWS // len(cells))).to_dict(
            "records"
        ):
            record = view.where(*cell) | {"Estimand": name * (len(estimands) > 1)}
            record["Replicate"] = whole(row["replicate"])
            record["Participants"] = whole(row["sample_size"] if view.study.looks else math.nan)
            for part, heading in headings.items():
                record[heading] = known(row[f"{name}.{part}"], row[f"{name}.se"] / 10)
            record |= {f"“{rule}”": {True: "yes", False: "no"}.get(row[rule], "") for rule in rules}
            records.append(record | {"Fit": row["status"].replace("_", " ") * (row["status"] != "ok")})
    which = " of the first and last scenarios" * (len(labels) > 1)
    subject = estimands[0] if len(estimands) == 1 and "[" in estimands[0] else view.naming(estimands)
    note = "Each row is one trial, not an average. SE is the analysis's own posterior SD or standard error."
    caption = [f"The first replicates{which}, with their estimates of ", subject, "."]
    yield from table("examples", caption, records, note)


def _with_error(record: Record, value: str, error: str) -> Value:
    return simulated(record[value], record[error]) if record[error] > 1e-12 else known(record[value])


def _rounded(number: float) -> Value:
    return Value(plain(number, 2), number)
