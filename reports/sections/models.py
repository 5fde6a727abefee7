"""The analyses: their models, and what their priors imply."""

from collections.abc import Iterator

from ...results.records import PriorSummary
from ...study.candidate_words import about_whom
from ...study.language.distributions import RANDOM
from ...study.language.expression import Call, Name, Node, calls, is_call, names
from ...study.language.latex import condition, latex, line, symbol
from ...study.schema import Analysis
from ...study.weighted_analysis import WITH_SANDWICH
from ..document import (
    Block,
    Columns,
    Equations,
    Heading,
    Math,
    Paragraph,
    Rich,
    known,
    listed,
    only_if,
    section,
    simulated,
)
from ..numbers import plain
from ..tables import records_table
from ..view import View
from ..words import as_mathematics, authored, estimator, function_name
from .histories import histories

_FROM_A_FUNCTION = {
    "model": "The PyMC model, priors included, is built by",
    "draws": "The posterior's draws come from",
    "estimates": "The estimates come from",
}


def models(view: View) -> Iterator[Block]:
    """Describe each analysis, between the author's reasons for its priors and what those priors imply."""
    yield from section("Choice of priors", authored(view.study.text.priors))
    if not view.imported:
        yield from histories(view.study)
        for name, spec in view.study.analyses.items():
            if not spec.variant_of:
                yield from _analysis(view, name, spec)
    caption, note = "The analysis priors, before any data of the trial are seen.", ""
    if any(summary.measure == "ess" for summary in view.tables.priors):
        note = (
            "An effective sample size is the expected local information ratio, on the scale of the log odds "
            "for a probability and of the logarithm for a rate. A uniform component of a mixture adds no "
            "information of its own."
        )
    priors = [
        prior for prior in view.tables.priors if not view.schedules.spec(prior.analysis or "").variant_of
    ]
    summaries = records_table(view, "priors", caption, priors, _prior_summary, note)
    yield from section("What the priors imply", summaries)


def _analysis(view: View, name: str, spec: Analysis) -> Iterator[Block]:
    """Describe an analysis, and typeset its model."""
    yield Heading(f"Analysis “{name}”")
    words: list[Rich] = []
    if spec.gives:
        words += [f"{_FROM_A_FUNCTION[spec.gives]} the Python function ", function_name(str(spec.code)), ". "]
    if not spec.estimates:
        no_model = "It has no model and estimates nothing. Its rules read only the data. "
        words.append(
            "It estimates nothing, and uses a model only to predict. " if spec.predict_with else no_model
        )
    elif spec.gives != "estimates" and view.estimands:
        level = plain(100 * view.study.level)
        interval = (
            f"an equal-tailed {level}% credible interval"
            if spec.has_posterior
            else f"a {level}% confidence interval"
        )
        words += [
            f"{'The estimate is' if spec.has_posterior else 'It gives'} the {estimator(view, name)}, with "
            f"{interval}. "
        ]
    if spec.weighting:
        words += _weighting(view, name, spec)
    if spec.rows:
        words += ["It analyses the participants for whom ", Math(condition(spec.rows)), ". "]
    if spec.known:
        words += ["It takes ", listed(Math(symbol(value)) for value in spec.known), " as known. "]
    if spec.maximises_likelihood:
        words.append("No prior is used. ")
    yield Paragraph([words, only_if(spec.model, "The model is:")])
    if spec.model:
        yield Equations([_model_line(view, name, key, node) for key, node in spec.model.items()])
    if spec.predict_with:
        which = "a second model" if spec.estimates else "this model"
        yield Paragraph(f"The futures of a predictive probability are drawn from {which}:")
        yield Equations([_imputation_line(view, key, node) for key, node in spec.predict_with.items()])


