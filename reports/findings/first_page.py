"""The findings of the first page. Each function gives its sentences, or none if it has nothing to say."""

import math
from collections.abc import Callable, Iterator, Sequence
from textwrap import shorten
from typing import Any

from ...diagnostics.montecarlo import at_most, multiplier
from ...results.rows import stem
from ...study.language.distributions import RANDOM
from ...study.language.expression import calls
from ...study.schema import Precision
from ..document import Ref, Rich, Strong
from ..numbers import count, percent, plain, to_mcse
from ..sections.failures import TROUBLE, compared, depends, tally
from ..sections.methods import precision_figures
from ..sections.verification import agreement
from ..view import Row, View, best_known, grouped, is_rounding, is_unreliable, shown
from ..words import capital, estimator, figure_name, joined, prose
from .readings import POWER, TYPE_I_ERROR, reading
from .reversals import reversals

MOST_SENTENCES = 4  # of one kind; beyond that, analyses are taken together


def stated(row: Any, with_count: bool = False, digits: int = 4) -> str:
    """A figure in a sentence, with its MCSE. An exact value leads, since verdicts and rankings rest on it."""
    value, _, error = shown(row).text.partition(" (")
    error = error.rstrip("†)").replace("<\u00a0", "95% limit ").replace(">\u00a0", "95% limit ")
    details = error if "limit" in error else f"MCSE {error}"
    details += f"; {count(row.used, 'replicate')}" * with_count
    if not math.isfinite(row.exact):
        return f"{value} ({details})" if math.isfinite(row.value) else value
    simulated = f"; simulated {value}, {details}" * math.isfinite(row.value)
    return f"{plain(0 if is_rounding(row) else row.exact, digits)} (exact{simulated})"


def _errors(view: View) -> Iterator[Rich]:
    if view.disagreements:
        yield [Strong("Simulation error. "), agreement(view), _see("exact")]


def _bias(view: View) -> Iterator[Rich]:
    every = _reliable_biases(view)
    allowing = f", allowing for the {len(every):,} biases examined" * (len(every) > 1)
    for lead, rows in _by_analysis(view, "Bias", every):
        real = [row for row in rows if view.beyond_noise(row, len(every)) or _has_exact_bias(view, row)]
        noticed = sum(view.beyond_noise(row, len(every)) for row in rows)
        largest, top = (max(its, key=lambda row: abs(best_known(row))) for its in (rows, real or rows))
        which = "" if len(rows) == 1 else "largest " if top is largest else "largest clear "
        words = f"The {which}bias is {_located(view, top, rows, units=True)}"
        spread = best_known(view.get(top.cell, top.quantity, "empirical_se"))
        if real and spread > 0:
            ratio = abs(best_known(top)) / spread
            words += f", or {plain(ratio, 2) if ratio >= 0.01 else 'less than 0.01'} times the empirical SE"
        if len(rows) > 1 and all(_is_negligible(view, row) for row in rows):
            size = "0" if is_rounding(largest) else "under 0.001 times the empirical SE"
            words = f"The exact bias is {size} in {view.out_of(len(rows), rows)}"
        judged = [row for row in rows if math.isfinite(row.mcse)]
        if not judged:
            words += ". There are too few replicates to judge it."
        elif len(rows) == 1:
            words += f". The simulated bias {'exceeds' if noticed else 'is within'} Monte Carlo noise."
        elif noticed:
            words += f". The simulated bias exceeds Monte Carlo noise in {view.out_of(noticed, rows)}"
            words += f"{allowing}."
        else:
            words += f". No simulated bias exceeds Monte Carlo noise{allowing}."
        if not real and (ends := [max(-row.low, row.high) for row in judged if math.isnan(row.exact)]):
            words += f" A bias of up to {plain(max(ends), 2)} in size cannot be ruled out."
        heavy = any(map(is_unreliable, view.each(list({row.quantity for row in rows}), "bias")))
        yield [lead, words, " Unreliable means are left aside." * heavy, _see("bias")]


def _has_exact_bias(view: View, row: Row) -> bool:
    """Whether the exact bias exceeds the error of computing it, judged in empirical SEs so in any units."""
    spread = best_known(view.get(row.cell, row.quantity, "empirical_se"))
    return abs(row.exact) > 1e-6 * (spread if spread > 0 else 1)


def _is_negligible(view: View, row: Row) -> bool:
    return abs(row.exact) < 0.001 * best_known(view.get(row.cell, row.quantity, "empirical_se"))


def _reliable_biases(view: View) -> list[Row]:
    return [row for name in view.estimands for row in view.find(name, "bias") if not is_unreliable(row)]


