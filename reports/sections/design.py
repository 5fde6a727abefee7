"""The design of the trial: its size, its looks, its decisions and their boundaries."""

from collections.abc import Iterator, Mapping

from ...results.boundaries import in_words
from ...results.records import Boundary
from ...study.language.expression import Node, calls
from ...study.language.latex import condition, latex
from ...study.looks import stop_concludes
from ...study.schema import Look
from ..document import (
    Block,
    Bullets,
    Columns,
    Heading,
    Math,
    Paragraph,
    Rich,
    Strong,
    listed,
    only_if,
    section,
    whole,
)
from ..grouping import grouped
from ..numbers import count
from ..tables import records_table
from ..view import View
from ..words import joined, prose

FINAL_LEFT_OUT = (
    "The final analysis is left out if it has too many possible totals, or they do not settle it."
)


def design(view: View) -> Iterator[Block]:
    """Write the part on the trial's size, its looks and its decisions."""
    if view.imported:
        return
    study = view.study
    sizes = sorted({entry.n for entry in view.scenarios.values() if entry.n})
    if sizes:
        spelt = listed(map(count, sizes), " or ") if len(sizes) < 9 else f"{sizes[0]:,} to {sizes[-1]:,}"
        course = "." if study.looks else ", and is analysed once, at its end."
        yield Paragraph(["A trial has ", only_if(study.looks, "at most "), spelt, " participants", course])
    if study.looks:
        yield Heading("Interim looks")
        yield Paragraph("At each look, the first rule that holds stops the trial.")
        for look in study.looks:
            yield Paragraph(["After ", listed(Math(latex(at)) for at in look.counts), " participants:"])
            yield _stops(view, look)
        if any(calls(rule, "predictive") for look in study.looks for rule in look.rules.values()):
            yield Paragraph(
                "A predictive probability is the posterior predictive probability of that decision at the "
                "final analysis, ignoring later looks."
            )
    yield from section("Decisions at the final analysis", _decisions(view))
    caption = "Where each rule holds, in terms of the observed data."
    yield from records_table(view, "boundaries", caption, view.tables.boundaries, _boundary, _unlisted(view))


def _unlisted(view: View) -> str:
    """Warn if the boundaries end before the final analysis, so that they do not pass for the whole design."""
    by_analysis = grouped(
        view.tables.boundaries, lambda boundary: (boundary.scenario, boundary.analysis or "")
    )
    for (scenario, analysis), boundaries in by_analysis.items():
        reaches_the_end = any(boundary.at == view.scenarios[scenario].n for boundary in boundaries)
        if view.decisions(analysis) and not reaches_the_end:
            return FINAL_LEFT_OUT
    return ""


def _boundary(boundary: Boundary) -> list[Columns]:
    """Return a boundary's row. One in two groups' totals has a row for each total of the first."""
    about: Columns = {"Participants": whole(boundary.at), "Rule": boundary.rule}
    if not boundary.groups:
        return [about | {"Holds when": boundary.sentence("the total of {outcome}")}]
    first_group, second_group = boundary.groups.conditions
    first = f"Total of {boundary.outcome} where {first_group}"
    second = f"Totals where {second_group} at which the rule holds"
    return [about | {first: str(row.first), second: in_words(row.second)} for row in boundary.rows]


def _rules(rules: Mapping[str, Node]) -> Bullets:
    return Bullets([[Strong(name), " if ", Math(condition(node))] for name, node in rules.items()])


def _stops(view: View, look: Look) -> Bullets:
    """List each stopping rule, and what a stop by it does to the decisions of the final analysis."""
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
    """List the decisions, and the analyses to which they do not apply."""
    if view.study.decisions:
        yield _rules(view.study.decisions)
    for name, spec in view.study.analyses.items():
        if spec.decisions:
            precedence = only_if(
                spec.decisions.keys() & view.study.decisions.keys(), ", which take precedence"
            )
            yield Paragraph(f"The analysis “{name}” has rules of its own{precedence}:")
            yield _rules(spec.decisions)
    skipped = dict.fromkeys((record.rule, record.analysis, record.reason) for record in view.tables.skipped)
    for rule, analysis, reason in skipped:
        yield Paragraph(f"The rule “{rule}” does not apply to “{analysis}”: {prose(reason)}.")
