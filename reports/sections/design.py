"""What was simulated: the questions, the design, the scenarios, and the models with their priors."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from ...results.manifest import Record
from ...results.rows import stem
from ...study.language.distributions import RANDOM
from ...study.language.expression import Call, Name, Node, calls, names
from ...study.language.latex import condition, latex, line, symbol
from ...study.looks import stop_concludes
from ...study.schema import Analysis, Look
from ..document import (
    Block,
    Bullets,
    Code,
    Equations,
    Heading,
    Math,
    Paragraph,
    Rich,
    Strong,
    known,
    listed,
    section,
    simulated,
    table,
    whole,
)
from ..numbers import count, plain
from ..view import MOST_VALUE_COLUMNS, Columns, View, grouped, spell
from ..words import as_mathematics, authored, capital, estimator, joined, prose


def questions(view: View) -> Iterator[Block]:
    yield from authored(view.study.text.objective)
    if not view.estimands:
        return
    asked = "how far the estimates lie from the truth on average, how much they vary"
    asked += ", whether their intervals cover the truth" * bool(view.quantities("coverage"))
    asked += ", how often each decision is reached" * bool(view.rules)
    yield Paragraph(f"For each scenario the study asks {asked}, and how often the analysis fails.")
    truths = grouped(view.records("truths"), lambda record: stem(record["quantity"]))
    items: list[Rich] = []
    for name in dict.fromkeys(map(stem, view.estimands)):
        spec, its = view.study.estimands.get(name), truths.get(name, [])
        item: list[Rich] = [f"The estimand “{name}”"]
        item += [f" ({spec.units})"] if spec and spec.units else []
        if spec and spec.definition:
            item += [" is defined as ", Math(latex(spec.definition)), ". It"]
        if spec and spec.truth and not view.imported:
            item += [" has the true value ", Math(latex(spec.truth)), "."]
        elif view.imported:
            item += [" has the true value that was supplied with the estimates."]
        else:
            item += [" is computed from the generating mechanism"]
            integrated = any(record["method"] == "integrated" for record in its)
            item += [" by integration, whose error enters each Monte Carlo error" * integrated, "."]
        if any(math.isnan(record["value"]) for record in its):
            item += [
                " It varies between replicates, and each estimate is compared with its own trial's truth."
            ]
        items.append(item)
    yield Bullets(items) if len(items) > 1 else Paragraph(items)


def design(view: View) -> Iterator[Block]:
    if view.imported:
        return
    study = view.study
    sizes = sorted({entry.n for entry in view.scenarios.values() if entry.n})
    if sizes:
        spelt = listed(map(count, sizes), " or ") if len(sizes) < 9 else f"{sizes[0]:,} to {sizes[-1]:,}"
        course = "." if study.looks else ", and is analysed once, at its end."
        yield Paragraph(["A trial has ", "at most " * bool(study.looks), spelt, " participants", course])
    if study.looks:
        yield Heading("Interim looks")
        yield Paragraph("At each look, the first rule that holds stops the trial.")
        for look in study.looks:
            yield Paragraph(["After ", listed(Math(latex(at)) for at in look.at), " participants:"])
            yield _stops(view, look)
        if any(calls(rule, "predictive") for look in study.looks for rule in look.rules.values()):
            yield Paragraph(
                "A predictive probability is the posterior predictive probability of that decision at the "
                "final analysis, ignoring later looks."
            )
    yield from section("Decisions at the final analysis", _decisions(view))
    caption = "Where each rule holds, in terms of the observed data."
    yield from alike(view, "boundaries", caption, _boundary, _unlisted(view))


def scenarios_and_models(view: View) -> Iterator[Block]:
    study = view.study
    yield from authored(study.text.scenarios)
    yield from _grid(view)
    yield from section("How the data are generated", _generation(view))
    analyses = [block for name, spec in study.analyses.items() for block in _analysis(view, name, spec)]
    yield from section("Choice of priors", authored(study.text.priors))
    if not view.imported:
        yield from analyses
    caption = "The analysis priors, before any data of the trial are seen."
    note = (
        "An effective sample size is the expected local information ratio, on the scale of the log odds for "
        "a probability and of the logarithm for a rate. A uniform component of a mixture adds no information "
        "of its own." * any(record["measure"] == "ess" for record in view.records("priors"))
    )
    yield from section("What the priors imply", alike(view, "priors", caption, _prior_summary, note))


def alike(
    view: View, key: str, caption: str, columns: Callable[[Record], list[Columns]], note: str = ""
) -> list[Block]:
    """A table of the manifest, without the scenario values that it does not depend on."""
    by_scenario = grouped(view.records(key), lambda record: record["scenario"])
    content = {label: repr([(x["analysis"], columns(x)) for x in its]) for label, its in by_scenario.items()}
    kept = view.varying
    groups = {(label,): [label] for label in content}
    for name in view.varying:
        fewer = [other for other in kept if other != name]
        merged = grouped(view.scenarios, lambda label: tuple(view.level(label, x) for x in fewer))  # noqa: B023
        if all(len({content.get(label) for label in group}) == 1 for group in merged.values()):
            kept, groups = fewer, merged
    records = [
        (view.values(label, kept) if len(kept) <= MOST_VALUE_COLUMNS else view.where(label))
        | {"Analysis": record["analysis"] * (len(view.analyses) > 1)}
        | row
        for label, *_ in groups.values()
        for record in by_scenario.get(label, [])
        for row in columns(record)
    ]
    return [*table(key, caption, records, note)]


def _unlisted(view: View) -> str:
    """A table that ends before the final analysis must not pass for the whole design."""
    records = view.records("boundaries")
    final = {(x["scenario"], x["analysis"]) for x in records if x["at"] == view.scenarios[x["scenario"]].n}
    is_short = any(
        (x["scenario"], x["analysis"]) not in final and view.decisions(x["analysis"]) for x in records
    )
    return (
        is_short
        * "The final analysis is left out if it has too many possible totals, or they do not settle it."
    )


def _boundary(record: Record) -> list[Columns]:
    """A boundary in two groups' totals has a row for each total of the first."""
    about: Columns = {"Participants": whole(record["at"]), "Rule": record["rule"]}
    words = re.sub(r"sum\((\w+)\)", r"the total of \1", str(record["boundary"]))
    if not (both := re.fullmatch(r"for each (.+?), the one (where .+) is as follows\. (.+)", words)):
        return [about | {"Holds when": words}]
    first, second = capital(both[1].removeprefix("the ")), f"Totals {both[2]} at which the rule holds"
    pairs = (pair.split(": ") for pair in both[3].split("; "))
    return [about | {first: x, second: y} for x, y in pairs]