def _contrasts(view: View) -> Iterator[Rich]:
    sound = (row for row in view.contrasts if row.measure == "bias" and not (row.scenario or row.note))
    by_name = grouped((row for row in sound if not math.isnan(row.z)), lambda row: row.name)
    for number, (name, entry) in enumerate(view.study.combine.items(), 1):
        if entry.contrast and (its := by_name.get(name)):
            row = max(its, key=lambda row: abs(row.z))
            group = view.in_words(dict(row.levels))
            words = f"The {'clearest ' * (len(its) > 1)}difference in the "
            words += f"{figure_name(view, row.quantity, 'bias')} is "
            words += f"{stated(row, True)}{view.under(row.analysis)}{f' at {group}' * bool(group)}. "
            words += "The simulated difference is "
            noise = "beyond" if view.beyond_noise(row, len(its)) else "not clearly beyond"
            words += f"{abs(row.z):.2f} MCSEs, which is {noise} Monte Carlo noise."
            yield [Strong(f"Contrast “{name.replace('_', ' ')}”. "), words, _see(f"bias-combined-{number}")]


def _unreliable(view: View) -> Iterator[Rich]:
    for name, elements in grouped(view.estimands, stem).items():
        rows = [row for each in elements for row in view.each([each], "bias") if row.used]
        if heavy := [row for row in rows if is_unreliable(row)]:
            where = view.place(*heavy[0].cell) if len(heavy) == 1 else f" in {view.out_of(len(heavy), rows)}"
            words = f"The estimates or posteriors of {name} have so heavy a tail{where} that a mean may not "
            words += "exist. The bias there cannot be trusted, whatever its MCSE. Judge by the median"
            means = any(estimator(view, row.analysis) == "posterior mean" for row in heavy)
            words += ", and consider the posterior median as the estimator." if means else "."
            yield [Strong("Unreliable means. "), words, _see("medians")]


def _coverage(view: View) -> Iterator[Rich]:
    rows = [row for name in view.estimands for row in view.find(name, "coverage")]
    if not rows:
        return
    level = view.study.level
    short = sum(  # the binomial tail is exact for independent replicates; the interval allows for clusters
        row.high < level and at_most(round(row.value * row.used), row.used, level) < 0.025 / len(rows)
        for row in rows
    )
    lowest = _located(view, min(rows, key=best_known), rows, named=False)
    words = f"The {'lowest ' * (len(rows) > 1)}coverage of the {plain(100 * level)}% intervals is {lowest}. "
    if all(math.isfinite(row.exact) for row in rows):
        below = sum(row.exact < level - 0.0005 for row in rows)
        if below and len(rows) > 1:
            words += f"It is below the nominal level in {view.out_of(below, rows)}."
    elif len(rows) == 1:
        words += f"That is {'' if short else 'not '}below the nominal level by more than Monte Carlo noise."
    elif short:
        words += f"Coverage falls short by more than Monte Carlo noise in {view.out_of(short, rows)}."
    else:
        words += f"No shortfall exceeds Monte Carlo noise, allowing for the {len(rows):,} examined."
    yield [Strong("Coverage. "), words.rstrip(), _see("coverage")]


def _rates(view: View) -> Iterator[Rich]:
    every = [row for rule in view.rules for row in view.find(rule, "rate")]
    for lead, rows in _by_analysis(view, "Rule", every):
        kinds = grouped(rows, lambda row: reading(view, row))
        sentences = []
        for kind in (kind for kind in (TYPE_I_ERROR, POWER, "") if kind in kinds):
            low, high = (pick(kinds[kind], key=best_known) for pick in (min, max))
            least, most = (_located(view, row, rows) for row in (low, high))
            subject = f"Its {kind or 'rate'}" + " elsewhere" * (not kind and len(kinds) > 1)
            if len(kinds[kind]) == 1:
                sentences.append(f"{subject} is {most}.")
            elif plain(best_known(low)) == plain(best_known(high)):
                row = min(kinds[kind], key=lambda row: (math.isfinite(row.exact), row.used))
                value = f"{plain(row.exact)} (exact)" if math.isfinite(row.exact) else stated(row, True)
                sentences.append(f"{subject} is {value} throughout.")
            elif kind == TYPE_I_ERROR:
                sentences.append(f"Its highest {kind} is {most}.")
            else:
                sentences.append(f"{subject} ranges from {least} to {most}.")
        yield [lead, " ".join(sentences), _see("rates")]


