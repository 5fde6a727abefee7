"""Propensity diagnostics: population balance, distributions, detection and false alarms, and support."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ...diagnostics.balance import EXTREME
from ...study.language.expression import text
from ...study.language.latex import condition, latex
from ...study.schema import Candidate
from ...study.weighting import FLAGGED, UNFLAGGED
from ..candidates import KINDS, LARGE, WORSE, Candidates, integrated, term_of
from ..document import (
    Block,
    Bullets,
    Code,
    Math,
    Paragraph,
    Rich,
    Strong,
    Value,
    known,
    listed,
    section,
    simulated,
    table,
    whole,
)
from ..figures import propensity as figures
from ..numbers import to_mcse
from ..tables import MCSE_NOTE, notes
from ..view import AnalysisKey, Columns, Row, View, grouped, shown
from ..words import capital, diagnostic, measure

MOST_TERM_COLUMNS = 6
_TARGETS = {
    "ate": ("everyone", r"A/q + (1 - A)/(1 - q)"),
    "att": ("the treated", r"A + (1 - A)\,q/(1 - q)"),
    "atc": ("the controls", r"A\,(1 - q)/q + (1 - A)"),
    "overlap": ("the overlap population", r"A\,(1 - q) + (1 - A)\,q"),
}
_SDS = {
    "marginal": "the unweighted SD of all participants",
    "pooled": "the root of the mean of the two arms' unweighted variances",
    "treated": "the unweighted SD of the treated",
    "control": "the unweighted SD of the controls",
    "none": "1, so it is a plain difference",
}


def propensity(view: View) -> Iterator[Block]:
    if not (found := Candidates.of(view)):
        return
    yield from _candidates(found)
    yield from section("Balance in the population", _population(found))
    yield from section("Diagnostics across replicates", _distributions(found))
    yield from section("Detection and false alarms", _flags(found))
    yield from section("Other thresholds", _thresholds(found))
    yield from section("Positivity and support", _positivity(found))
    yield from section("The cohort itself", _observed(found))


def _candidates(found: Candidates) -> Iterator[Block]:
    weighting = found.weighting
    whom, formula = _TARGETS[weighting.target]
    yield Paragraph(
        [
            "Each candidate gives a probability ",
            Math("q"),
            " of treatment ",
            Math("A"),
            " (here ",
            listed(map(Code, weighting.treatment)),
            f"), and weights each arm to resemble {whom}: ",
            Math(f"W = {formula}"),
            ". The weights of the treatments multiply" * (len(weighting.treatment) > 1),
            ". A standardised mean difference (SMD) is the weighted mean of the treated minus that of the "
            f"controls, over {_SDS[weighting.sd]}.",
            [" Only participants for whom ", Math(condition(weighting.rows)), " are analysed."]
            if weighting.rows
            else "",
        ]
    )
    yield Bullets(
        [_described(found, name, weighting.candidates.get(name, Candidate())) for name in found.kinds]
    )
    own: list[Rich] = [
        [Strong(name), " is ", Code(text(node))] for name, node in weighting.diagnostics.items()
    ]
    own += [[Strong(name), " is raised if ", Code(text(node))] for name, node in weighting.flags.items()]
    if own:
        yield Paragraph("The study's own diagnostics and flags:")
        yield Bullets(own)


def _described(found: Candidates, name: str, candidate: Candidate) -> Rich:
    def terms(formulas: str | Mapping[str, str] | None) -> Rich:
        if isinstance(formulas, Mapping):
            return listed([Code(formula), " for ", Code(of)] for of, formula in formulas.items())
        return Code(formulas or "")

    words: list[Rich] = [Strong(name)]
    if candidate.probability:
        words += [" states the probability as ", Math(latex(candidate.probability)), ", and fits nothing."]
    elif candidate.fit is None:
        words += [" uses the true probability, and fits nothing."]
    else:
        how = (
            "refitted in every replicate"
            if candidate.refit
            else "held at the coefficients that it converges to"
        )
        words += [" is an unpenalised logistic regression on ", terms(candidate.fit), f", {how}."]
    if candidate.numerator is not None:
        words += [" Its weights are stabilised by a model on ", terms(candidate.numerator), "."]
    if candidate.truncate:
        low, high = candidate.truncate
        words += [f" Its weights are truncated at their {low:g} and {high:g} quantiles."]
    if candidate.rows:
        words += [" It analyses those for whom ", Math(condition(candidate.rows)), "."]
    if found.kinds[name] == "fitted" and found.view.estimands:
        fixed = (candidate.se or found.weighting.se) == "fixed"
        words += [f" Its standard errors {'treat the weights as known' if fixed else 'allow for the fit'}."]
    return words


def _population(found: Candidates) -> Iterator[Block]:
    view = found.view
    yield Paragraph(
        "With no sampling noise, the true probabilities balance every term that precedes treatment. A "
        "candidate is correct in a scenario if its scores converge to them and, in that limit, no weight is "
        "truncated. A wrong one may still balance some terms."
    )
    balance = grouped(view.records("population"), lambda x: (x["scenario"], x["analysis"]))
    limits = grouped(view.records("coefficients"), lambda x: (x["scenario"], x["analysis"]))
    records: dict[str, Columns] = {}
    coefficients: dict[str, Columns] = {}
    for cell in found.cells:
        smds = [each for each in balance.get(cell, []) if each["quantity"] in found.terms]
        columns: Columns = {"Correct": {True: "yes", False: "no", None: "not known"}[found.correct[cell]]}
        if len(found.terms) <= MOST_TERM_COLUMNS:
            columns |= {f"SMD of {term_of(x['quantity'])}": integrated(x["value"], x["error"]) for x in smds}
        elif worst := max(smds, key=lambda each: abs(each["value"]), default=None):
            columns["Largest SMD"] = integrated(worst["value"], worst["error"])
            columns["Its term"] = term_of(worst["quantity"]) * (worst["value"] != 0)
        _add_once(records, found, cell, columns)
        if cell in limits:
            spelt = (
                f"{_coefficient(x['quantity'])}: {integrated(x['value'], x['error']).text}"
                for x in limits[cell]
            )
            _add_once(coefficients, found, cell, {"Coefficients": "; ".join(spelt)})
    note = "A figure found by integration has its standard error in brackets. The others are exact."
    if not balance:
        note = "Each trial draws its own population, so there is no one population balance."
    yield from table("population", "Each candidate in the population.", records.values(), note)
    caption = "The coefficients that each regression converges to."
    yield from table("limits", caption, coefficients.values())
    yield from figures.love_plot(found)


def _coefficient(term: str) -> str:
    name, _, treatment = term.partition("@")
    return ("intercept" if name == "1" else name) + f" for {treatment}" * bool(treatment)


def _add_once(records: dict[str, Columns], found: Candidates, cell: AnalysisKey, columns: Columns) -> None:
    """Scenarios that differ in n alone have one population, and one row."""
    where = found.where(cell)
    where.pop(Math("n"), None)
    records.setdefault(repr(where | columns), where | columns)


def _distributions(found: Candidates) -> Iterator[Block]:
    view = found.view
    sizes = (f"ess_{arm}{suffix}" for suffix in _suffixes(found) for arm in ("treated", "control"))
    names = ["max_smd", "max_weight", *sizes, *found.weighting.diagnostics]
    headings = {name: capital(measure(name, "distribution")) for name in ("mean", "q05", "median", "q95")}
    for number, quantity in enumerate(names, 1):
        grid = [[view.get(cell, quantity, name) for name in headings] for cell in found.cells]
        records = (
            found.where(rows[0].cell)
            | {heading: shown(row) for heading, row in zip(headings.values(), rows, strict=True)}
            | {"Replicates used": whole(rows[0].used)}
            for rows in grid
        )
        note = notes([row for rows in grid for row in rows])
        if quantity.startswith("ess_"):
            note += (
                " The effective number in an arm is its squared total weight over its total squared weight."
            )
        yield from table(
            f"diagnostics-{number}", f"The distribution of {diagnostic(quantity, True)}.", records, note
        )


def _suffixes(found: Candidates) -> list[str]:
    treatments = found.weighting.treatment
    return [f"@{name}" * (len(treatments) > 1) for name in treatments]


def _flags(found: Candidates) -> Iterator[Block]:
    view = found.view
    if not (rows := [row for flag in found.weighting.flags for row in found.rates(flag)]):
        return
    yield Paragraph(
        "A flag's rate is a false-alarm rate where the candidate is correct, and a detection rate where it "
        "is not. These words concern the model alone: a flag on a correct model may still point to weak "
        "overlap. The oracle's rate is not that of a correct refitted model, since a fit also removes "
        "chance imbalance."
    )
    records = (
        {"Flag": row.quantity}
        | found.where(row.cell)
        | {"Reading": found.reading(row.cell), "Rate": shown(row)}
        | {"95% interval": f"{to_mcse(row.low, 0.01)}–{to_mcse(row.high, 0.01)}"}
        | {"Replicates used": whole(row.used)}
        | view.trouble(row.cell)
        for row in rows
    )
    note = (
        notes(rows) + " Intervals are Wilson's. A flag that needs the weights is unknown where they failed."
    )
    yield from table("flags", "How often each flag is raised.", records, note)
    yield from figures.flag_plots(found)

    split, biases = [], []
    for row, estimand in ((row, estimand) for estimand in view.estimands for row in rows):
        raised, quiet = (view.get(row.cell, estimand, "bias", x + row.quantity) for x in (FLAGGED, UNFLAGGED))
        biases += [raised, quiet]
        if raised.used and quiet.used:
            gap = simulated(raised.value - quiet.value, math.hypot(raised.mcse, quiet.mcse))
            split.append(
                {"Estimand": estimand * (len(view.estimands) > 1), "Flag": row.quantity}
                | found.where(row.cell)
                | {"Flagged": whole(raised.used), "Bias if flagged": shown(raised)}
                | {"Not flagged": whole(quiet.used), "Bias if not": shown(quiet), "Difference": gap}
            )
    note = notes(biases) + " A row is left out where a flag is raised always or never."
    yield from table("flag-bias", "Bias among the replicates with and without each flag.", split, note)


def _thresholds(found: Candidates) -> Iterator[Block]:
    if not found.thresholds:
        return
    by_key = grouped(found.thresholds, lambda x: (x.quantity, x.direction, x.scenario, x.analysis))
    by_alarm: dict[str, list[Columns]] = {}
    for (quantity, direction, *place), rows in sorted(by_key.items(), key=lambda each: each[0][:2]):
        its = {row.measure: row for row in rows}
        if rate := its.get("calibrated_rate"):
            limit, auc = its.get("threshold"), its.get("auc")
            by_alarm.setdefault(f"{diagnostic(quantity, True)} is {direction}", []).append(
                found.where((place[0], place[1]))
                | {
                    "Its own 5% threshold": _with_interval(limit.value, limit.low, limit.high)
                    if limit
                    else ""
                }
                | {"Threshold from": rate.reference, "Reading": rate.reading}
                | {"Rate": shown(_as_rate(rate))}
                | {"AUC": simulated(auc.value, auc.mcse) if auc else "", "Replicates used": whole(rate.used)}
            )
    yield Paragraph(
        "A threshold can be set so that a correct, refitted model passes it in 95% of samples. It holds for "
        "that model and sample size only: a model with a term for each thing to be balanced has a threshold "
        "near 0. The AUC is the chance that a candidate looks worse than that model does in another sample, "
        "so 0.5 means that no threshold tells them apart."
        if by_alarm
        else f"No {KINDS['fitted']} candidate is correct, so no threshold can be set to 5% false alarms."
    )
    note = (
        MCSE_NOTE
        + " A rate's includes the error of the threshold. Thresholds have 95% Monte Carlo intervals."
    )
    for number, (alarm, records) in enumerate(by_alarm.items(), 1):
        caption = f"How often {alarm} the threshold that gives 5% false alarms."
        yield from table(f"thresholds-{number}", caption, records, note)
    yield from figures.threshold_plots(found)


def _as_rate(row: Any) -> Row:
    figure = (row.value, row.mcse, row.low, row.high, math.nan, row.used, row.attempted, "")
    return Row(row.scenario, row.analysis, row.quantity, "rate", "all", *figure)


def _with_interval(value: float, low: float, high: float) -> Value:
    value_, low_, high_ = (to_mcse(x, (high - low) / 4) for x in (value, low, high))
    return Value(f"{value_} ({low_} to {high_})", value)


def _positivity(found: Candidates) -> Iterator[Block]:
    view, records = found.view, []
    rows: list[Row] = []
    truncates = any(candidate.truncate for candidate in found.weighting.candidates.values())
    means = {
        "score_error": "Error of the score",
        "extreme_scores": "Extreme scores",
        "outside_support": "Outside support",
    }
    for cell in found.cells:
        for suffix in _suffixes(found):
            its = {words: view.get(cell, name + suffix, "mean") for name, words in means.items()}
            its["Largest weight, 95th percentile"] = view.get(cell, "max_weight", "q95")
            its |= {"Truncated": view.get(cell, "truncated", "mean")} if truncates else {}
            rows += its.values()
            records.append(
                found.where(cell)
                | {"Treatment": suffix[1:]}
                | {words: shown(row) for words, row in its.items()}
                | {"Replicates used": whole(rows[-1].used), "Separated": whole(view.fits(cell, "separated"))}
                | {"Large weights come from": found.source_of_weights(cell)}
            )
    note = (
        f"{notes(rows)} The error is the mean absolute difference from the true probability. The next "
        f"columns are mean numbers of participants: with a score within {EXTREME} of 0 or 1, and beyond the "
        f"range of the other arm's scores. Weights are large if that percentile exceeds {LARGE} mean "
        "weights. They come from both if the oracle's are large and the candidate's clearly exceed "
        f"{WORSE} times those."
    )
    yield from table(
        "positivity", "True against estimated probabilities, and realised support.", records, note
    )
    if any(view.fits(cell, "separated") for cell in found.cells):
        yield Paragraph(
            "In a separated fit some participants have no counterpart in the other arm. It keeps its "
            "limiting weights, which are small, so a flag on large weights misses just these samples."
        )
    yield from figures.weights_plot(found)


def _observed(found: Candidates) -> Iterator[Block]:
    shown_first = (
        "max_smd",
        "smd[",
        "max_weight",
        "ess_",
        "extreme_",
        "outside_",
        *found.weighting.diagnostics,
    )
    rows = [row for row in found.view.results.observed.itertuples() if row.quantity.startswith(shown_first)]
    if rows:
        yield Paragraph(
            "Each candidate was also applied to the cohort with the treatment that it really had. A "
            "percentile near 0 or 100 says that the cohort does not look as it would if the simulated "
            "mechanism were true. With many diagnostics, a few such percentiles arise by chance."
        )
    records = (
        found.where((row.scenario, row.analysis))
        | {"Diagnostic": diagnostic(row.quantity), "Observed": known(row.observed)}
        | {"Simulated median": shown(found.view.get((row.scenario, row.analysis), row.quantity, "median"))}
        | {"Percentile": _with_interval(row.value, row.low, row.high), "Replicates used": whole(row.used)}
        | {"Note": row.note}
        for row in rows
    )
    note = "Percentiles have 95% Monte Carlo intervals, and count ties as half."
    yield from table("observed", "The cohort's own diagnostics among the simulated ones.", records, note)
