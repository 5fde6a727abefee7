"""Evidence that the simulation itself is right."""

import math
from collections.abc import Iterator

from ...results.quantities import Quantity
from ..document import Block, Columns, Paragraph, Ref, Value, known, only_if, section, simulated, table, whole
from ..figures.stages import example_paths
from ..findings.checks import agreement, compared_with_exact
from ..grouping import grouped
from ..numbers import count, plain
from ..printed import exact, shown
from ..rows import (
    AnalysisKey,
    Row,
    stem,
)
from ..tables import MCSE_NOTE
from ..view import View
from ..words import WEIGHTED_ENGINES, as_mathematics, as_written, capital, figure_name, naming

EXAMPLES, MOST_EXAMPLE_ROWS, MOST_LISTED = 3, 12, 12
_CHECKS = {"definition": "Definition", "limit": "One very large trial"}
_VERDICTS = {"reversed": "opposite sign", "unavailable": "could not be made"}


def verification(view: View) -> Iterator[Block]:
    """Write the part on the run's checks of itself."""
    yield from section("Checks before the run", _preflight(view))
    yield from section("Simulated against exact", _against_exact(view))
    yield from section("The engines against the PyMC model", [*_densities(view), *_audits(view)])
    yield from section("Predictions against refits", _prediction_audits(view))
    title = "Example replicates" if view.imported else "Example trials"
    yield from section(title, [*_examples(view), *example_paths(view)])


def _preflight(view: View) -> Iterator[Block]:
    """Report the checks of truths and large-sample limits. Of many, list only those that did not agree."""
    records = view.tables.preflight
    by_check = grouped(records, lambda check: check.check)
    leads = {
        "definition": "Each stated truth was compared with its definition in the generated population",
        "limit": "To separate a wrong estimand, scale or sign from finite-sample bias, each analysis's "
        "estimate in one very large trial was compared with the truth",
    }
    for kind, checks in by_check.items():
        agree = sum(check.verdict == "agrees" for check in checks)
        unmade = sum(check.verdict == "unavailable" for check in checks)
        made = len(checks) - unmade
        if made == 0:
            outcome = "no comparison was possible"
        elif made == 1:
            outcome = "they agree" if agree else "they differ"
        else:
            outcome = f"they agree in {agree:,} of {count(made, 'comparison')}"
        checked = len({check.scenario for check in checks})
        if made > 1 and checked < len(view.scenarios):
            outcome += f", made in {checked:,} of the scenarios"
        yield Paragraph(
            f"{leads[kind]}: {outcome}"
            + only_if(unmade and made, f", and {unmade:,} could not be made")
            + "."
        )
    if all(check.verdict == "unavailable" for check in records):
        return
    many = len(records) > MOST_LISTED
    rows = (
        {"Check": _CHECKS[check.check], "Estimand": only_if(len(view.estimands) > 1, check.quantity)}
        | view.grid.where(check.scenario, check.analysis)
        | {"Truth": known(check.truth), "Found": _with_error(check.value, check.error)}
        | {"Result": _VERDICTS.get(check.verdict) or check.verdict}
        for checks in by_check.values()
        for check in checks
        if not (many and check.verdict == "agrees")
    )
    caption = "Checks before the run" + only_if(many, " that did not show agreement") + "."
    note = only_if(any(check.error > 1e-12 for check in records), "Standard errors are in brackets.")
    yield from table("preflight", caption, rows, note)


def _against_exact(view: View) -> Iterator[Block]:
    """Tabulate the widest gap for each kind of figure, and every gap that is beyond chance."""
    rows = compared_with_exact(view)
    if not rows:
        return
    yield Paragraph([agreement(view), " ", Ref("exact"), " shows the widest gap for each kind of figure."])
    kinds = grouped(rows, lambda row: (row.measure, _kind_of(row.decoded)))
    widest: list[tuple[Row, float]] = [(max(alike, key=_gap), len(alike)) for alike in kinds.values()]
    widest += [(row, math.nan) for row in view.disagreements if row not in dict(widest)]
    records = (
        {"Figure": capital(figure_name(view, row.quantity, row.measure)), "Compared": whole(compared)}
        | view.grid.where(*row.key)
        | {"Simulated": shown(row), "Exact": exact(row), "Gap in MCSEs": Value(f"{_gap(row):.1f}", _gap(row))}
        | {"Replicates used": whole(row.used), "Beyond chance": only_if(row in view.disagreements, "yes")}
        for row, compared in widest
    )
    note = MCSE_NOTE + " The widest of many gaps is expected to be 2 or 3 MCSEs"
    note += ", and more for a median or percentile of discrete data, which moves in steps."
    yield from table("exact", "Simulated figures beside their exact values.", records, note)


def _kind_of(quantity: Quantity) -> tuple[str, bool]:
    """Tell kinds of figure apart: by name, and by whether they are about one look or the whole trial."""
    return quantity.name, quantity.look is not None


def _gap(row: Row) -> float:
    """Return |simulated - exact| in MCSEs.

    A simulated rate of 0 has no MCSE, so a rate's is sqrt(p (1 - p) / R) at its exact value p, and at least 1
    / R.
    """
    is_rate = row.measure in ("rate", "coverage")
    error = math.sqrt(max(row.exact * (1 - row.exact), 1 / row.used) / row.used) if is_rate else row.mcse
    return abs(row.value - row.exact) / error if error > 1e-9 * abs(row.value) else 0.0