def _prior_summary(record: Record) -> list[Columns]:
    value = simulated(record["value"], record["error"]) if record["error"] > 0 else known(record["value"])
    what = "Effective sample size of the prior" if record["measure"] == "ess" else "Prior probability"
    return [{"Summary": what, "Of": as_mathematics(record["quantity"]), "Value (MCSE, if simulated)": value}]


def _rules(rules: Mapping[str, Node]) -> Bullets:
    return Bullets([[Strong(name), " if ", Math(condition(node))] for name, node in rules.items()])


def _stops(view: View, look: Look) -> Bullets:
    """Each stopping rule, and what a stop by it does to the decisions of the final analysis."""
    items: list[Rich] = []
    for name, stop in look.stops.items():
        effects = {}
        for analysis in view.analyses:
            decisions = view.decisions(analysis)
            if not stop_concludes(name, stop, decisions):
                effect = "abandoned, and its decisions count as no" if decisions else "abandoned"
            elif decisions.keys() - {name}:
                effect = f"concluded, and its {'other ' if name in decisions else ''}decisions are taken "
                effect += "on the fit at that look"
            else:
                effect = "concluded"
            effects[analysis] = effect
        by_effect = grouped(effects, effects.__getitem__)
        sentences = [
            f" Under {joined([f'“{analysis}”' for analysis in analyses])}, the trial is then {effect}."
            if len(by_effect) > 1
            else f" The trial is then {effect}."
            for effect, analyses in by_effect.items()
        ]
        items.append([Strong(name), " if ", Math(condition(stop.condition)), ".", sentences])
    return Bullets(items)


def _decisions(view: View) -> Iterator[Block]:
    if view.study.decisions:
        yield _rules(view.study.decisions)
    for name, spec in view.study.analyses.items():
        if spec.decisions:
            precedence = ", which take precedence" * bool(spec.decisions.keys() & view.study.decisions.keys())
            yield Paragraph(f"The analysis “{name}” has rules of its own{precedence}:")
            yield _rules(spec.decisions)
    skipped = dict.fromkeys((x["rule"], x["analysis"], x["reason"]) for x in view.records("skipped"))
    for rule, analysis, reason in skipped:
        yield Paragraph(f"The rule “{rule}” does not apply to “{analysis}”: {prose(reason)}.")


def _grid(view: View) -> Iterator[Block]:
    def takes(name: str) -> Rich:
        levels = [spell(level) for level in view.levels[name] if level is not None]
        few = len(levels) <= 12
        spelt = listed(levels, " or ") if few else f"one of {len(levels)} values, {levels[0]} to {levels[-1]}"
        return [Math(symbol(name)), " is ", spelt]

    if not view.levels:
        return
    total = len(view.scenarios)
    full = total == math.prod(len(levels) for levels in view.levels.values())
    opening = "There is one scenario: " if total == 1 else f"There are {total:,} scenarios"
    opening += "" if total == 1 else ", a full grid: " if full and len(view.varying) > 1 else ": "
    yield Paragraph([opening, _joined(map(takes, view.levels)), "."])
    for name, vectors in view.long_vectors.items():
        yield Paragraph(["The vectors of ", Math(symbol(name)), " are:"])
        yield Bullets([[Strong(short), f" is {spell(vector)}."] for vector, short in vectors.items()])
    if total > 1 and (view.named or len(view.varying) > MOST_VALUE_COLUMNS):
        records = (view.where(label) | view.values(label, view.varying) for label in view.scenarios)
        yield from table("scenarios", "The scenarios, as the other tables name them.", records)


