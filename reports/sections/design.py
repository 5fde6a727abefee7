"""The design of the trial: its size, its clock, its looks, its end, its decisions and their boundaries."""

from collections.abc import Iterator, Mapping, Sequence

from ...results.boundaries import in_words
from ...results.records import Boundary, PathLimit
from ...study.language.expression import Node, Number, names
from ...study.language.latex import condition, latex, line, symbol
from ...study.looks import stop_concludes
from ...study.schema import End, Look, Steps, Stop
from ..document import (
    Block,
    Bullets,
    Columns,
    Equations,
    Heading,
    Math,
    Paragraph,
    Rich,
    Strong,
    Value,
    listed,
    only_if,
    section,
    table,
    whole,
)
from ..grouping import grouped
from ..numbers import count, plain, with_unit
from ..schedule import END, PARTICIPANTS, TIME
from ..tables import records_table
from ..view import View
from ..words import as_written, prose, quoted

FINAL_LEFT_OUT = (
    "The final analysis is left out if it has too many possible totals, or they do not settle it."
)


def design(view: View) -> Iterator[Block]:
    """Write the part on the trial's size, its course and its decisions."""
    if view.imported:
        return
    schedules = view.schedules
    sizes = sorted({entry.n for entry in view.scenarios.values() if entry.n})
    if view.generator_sets_size:
        yield Paragraph(
            "The generator decides how many participants a trial has. It is analysed once, at its end."
        )
    elif sizes:
        spelt = listed(map(count, sizes), " or ") if len(sizes) < 9 else f"{sizes[0]:,} to {sizes[-1]:,}"
        course = "." if schedules.has_looks else ", and is analysed once, at its end."
        at_most = only_if(schedules.size_varies, "at most ")
        yield Paragraph(["A trial has ", at_most, spelt, " participants", course])
    yield from section("When values are known", _clock(view))
    yield from section("The state", _state(view))
    yield from _courses(view)
    yield from section("Decisions at the final analysis", _decisions(view))
    yield from _thresholds(view)
    yield from section("Outputs", _outputs(view))
    caption = "Where each rule holds, in terms of the observed data."
    yield from records_table(view, "boundaries", caption, view.tables.boundaries, _boundary, _unlisted(view))


def _clock(view: View) -> Iterator[Block]:
    """Say when participants enter, and when each of their values comes to be known."""
    timing = view.study.timing
    if not (timing and timing.entry):
        return
    yield Paragraph(
        [
            only_if(timing.unit, f"Time is in {timing.unit}. "),
            "Participants enter at the times in ",
            Math(symbol(timing.entry)),
            ". A look sees those who have entered, and only what is known of them by then.",
        ]
    )
    items: list[Rich] = []
    if timing.at_entry:
        items.append(["Known at entry: ", listed(Math(symbol(name)) for name in timing.at_entry), "."])
    for name, delay in timing.delay.items():
        items.append([Math(symbol(name)), " is pending until ", _time(view, delay), " after entry."])
    for time, indicator in timing.events.items():
        event: Rich = [
            Math(symbol(time)),
            " is a time since entry, with the event indicator ",
            Math(symbol(indicator)),
        ]
        items.append([event, ". Someone still at risk at a look is censored there."])
    if timing.at_most:
        items.append(["No event time is followed for longer than ", _time(view, timing.at_most), "."])
    if items:
        yield Bullets(items)


def _time(view: View, node: Node) -> Rich:
    if isinstance(node, Number):
        return with_unit(plain(node.value, 12), view.schedules.time_unit)
    return [Math(latex(node)), only_if(view.schedules.time_unit, f" {view.schedules.time_unit}")]


def _state(view: View) -> Iterator[Block]:
    """Give the starting values of the state."""
    if view.study.state:
        yield Paragraph(
            "Looks may update a trial's state. Participants are generated under the state that holds when "
            "they enter. It starts as:"
        )
        yield Equations([(Math(line(name, node)), "") for name, node in view.study.state.items()])


def _courses(view: View) -> Iterator[Block]:
    """Describe the looks and the end once for each group of analyses that shares them."""
    schedules = view.schedules
    if not schedules.size_varies:
        return
    specs = {name: schedules.spec(name) for name in view.analyses}
    written = [name for name, spec in specs.items() if not (spec.follows or spec.variant_of)]
    groups = grouped(written, lambda name: repr((schedules.looks(name), schedules.ends(name))))
    for analyses in groups.values():
        looks, ends = schedules.looks(analyses[0]), schedules.ends(analyses[0])
        title = "Interim looks" if looks else "The end" if ends else "Fixed design"
        yield Heading(title + only_if(len(groups) > 1, f" under {quoted(analyses)}"))
        yield from _looks(view, analyses, looks)
        if ends or schedules.has_clock or not looks:
            skipped = only_if(looks and ends, " A look that would come later is skipped.")
            yield Paragraph([only_if(not looks, "There is no interim look. "), _end(view, ends), skipped])
    added: list[Rich] = []
    for name, spec in specs.items():
        if spec.follows:
            added.append(
                f"“{name}” takes the course of “{spec.follows}”, and is fitted only where that ends."
            )
        elif spec.variant_of:
            added.append(
                f"“{name}” is “{spec.variant_of}” with the non-binding stops that it names never obeyed."
            )
    yield from section("Analyses based on another", [Bullets(added)] if added else [])