def _densities(view: View) -> Iterator[Block]:
    """Report the comparison of the conjugate engine's log density with PyMC's."""
    records = view.tables.densities
    if records:
        yield Paragraph(
            "The conjugate engine's log posterior density must equal the PyMC model's, up to a constant. "
            "They were compared on "
            f"{count(sum(check.replicates for check in records), 'simulated trial')}, and the largest "
            f"discrepancy was {plain(max(check.discrepancy for check in records), 2)}."
        )


def _escalated(view: View) -> dict[AnalysisKey, int]:
    """Count the fits that importance sampling passed to another engine, wherever it was used."""
    counts = {}
    for key, entry in view.entries.items():
        if entry.engine in WEIGHTED_ENGINES:
            engines = view.stored(key, ["fit.engine"], view.scenarios[key[0]].replicates)["fit.engine"]
            counts[key] = int((~engines.dropna().isin([entry.engine, ""])).sum())
    return counts


def _audits(view: View) -> Iterator[Block]:
    """Report the checks of importance sampling, and its comparison with NUTS."""
    passed_on = _escalated(view)
    if passed_on:
        passed = sum(passed_on.values())
        total = sum(view.scenarios[scenario].replicates for scenario, _ in passed_on)
        yield Paragraph(
            "Every importance-sampling fit was checked by its Pareto k and effective sample size, and went "
            f"to NUTS if a check was not met. That happened to {count(passed) if passed else 'none'} of the "
            f"{count(total, 'fit')}."
        )
    records = []
    for audit in view.tables.audits:
        key = (audit.scenario, audit.analysis or "")
        records.append(
            {"Compared": as_mathematics(audit.quantity)}
            | view.grid.where(*key)
            | {"Stage": audit.stage, "Data sets": whole(audit.replicates)}
            | {"Engine error": _with_error(audit.difference, audit.difference_se)}
            | {"MCSE of the bias": _rounded(view.get(key, audit.quantity, "bias").mcse)}
            | {"Posterior SD": _rounded(audit.posterior_sd), "Worst fit": _rounded(audit.worst)}
            | {
                "Agrees": "yes" if audit.agrees else "no",
                "Fits sent to NUTS": whole(passed_on.get(key, math.nan)),
            }
        )
    note = (
        "Engine error is the mean of the fast engine's answer minus that of NUTS on the same data sets, with "
        "its standard error. The worst fit is the largest single difference, in its own errors. A scenario "
        "that fails its pilot or its audit is run with NUTS."
    )
    yield from table("audits", "The fast engine against NUTS.", records, note)


def _prediction_audits(view: View) -> Iterator[Block]:
    """Report the comparison of predictions by reweighting with those that refit each future."""
    records = (
        {"Compared": as_written(audit.quantity)}
        | view.grid.where(audit.scenario, audit.analysis)
        | {"Data sets": whole(audit.replicates), "Futures": whole(audit.futures)}
        | {"Difference": _with_error(audit.difference, audit.difference_se)}
        | {"Share judged differently": _rounded(audit.discordant)}
        | {
            "Agrees": "yes" if audit.agrees else "no",
            "The run used": "reweighting" if audit.agrees else "refits",
        }
        for audit in view.tables.prediction_audits
    )
    note = (
        "The difference is the share of futures in which the decision holds by reweighting the look's "
        "posterior, minus that by fitting the same futures afresh, with its standard error."
    )
    yield from table("prediction-audits", "Predictive probabilities against nested refits.", records, note)


def _examples(view: View) -> Iterator[Block]:
    """Tabulate the first few replicates of the first and last scenarios."""
    labels = list(view.scenarios)
    keys = [key for key in view.entries if key[0] in (labels[0], labels[-1])][:MOST_EXAMPLE_ROWS]
    estimated = (row for row in view.rows_of(view.estimands, "mean") if row.used and row.key in keys)
    first = {row.key: row.quantity for row in reversed(list(estimated))}
    keys = [key for key in keys if key in first or view.schedules.spec(key[1]).estimates]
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
    for key in keys:
        name = first.get(key, estimands[0])
        columns = ["replicate", "status", "sample_size", *(f"{name}.{part}" for part in headings), *rules]
        for row in view.stored(key, columns, min(EXAMPLES, MOST_EXAMPLE_ROWS // len(keys))).to_dict(
            "records"
        ):
            record = view.grid.where(*key) | {"Estimand": only_if(len(estimands) > 1, name)}
            record["Replicate"] = whole(row["replicate"])
            record["Participants"] = whole(row["sample_size"] if view.schedules.size_varies else math.nan)
            for part, heading in headings.items():
                record[heading] = known(row[f"{name}.{part}"], row[f"{name}.se"] / 10)
            record |= {f"“{rule}”": {True: "yes", False: "no"}.get(row[rule], "") for rule in rules}
            records.append(record | {"Fit": only_if(row["status"] != "ok", row["status"].replace("_", " "))})
    which = only_if(len(labels) > 1, " of the first and last scenarios")
    subject = (
        estimands[0]
        if len(estimands) == 1 and stem(estimands[0]) != estimands[0]
        else naming(view, estimands)
    )
    note = "Each row is one trial, not an average. SE is the analysis's own posterior SD or standard error."
    caption = [f"The first replicates{which}, with their estimates of ", subject, "."]
    yield from table("examples", caption, records, note)


def _with_error(value: float, error: float) -> Value:
    """Print a value with its standard error, unless that is mere rounding."""
    return simulated(value, error) if error > 1e-12 else known(value)


def _rounded(number: float) -> Value:
    return Value(plain(number, 2), number)