def _joined(clauses: Iterable[Rich]) -> Rich:
    return [["; " * bool(position), clause] for position, clause in enumerate(clauses)]


def _generation(view: View) -> Iterator[Block]:
    study = view.study
    if study.cohort:
        how = "resampled with replacement" if "n" in view.levels else "as they stand"
        yield Paragraph(["Participants are the rows of ", Code(study.cohort), f", {how}."])
        if study.weighting and view.estimands:
            yield Paragraph(
                "An outcome that is taken from that file does not respond to the treatment drawn here. Its "
                "true effect is then 0, which says nothing of the effect in the real cohort."
            )
    if study.parameters:
        roles = _parameter_roles(view)
        yield Paragraph(
            "A design prior is a distribution from which each simulated trial draws a true value. It is no "
            "part of any analysis, and results average over it. "
            * ("design prior" in roles.values())
            + "Once for each trial:"
        )
        yield Equations([(Math(line(name, node)), roles[name]) for name, node in study.parameters.items()])
    if study.lines:
        yield Paragraph("Once for each participant, in this order:")
        yield Equations(
            [
                (Math(line(name, node)), "allocation in permuted blocks" * bool(calls(node, "allocate")))
                for name, node in study.lines.items()
            ]
        )
    elif isinstance(study.generate, str):
        yield Paragraph(["The data come from the Python function ", _function(study.generate), "."])
    for name, node in study.missing.items():
        yield Paragraph(
            ["Analyses see ", Math(symbol(name)), " as missing where ", Math(condition(node)), "."]
        )


def _analysis(view: View, name: str, spec: Analysis) -> Iterator[Block]:
    yield Heading(f"Analysis “{name}”")
    words: list[Rich] = []
    if spec.python or spec.pymc:
        source = "The estimates come from" if spec.python else "The PyMC model, priors included, is built by"
        words += [f"{source} the Python function ", _function(str(spec.python or spec.pymc)), ". "]
    if not spec.python and view.estimands:
        interval = f"an equal-tailed {plain(100 * view.study.level)}% credible interval"
        words += [f"The estimate is the {estimator(view, name)}, with {interval}. "]
    if spec.rows:
        words += ["It analyses the participants for whom ", Math(condition(spec.rows)), ". "]
    if spec.known:
        words += ["It takes ", listed(Math(symbol(each)) for each in spec.known), " as known. "]
    yield Paragraph([words, "The model is:" * bool(spec.model)])
    if spec.model:
        yield Equations(
            [(Math(line(key, node)), _role(view, name, key, node)) for key, node in spec.model.items()]
        )


def _role(view: View, analysis: str, name: str, node: Node) -> Rich:
    of_interest = name in view.study.estimands
    if not (isinstance(node, Call) and node.function in RANDOM):
        return "estimand" if of_interest else ""
    event, weight, observed, rows = (node.keyword(key) for key in ("event", "weight", "observed", "rows"))
    if not (observed or _is_column(view, analysis, name)):
        lines = (view.study.analyses[analysis].model or {}).values()
        ordered = any(x.args[1] == Name(name) for each in lines for x in calls(each, "ordered_logistic"))
        return "analysis prior" + ", for the estimand" * of_interest + ", in increasing order" * ordered
    return [
        "likelihood" + f" of “{name}”" * bool(observed),
        [", right-censored where ", Math(f"{latex(event)} = 0")] if event else "",
        [", to the power ", Math(latex(weight))] if weight else "",
        [", among participants with ", Math(condition(rows))] if rows else "",
    ]


def _is_column(view: View, analysis: str, name: str) -> bool:
    """A file or a function may supply a column. A prior, unlike it, must be an estimand or feed a line."""
    model = view.study.analyses[analysis].model or {}
    if name in view.study.lines or name not in {*view.study.estimands, *names(*model.values())}:
        return True
    return f"data.{name}" in view.results.cell_rows(next(iter(view.scenarios)), analysis).schema.names


def _parameter_roles(view: View) -> dict[str, str]:
    """A vector of draws that no stated truth depends on, such as site effects, is not a design prior."""
    in_truth = set(names(*(spec.truth for spec in view.study.estimands.values() if spec.truth)))
    roles = {}
    for name, node in reversed(view.study.parameters.items()):
        draws = calls(node, *RANDOM)
        if name in in_truth:
            in_truth.update(names(node))
        effects = name not in in_truth and any(draw.keyword("size") for draw in draws)
        roles[name] = "random effects, drawn anew in each trial" if effects else "design prior" * bool(draws)
    return roles


def _function(code: str) -> Code:
    return Code(code.removeprefix("<python>.py:"))