def _sample_size(view: View) -> Iterator[Rich]:
    rows = view.find("sample_size", "mean")
    if rows and view.study.looks and any(view.find(rule, "rate") for rule in view.rules):
        least, most = (_located(view, pick(rows, key=best_known), rows) for pick in (min, max))
        words = f"is {least}" if least == most else f"ranges from {least} to {most}"
        yield [Strong("Sample size. "), f"The mean number of participants {words}.", _see("sample-size")]


def _failures(view: View) -> Iterator[Rich]:
    troubled = [cell for cell in view.cells if view.fits(cell, *TROUBLE)]
    if not troubled:
        yield [Strong("Failures. "), tally(view)]
        return
    words = tally(view)
    worst = min((view.get(cell, "converged", "rate") for cell in troubled), key=lambda row: row.value)
    if len(view.cells) > 1 and any(view.get(cell, "converged", "rate").value for cell in view.cells):
        words += f" The worst case is {view.fits(worst.cell, *TROUBLE):,} of "
        words += f"{worst.attempted:,}{view.place(*worst.cell)}."
    causes = grouped((row for row in view.audit["cause"] if row.status != "ok"), lambda row: row.quantity)
    cause = max(causes, key=lambda name: sum(row.fits for row in causes[name]))
    logged = view.results.convergence["reason"].dropna().unique()
    reasons = {x.partition("\n")[0] for x in logged if x.startswith(cause)}  # a traceback may follow
    cause = shorten(reasons.pop(), 200, placeholder="…") if len(reasons) == 1 else cause
    words += f" The {'commonest ' * (len(causes) > 1)}cause is “{prose(cause)}”."
    if related := [row for row in view.audit["dependence"] if depends(view, row)]:
        row = max(related, key=lambda row: abs(row.value) / (row.mcse or 1))
        words += " The fits with trouble differ from the others in the "
        words += f"{compared(row)}{view.place(row.scenario, row.analysis)}"
        words += ", so leaving them out would change the question."
    moved = [
        (abs(kept.value - row.value) / row.mcse, row, kept)
        for row in (*view.each(view.estimands, "bias"), *view.each(view.rules, "rate"))
        if row.mcse > 0 and (kept := view.get(row.cell, row.quantity, row.measure, "converged")).used >= 30
    ]
    if moved and (most := max(moved, key=lambda each: each[0]))[0] > 2:
        _, row, kept = most
        words += f" Among converged fits alone, the {figure_name(view, row.quantity, row.measure)}"
        words += f"{view.place(*row.cell)} moves from {stated(row)} to {stated(kept, True)}."
    yield [Strong("Failures. "), words, _see("failures")]


def _reversals(view: View) -> Iterator[Rich]:
    if found := reversals(view):
        name, rows = found[0]
        others = view.setting(rows[0].scenario, [each for each in view.varying if each != name])
        steps = joined([f"{stated(row)} at {view.setting(row.scenario, [name])}" for row in rows])
        words = f"The {figure_name(view, rows[0].quantity, rows[0].measure)}{view.under(rows[0].analysis)} "
        words += f"reverses abruptly{f' where {others}' * bool(others)}: it is {steps}. "
        words += f"The grid has {len(found):,} such reversals. " * (len(found) > 1)
        words += "Unless that is expected, check the generating values, the rule and the fits there."
        yield [Strong("Reversal. "), words]


def _preflight(view: View) -> Iterator[Rich]:
    off = [each for each in view.records("preflight") if each["verdict"] in ("differs", "reversed")]
    for check, its in grouped(off, lambda each: each["check"]).items():
        each = max(its, key=lambda each: abs(each["value"] - each["truth"]))
        found = to_mcse(each["value"], each["error"])
        found += f" (SE {to_mcse(each['error'], each['error'])})" * (each["error"] > 0)
        where = view.place(each["scenario"], each["analysis"])
        title, subject, meaning = (
            "Truth in doubt. ",
            "By its definition, the value",
            "One of the two is wrong.",
        )
        if check == "limit":
            title, subject = "Large-sample limit. ", "In one very large trial the estimate"
            meaning = _meaning_of_limit(view)
            if not view.named:
                setting = view.setting(each["scenario"], [name for name in view.varying if name != "n"])
                where = view.under(each["analysis"]) + f" at {setting}" * bool(setting)
        words = f"{subject} of {each['quantity']} is {found}{where}, "
        words += f"against a truth of {plain(each['truth'])}. "
        words += f"That is the widest of {len(its):,} such gaps. " * (len(its) > 1)
        yield [Strong(title), words + meaning, _see("preflight")]


