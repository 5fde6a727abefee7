"""One trial's course in words, with a paragraph for each stage."""

import re
from collections.abc import Mapping

from ..reports.numbers import count, for_terminal, plain
from ..simulate.plan import AnalysisPlan, ScenarioPlan
from ..simulate.tasks.replay_formats import estimate_numbers
from ..simulate.trial.trace import Trace, TracedStage, condition_of, stage_title, state_numbers

type Line = tuple[str, str]  # a heading, and its text

_ANSWERS = {1.0: "holds", 0.0: "does not hold"}


def course_text(plan: ScenarioPlan, analysis: AnalysisPlan, trace: Trace) -> str:
    """Return what each stage knew, worked out and did, and then the decisions and the outputs."""
    leader = analysis.resolved.spec.follows
    paragraphs = [f"It takes the course of `{leader}`."] if leader else []
    for traced in trace.stages:
        lines = _stage_lines(plan, traced)
        if traced is trace.stages[-1] and not leader:
            lines += [line for line in _closing_lines(trace) if line not in lines]
        paragraphs.append(_paragraph(_heading(plan, traced), lines))
    if leader:
        paragraphs.append(_paragraph(f"`{analysis.name}`, where the trial ended", _closing_lines(trace)))
    return for_terminal("\n" + "\n\n".join(paragraphs) + "\n")


def _heading(plan: ScenarioPlan, traced: TracedStage) -> str:
    facts = [f"{count(traced.enrolled)} enrolled"]
    if traced.time is not None and plan.study.timing:
        unit = plan.study.timing.unit
        facts.insert(0, f"{plain(traced.time)} {unit}" if unit else f"time {plain(traced.time)}")
    return f"{stage_title(traced.stage).capitalize()}: {', '.join(facts)}"


def _stage_lines(plan: ScenarioPlan, traced: TracedStage) -> list[Line]:
    known = ", ".join(f"{label} {count(number)}" for label, number in traced.known.items())
    lines = [("known", known)] if known else []
    lines += _equations("fit", estimate_numbers(traced.fits))
    lines += _equations("before updates", traced.earlier_terms)
    if traced.stage.updates:
        before, after = (_vectors(state_numbers(plan, x)) for x in (traced.state_before, traced.state_after))
        for name, value in before.items():
            change = f"stays {value}" if after[name] == value else f"{value} -> {after[name]}"
            lines.append(("state", f"{name} {change}"))
    lines += [line for line in _equations("fit", traced.terms) if line not in lines]
    lines += [("rule", f"{rule.name}: {condition_of(rule)}") for rule in traced.stage.stops]
    if traced.fits.has_problem[0] and not traced.fits.failed[0]:
        lines.append(("note", str(traced.fits.problems[0])))
    return lines if traced.stage.is_final else [*lines, ("verdict", traced.verdict)]


def _closing_lines(trace: Trace) -> list[Line]:
    """The analysis's last fit, its decisions and its outputs. A term that was not worked out is left out."""
    fitted = (estimate_numbers(trace.fits) if trace.fits else {}) | trace.terms
    lines = _equations("fit", {label: value for label, value in fitted.items() if value == value})
    lines += [
        ("decision", f"{name} {_ANSWERS.get(value, 'is unknown')}") for name, value in trace.decisions.items()
    ]
    return lines + _equations("output", trace.outputs)


def _equations(heading: str, numbers: Mapping[str, float]) -> list[Line]:
    return [(heading, f"{name} = {value}") for name, value in _vectors(numbers).items()]


def _vectors(numbers: Mapping[str, float]) -> dict[str, str]:
    """The numbers as text, with the elements `p[0]`, `p[1]` and so on as one list."""
    elements: dict[str, list[str]] = {}
    for label, value in numbers.items():
        elements.setdefault(re.sub(r"\[\d+\]$", "", label), []).append(plain(value))
    return {
        name: parts[0] if name in numbers else f"[{', '.join(parts)}]" for name, parts in elements.items()
    }


def _paragraph(title: str, lines: list[Line]) -> str:
    """A heading that repeats is written once."""
    width, rows, previous = max((len(heading) for heading, _ in lines), default=0), [title], ""
    for heading, text in lines:
        rows.append(f"  {'' if heading == previous else heading:<{width}}  {text}")
        previous = heading
    return "\n".join(rows)