def _weighting(view: View, name: str, spec: Analysis) -> list[Rich]:
    """Say what an analysis takes from its propensity candidate, and what its intervals allow for."""
    weighting = view.study.weighting
    assert weighting and spec.weighting
    words: list[Rich] = [
        f"It takes its participants, and any score, weight or stratum, from the propensity candidate "
        f"“{spec.weighting}”, which is applied afresh to the data of every fit. "
    ]
    candidate = weighting.candidates.get(spec.weighting)
    whom = about_whom(candidate, weighting.target) if candidate else None
    if whom and spec.estimates:
        words.append(f"So {whom}. ")
    engines = {entry.why for entry in view.entries.values() if entry.analysis == name}
    if WITH_SANDWICH in engines:
        together = only_if(candidate and candidate.match, " and keep each matched set together")
        words.append(f"The standard errors are sandwich errors, which take the weights as known{together}. ")
    elif spec.has_posterior:
        words.append("The posterior takes them as known. ")
    return words


def _model_line(view: View, analysis: str, name: str, node: Node) -> tuple[Math, Rich]:
    """Typeset a line of a model with its role. Maximum likelihood takes only a range from a prior's line."""
    has_no_priors = view.study.analyses[analysis].maximises_likelihood
    if has_no_priors and is_call(node, *RANDOM, "prior") and not _is_likelihood(view, analysis, name, node):
        role = "free parameter" + only_if(name in view.study.estimands, ", the estimand")
        return Math(symbol(name)), [role, ", with the length and range of ", Math(latex(node))]
    return Math(line(name, node)), _role(view, analysis, name, node)


def _imputation_line(view: View, name: str, node: Node) -> tuple[Math, Rich]:
    """Typeset a line of `predict_with`. A likelihood names its data, or is named after a column."""
    if not is_call(node, *RANDOM, "prior"):
        return Math(line(name, node)), ""
    is_likelihood = name in view.study.lines or node.keyword("observed")
    return Math(line(name, node)), _likelihood(name, node) if is_likelihood else "prior"


def _role(view: View, analysis: str, name: str, node: Node) -> Rich:
    """Say what a line of a model is: a derived value, a prior, or a likelihood with its qualifications."""
    is_estimand = name in view.study.estimands
    if not is_call(node, *RANDOM, "prior"):
        return only_if(is_estimand, "estimand")
    if not _is_likelihood(view, analysis, name, node):
        lines = (view.study.analyses[analysis].model or {}).values()
        cutpoints = [call.args[1] for node in lines for call in calls(node, "ordered_logistic")]
        words = "analysis prior" + only_if(is_estimand, ", for the estimand")
        return words + only_if(Name(name) in cutpoints, ", in increasing order")
    return _likelihood(name, node)


def _likelihood(name: str, node: Call) -> Rich:
    """Describe a likelihood, with its censoring, its weights and whom it covers."""
    event, weight, observed, rows = (node.keyword(key) for key in ("event", "weight", "observed", "rows"))
    return [
        only_if(node.function == "cox", "partial "),
        f"likelihood of “{name}”" if observed else "likelihood",
        [", right-censored where ", Math(f"{latex(event)} = 0")] if event else "",
        [", to the power ", Math(latex(weight))] if weight else "",
        [", among participants with ", Math(condition(rows))] if rows else "",
        only_if(
            node.function == "multi_normal", ", with any visit that is not seen taken as missing at random"
        ),
    ]


def _is_likelihood(view: View, analysis: str, name: str, node: Call) -> bool:
    """Whether a distribution in a model is a likelihood, as the run recorded it.

    Manifests of format 1 do not record that. There, a line is a likelihood if it names its data, is named
    after a generated or stored column, or could be no prior since it is neither an estimand nor read.
    """
    entry = next(entry for entry in view.entries.values() if entry.analysis == analysis)
    if entry.likelihoods is not None:
        return name in entry.likelihoods
    model = view.study.analyses[analysis].model or {}
    could_be_prior = name in view.study.estimands or name in names(*model.values())
    if node.keyword("observed") or name in view.study.lines or not could_be_prior:
        return True
    return f"data.{name}" in view.results.cell_rows(entry.scenario, analysis).schema.names


def _prior_summary(record: PriorSummary) -> list[Columns]:
    """Return the row of a prior's effective sample size or probability."""
    value = simulated(record.value, record.error) if record.error > 0 else known(record.value)
    what = "Effective sample size of the prior" if record.measure == "ess" else "Prior probability"
    return [{"Summary": what, "Of": as_mathematics(record.quantity), "Value (MCSE, if simulated)": value}]
