"""The propensity candidates: what each is, and how it balances the population."""

from collections.abc import Iterator, Mapping, Sequence

from ...study.candidate_words import (
    about_whom,
    score_in_words,
    standard_error_in_words,
    steps_in_words,
    why_no_limit,
)
from ...study.language.expression import text
from ...study.language.latex import condition, latex
from ...study.schema import Candidate, Weighting
from ..candidates import ORACLE, Candidates, integrated, term_of
from ..document import (
    Block,
    Bullets,
    Code,
    Columns,
    Math,
    Paragraph,
    Rich,
    Strong,
    listed,
    only_if,
    table,
)
from ..figures import propensity as figures
from ..grouping import grouped
from ..rows import AnalysisKey
from ..words import capital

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


def definitions(
    weighting: Weighting, stated: Mapping[str, Candidate], has_estimates: bool
) -> Iterator[Block]:
    """Define the weights, the SMD, each of these candidates, and the study's own diagnostics."""
    whom, formula = _TARGETS[weighting.target]
    by_score_alone = not any(candidate.match or candidate.strata for candidate in stated.values())
    yield Paragraph(
        [
            "Each candidate gives a probability ",
            Math("q"),
            " of treatment ",
            Math("A"),
            " (here ",
            listed(map(Code, weighting.treatment)),
            f"), and weights each arm to resemble {whom}",
            ": " if by_score_alone else ". Unless it matches or uses strata, the weight is ",
            Math(f"W = {formula}"),
            only_if(len(weighting.treatment) > 1, ". The weights of the treatments multiply"),
            ". A standardised mean difference (SMD) is the weighted mean of the treated minus that of the "
            f"controls, over {_SDS[weighting.sd]}.",
            [" Only participants for whom ", Math(condition(weighting.rows)), " are analysed."]
            if weighting.rows
            else "",
        ]
    )
    yield Bullets(
        [_described(weighting, name, candidate, has_estimates) for name, candidate in stated.items()]
    )
    diagnostics: list[Rich] = [
        [Strong(name), " is ", Code(text(node))] for name, node in weighting.diagnostics.items()
    ]
    diagnostics += [
        [Strong(name), " is raised if ", Code(text(node))] for name, node in weighting.flags.items()
    ]
    if diagnostics:
        yield Paragraph("The study's own diagnostics and flags:")
        yield Bullets(diagnostics)


def _described(weighting: Weighting, name: str, candidate: Candidate, has_estimates: bool) -> Rich:
    """Say how a candidate's scores, weights and standard errors are made."""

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
        words += [
            f" uses {score_in_words(candidate)}" if candidate.refit else f": {score_in_words(candidate)}"
        ]
        words += [". Its terms are ", terms(candidate.fit), "."]
    words += [f" {capital(step)}." for step in steps_in_words(candidate)]
    for model, formula in (("censoring", candidate.censoring), ("the outcome", candidate.outcome)):
        words += [f" The terms of its model of {model} are ", Code(formula), "."] if formula else []
    if candidate.numerator is not None:
        words += [" Its weights are stabilised by a model on ", terms(candidate.numerator), "."]
    if candidate.truncate:
        low, high = candidate.truncate
        words += [f" Its weights are truncated at their {low:g} and {high:g} quantiles."]
    if candidate.rows:
        words += [" It analyses those for whom ", Math(condition(candidate.rows)), "."]
    whom = about_whom(candidate, weighting.target)
    if has_estimates and whom:
        words += [" ", Strong(f"{capital(whom)}.")]
    if has_estimates and name != ORACLE:
        is_fixed = (candidate.se or weighting.se) == "fixed"
        words += [f" Its standard error is {standard_error_in_words(candidate, is_fixed)}."]
    return words


def population(candidates: Candidates) -> Iterator[Block]:
    """Tabulate each candidate's balance and coefficients in the population."""
    view = candidates.view
    if ORACLE not in candidates.scores:
        yield Paragraph(
            "Treatment is not drawn with a stated probability, so there is no oracle and no population "
            "balance. "
            "No candidate can be called correct or wrong, and flag rates are unclassified."
        )
        yield from figures.love_plot(candidates)
        return
    without_limit = {name: why_no_limit(candidate) for name, candidate in candidates.stated.items()}
    specs = candidates.stated.values()
    yield Paragraph(
        "With no sampling noise, the true probabilities balance every term that precedes treatment. A "
        "candidate is correct in a scenario if its scores converge to them and, in that limit, no weight is "
        "truncated. "
        + only_if(
            any(spec.strata for spec in specs), "With strata, the scores are the strata's shares of treated. "
        )
        + only_if(any(spec.censoring for spec in specs), "A model of censoring must be right too. ")
        + only_if(any(spec.outcome for spec in specs), "A model of the outcome is not judged here. ")
        + "A wrong one may still balance some terms."
        + "".join(f" For “{name}”, {reason}." for name, reason in without_limit.items() if reason)
    )
    balance = grouped(view.tables.population, lambda record: (record.scenario, record.analysis))
    limits = grouped(view.tables.coefficients, lambda record: (record.scenario, record.analysis))
    records: dict[str, Columns] = {}
    coefficients: dict[str, Columns] = {}
    for key in candidates.keys:
        smds = [smd for smd in balance.get(key, []) if smd.quantity in candidates.terms]
        columns: Columns = {"Correct": {True: "yes", False: "no", None: "not known"}[candidates.correct[key]]}
        if len(candidates.terms) <= MOST_TERM_COLUMNS:
            columns |= {
                f"SMD of {term_of(record.quantity)}": integrated(record.value, record.error)
                for record in smds
            }
        elif smds:
            worst = max(smds, key=lambda smd: abs(smd.value))
            columns["Largest SMD"] = integrated(worst.value, worst.error)
            columns["Its term"] = only_if(worst.value != 0, term_of(worst.quantity))
        _add_once(records, candidates, key, columns)
        if key in limits:
            spelt = (
                f"{_coefficient(record.quantity, candidates.weighting.treatment)}: "
                f"{integrated(record.value, record.error).text}"
                for record in limits[key]
            )
            _add_once(coefficients, candidates, key, {"Coefficients": "; ".join(spelt)})
    note = "A figure found by integration has its standard error in brackets. The others are exact."
    if not balance:
        note = "Each trial draws its own population, so there is no one population balance."
    yield from table("population", "Each candidate in the population.", records.values(), note)
    caption = "The coefficients that each regression converges to."
    yield from table("limits", caption, coefficients.values())
    yield from figures.love_plot(candidates)


def _coefficient(label: str, treatments: Sequence[str]) -> str:
    """Name a coefficient. Its label is a term of a formula, with `@treatment` added if there are several."""
    for treatment in treatments:
        if label.endswith(f"@{treatment}"):
            return f"{_coefficient(label.removesuffix(f'@{treatment}'), ())} for {treatment}"
    return "intercept" if label == "1" else label


def _add_once(
    records: dict[str, Columns], candidates: Candidates, key: AnalysisKey, columns: Columns
) -> None:
    """Add a row unless it is there: scenarios that differ in n alone have one population."""
    where = candidates.where(key)
    where.pop(Math("n"), None)
    records.setdefault(repr(where | columns), where | columns)