def _looks(view: View, analyses: Sequence[str], looks: Sequence[Look]) -> Iterator[Block]:
    """List each entry of `looks`, with its updates and its stopping rules."""
    if not looks:
        return
    order = []
    if any(look.update for look in looks):
        order.append("the updates (←) run from top to bottom")
    if any(look.stops for look in looks):
        order.append("the first rule that holds stops the trial")
    words = f"At each look, {', and then '.join(order)}."
    if "look" in names(*(node for look in looks for node in (*look.rules.values(), *look.update.values()))):
        words += only_if("look" not in view.grid.levels, " Looks are numbered from 0 by “look”.")
    yield Paragraph(words)
    for look in looks:
        yield Paragraph([_when(view, look), ":"])
        updates: list[Rich] = [
            [Strong(name), " ← ", Math(condition(node))] for name, node in look.update.items()
        ]
        stops = [_stop(view, analyses, name, stop) for name, stop in look.stops.items()]
        yield Bullets([*updates, *stops])


def _when(view: View, look: Look) -> Rich:
    """Say where the looks of one entry fall, as in "After 120 and 240 events"."""
    counts = [Math(latex(at)) for at in look.counts]
    spelt: Rich = [counts[0], " to ", counts[1]] if isinstance(look.at, Steps) else listed(counts)
    steps: Rich = [", in steps of ", counts[2]] if isinstance(look.at, Steps) else ""
    is_timed = view.schedules.counted(look.counting) == TIME
    return ["At " if is_timed else "After ", _amount(view, spelt, look.counting), steps]


def _amount(view: View, number: Rich, counting: Node | None) -> Rich:
    """Join a typeset count or time to what it counts."""
    before, after = view.schedules.amount("\0", view.schedules.counted(counting)).split("\0", 1)
    return [before, number, after]


def _end(view: View, ends: Sequence[End]) -> Rich:
    """Say what closes enrolment, and what ends a trial that no rule has stopped."""
    closing, stopping = list[Rich](), list[Rich]()
    for end in ends:
        is_of_entries = view.schedules.counted(end.counting).startswith(PARTICIPANTS)
        (closing if is_of_entries else stopping).append(_amount(view, Math(latex(end.at)), end.counting))
    words: list[Rich] = []
    if closing:
        words += [
            "Enrolment closes at ",
            listed(closing, " or "),
            ", or at ",
            Math("n"),
            " if that is sooner. ",
        ]
    if stopping:
        first = only_if(len(stopping) > 1, ", whichever comes first")
        words += ["The final analysis is at ", listed(stopping, " or "), first]
        sooner = only_if(closing, " It comes sooner if enrolment has closed and nothing is pending.")
        return [words, ". That ends enrolment and follow-up.", sooner]
    if view.schedules.has_clock:
        return [words, "The final analysis is when enrolment has closed and nothing is pending."]
    return [words, "The final analysis is of everyone enrolled."]


def _stop(view: View, analyses: Sequence[str], name: str, stop: Stop) -> Rich:
    """State a stopping rule, and what a stop by it does to the decisions of the final analysis."""
    by_effect = grouped(analyses, lambda analysis: _effect(name, stop, view.decisions(analysis)))
    sentences = [
        f" Under {quoted(alike)}, {effect}." if len(by_effect) > 1 else f" {effect[0].upper()}{effect[1:]}."
        for effect, alike in by_effect.items()
    ]
    binding = only_if(not stop.binding, " The rule is not binding, so the plan is also simulated without it.")
    return [Strong(name), " if ", Math(condition(stop.condition)), ".", sentences, binding]


def _effect(name: str, stop: Stop, decisions: Mapping[str, Node]) -> str:
    if stop.then == "follow_up":
        taken = "decisions and estimates" if decisions else "estimates"
        return f"enrolment then ends, later looks are skipped, and the {taken} come after follow-up"
    if not stop_concludes(name, stop, decisions):
        return "the trial is then abandoned" + only_if(decisions, ", and its decisions count as no")
    if decisions.keys() - {name}:
        which = "other decisions" if name in decisions else "decisions"
        return f"the trial is then concluded, and its {which} are taken on the fit at that look"
    return "the trial is then concluded"


def _thresholds(view: View) -> Iterator[Block]:
    """Tabulate the thresholds that change from look to look, such as spending bounds, as numbers."""
    limits = [limit for limit in view.tables.path_limits if len(set(limit.values)) > 1]
    by_scenario = {
        scenario: [line for limit in alike for line in _threshold_lines(view, limit)]
        for scenario, alike in grouped(limits, lambda limit: limit.scenario).items()
    }
    is_shared = len(set(map(repr, by_scenario.values()))) == 1
    scenarios = list(by_scenario)[:1] if is_shared else by_scenario
    records = []
    for scenario in scenarios:
        where: Columns = {"Scenario": only_if(not is_shared, view.grid.setting(scenario))}
        records += [where | line for line in by_scenario[scenario]]
    caption = f"The thresholds that change from look to look{view.grid.among(by_scenario)}."
    yield from table("thresholds-by-look", caption, records)


def _threshold_lines(view: View, limit: PathLimit) -> Iterator[Columns]:
    analysis = limit.analysis or ""
    stages = view.schedules.stage_names((limit.scenario, analysis))
    for stage, value in zip(limit.stages, limit.values, strict=True):
        name, unit = stages[stage], view.schedules.unit(analysis)
        yield view.grid.analysis_column(analysis) | {
            "Rule": limit.rule,
            "Look": name if name == END else view.schedules.amount(name, unit),
            "Statistic": as_written(limit.statistic),
            "Holds": "above" if limit.holds_above else "below",
            "Threshold": Value(plain(value, 6), value),
        }


def _outputs(view: View) -> Iterator[Block]:
    """Define the study's outputs."""
    if view.study.outputs:
        yield Paragraph("These numbers are taken where each trial ends:")
        yield Bullets(
            [[Strong(name), " is ", Math(condition(node))] for name, node in view.study.outputs.items()]
        )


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