def _engines(view: View) -> Iterator[Rich]:
    if refused := {(x["scenario"], x["analysis"]) for x in view.records("audits") if not x["agrees"]}:
        kept = sum(view.cells[cell].engine != "nuts" for cell in refused)
        words = f"The fast engine disagreed with NUTS in {count(len(refused), 'case')}"
        words += f", and its results stand in {kept:,}." if kept else ", where NUTS was used instead."
        yield [Strong("Engine. "), words, _see("audits")]


def _verification(view: View) -> Iterator[Rich]:
    if not view.disagreements and (words := agreement(view)):
        yield [Strong("Verification. "), words, _see("exact")]


def _meaning_of_limit(view: View) -> str:
    """More participants do not average out what a trial draws once, such as its clusters' effects."""
    drawn = [f"“{name}”" for name, node in view.study.parameters.items() if calls(node, *RANDOM)]
    if drawn:
        return f"That trial has a single draw of {joined(drawn)}, so the gap may be chance and not a bias."
    return "A larger trial would not remove this bias."


def _more_replicates(view: View) -> Iterator[Rich]:
    words = []
    if isinstance(target := view.study.replicates, Precision):
        rows = precision_figures(view, target)
        if (row := max(rows, key=lambda row: row.mcse, default=None)) and row.mcse > target.mcse:
            words.append(
                f"The {figure_name(view, row.quantity, row.measure)}{view.place(*row.cell)} has an MCSE of "
                f"{plain(row.mcse, 2)}; the target of {plain(target.mcse)} needs {_needed(row, target.mcse)}."
            )
    every = _reliable_biases(view)
    doubtful = [
        row
        for row in every
        if math.isnan(row.exact)
        and row.mcse > 0
        and view.beyond_noise(row, 1)
        and not view.beyond_noise(row, len(every))
    ]
    if doubtful:
        row = max(doubtful, key=lambda row: abs(row.value) / row.mcse)
        wanted = abs(row.value) / (multiplier(math.inf, 0.025 / len(every)) + multiplier(math.inf, 0.1))
        words.append(
            f"The {figure_name(view, row.quantity, 'bias')}{view.place(*row.cell)}, {stated(row)}, is "
            f"suggestive but may be noise; if it is real, {_needed(row, wanted)} would show it."
        )
    if every and (fewest := min(every, key=lambda row: row.used)).used < 100:
        words.append(
            f"With only {count(fewest.used, 'usable replicate')}{view.place(*fewest.cell)}, a bias of "
            f"{percent(2 / math.sqrt(fewest.used))} of the empirical SE could pass for noise."
        )
    if words:
        yield [Strong("More replicates. "), " ".join(words)]


def _needed(row: Row, mcse: float) -> str:
    return f"about {count(float(f'{row.attempted * (row.mcse / mcse) ** 2:.1e}'), 'replicate')}"


def _by_analysis(view: View, title: str, rows: Sequence[Row]) -> Iterator[tuple[Strong, list[Row]]]:
    """The rows of each estimand or rule under a lead: an analysis at a time, if that makes few sentences."""
    apart = len({(stem(row.quantity), row.analysis) for row in rows}) <= MOST_SENTENCES
    groups = grouped(rows, lambda row: (stem(row.quantity), row.analysis * apart))
    for (name, analysis), its in groups.items():
        subject = f"Rule “{name}”" if title == "Rule" else f"Bias of {name}"
        if " " in view.units(name):  # a scale, which cannot follow a number
            subject += f" ({view.units(name)})"
        yield Strong(f"{capital(subject)}{view.under(analysis)}. "), its


def _located(view: View, row: Row, among: Sequence[Row], units: bool = False, named: bool = True) -> str:
    """A figure, the troubled fits behind it, and whatever tells it from the others that it is among."""
    value, _, details = stated(row, with_count=True).partition(" (")
    element = f" for {row.quantity}" * (len({each.quantity for each in among}) > 1)
    analysis = row.analysis * (not named or len({each.analysis for each in among}) > 1)
    unit = f" {view.units(row.quantity)}".rstrip() * (units and " " not in view.units(row.quantity))
    for event in TROUBLE:
        if fits := view.fits(row.cell, event):
            details = f"{details.removesuffix(')')}; {fits:,} {event.replace('_', ' ')})"
    return f"{value}{unit} ({details}{element}{view.place(row.scenario, analysis)}"


def _see(key: str) -> Rich:
    return [" See ", Ref(key), "."]


FINDINGS: list[Callable[[View], Iterator[Rich]]] = [
    _errors,
    _bias,
    _contrasts,
    _unreliable,
    _coverage,
    _rates,
    _sample_size,
    _failures,
    _reversals,
    _preflight,
    _engines,
    _verification,
    _more_replicates,
]
