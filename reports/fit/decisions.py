"""What the rules read, what they gave, and what the look changed."""

import re
from collections.abc import Iterator

from ...study.language.expression import text
from ..document import Block, Code, Columns, Paragraph, Rich, Strong, known, only_if, table
from ..rows import stem
from ..words import prose
from .view import FitView, answer, precise


def decisions(view: FitView) -> Iterator[Block]:
    """Write the stopping rules, the decisions, the figures behind them, and the next state."""
    records = {name: record for name, record in view.record.analyses.items() if record.rules}
    for name, record in records.items():
        yield Paragraph([Strong(f"{name}. "), f"At {record.stage}, {prose(record.verdict)}."])
    rules = (row for name in records for row in _stopping_rules(view, name))
    note = "The rules are judged in order, and the first that holds decides."
    yield from table("rules", "The stopping rules, with the thresholds of this look.", rules, note)
    yield from table(
        "decisions", "The decisions.", (row for name in view.analyses for row in _decided(view, name))
    )

    terms = [row for name in view.analyses for row in _terms(view, name)]
    is_sampled = any(
        view.has(name, label, "mcse") for name in view.analyses for label in _term_labels(view, name)
    )
    note = only_if(is_sampled, "A figure that was sampled has its Monte Carlo standard error in brackets.")
    yield from table("terms", "What the rules read.", terms, note)
    yield from table(
        "outputs", "The study's outputs.", (row for name in view.analyses for row in _outputs(view, name))
    )
    states = (
        view.column(name)
        | {"State": label, "Before": known(view.get(name, label, "state"))}
        | {"After": known(view.get(name, label, "next state"))}
        for name in view.analyses
        for label in view.quantities(name, "state")
    )
    yield from table("state", "The state before and after this look's updates.", states)
    chances = (
        view.column(name) | {"Arm": Code(label), "Chance": precise(view.get(name, label, "next allocation"))}
        for name in view.analyses
        for label in view.quantities(name, "next allocation")
    )
    yield from table("allocation", "The next participant's chance of each arm.", chances)


def _stopping_rules(view: FitView, analysis: str) -> Iterator[Columns]:
    record = view.record.analyses[analysis]
    outcome: Rich = "unknown" if record.verdict.startswith("no verdict") else "no"
    for name, condition in record.rules.items():
        holds = Strong("yes") if name == record.stop else outcome
        yield view.column(analysis) | {"Rule": name, "Condition": Code(condition), "Holds": holds}
        if name == record.stop:
            outcome = "not judged"


def _decided(view: FitView, analysis: str) -> Iterator[Columns]:
    """A decision's row. After a stop that concludes, the rule of its name has settled it."""
    record = view.record.analyses[analysis]
    conditions = view.study.decisions | view.spec(analysis).decisions
    for label in view.decisions(analysis):
        by_stop = stem(label) == record.stop
        condition: Rich = "the stopping rule of this name" if by_stop else Code(text(conditions[stem(label)]))
        holds = answer(view.get(analysis, label))
        yield view.column(analysis) | {"Decision": label, "Condition": condition, "Holds": holds}


def _term_labels(view: FitView, analysis: str) -> list[str]:
    """The probabilities and the summaries of the data that rules read, which are all written as calls."""
    return [
        label for label in view.quantities(analysis, "probability", "value") if re.match(r"\w+ *\(", label)
    ]


def _terms(view: FitView, analysis: str) -> Iterator[Columns]:
    for label in _term_labels(view, analysis):
        measure = "probability" if view.has(analysis, label, "probability") else "value"
        yield view.column(analysis) | {
            "Quantity": Code(label),
            "Before the updates": precise(view.get(analysis, label, "before updates")),
            "Value": view.with_error(analysis, label, measure),
        }


def _outputs(view: FitView, analysis: str) -> Iterator[Columns]:
    for label in view.quantities(analysis, "value"):
        if stem(label) in view.study.outputs:
            yield view.column(analysis) | {"Output": label, "Value": known(view.get(analysis, label))}
