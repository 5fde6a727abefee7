"""The first page: the verdict on each requirement, and what else was found."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ...study.language.latex import condition
from ...study.schema import Requirement
from ..document import (
    Block,
    Bullets,
    Math,
    Paragraph,
    Ref,
    Rich,
    Strong,
    Value,
    section,
    table,
    whole,
)
from ..findings.first_page import FINDINGS, stated
from ..findings.propensity import propensity_findings
from ..findings.readings import reading
from ..numbers import count, plain
from ..tables import notes
from ..view import View, best_known, exact, grouped, shown
from ..words import capital, figure_name, joined, prose, subset

_VERDICTS = {"fails": "Not met", "inconclusive": "Inconclusive", "holds": "Met"}  # the worst first


def conclusions(view: View) -> Iterator[Block]:
    each = view.replicates("replicate" if view.imported else "simulated trial")
    analyses = joined([f"“{name}”" for name in view.analyses])
    kinds = ("analysis", "analyses") if view.study.analyses or view.imported else ("weighting", "weightings")
    where = "one scenario" if len(view.scenarios) == 1 else f"each of {len(view.scenarios):,} scenarios"
    yield Paragraph(
        f"This appendix reports on the {kinds[len(view.analyses) > 1]} {analyses}, from {each} in {where}. "
        "MCSE is the Monte Carlo standard error: the noise that a finite simulation leaves in a figure."
    )
    by_number = grouped(view.results.requirements.itertuples(), lambda row: row.requirement)
    verdicts = [_verdict(view, view.study.require[number - 1], rows) for number, rows in by_number.items()]
    findings = [item for find in (propensity_findings, *FINDINGS) for item in find(view)]
    if verdicts:
        yield from section("Requirements", [Bullets(verdicts)])
        yield from section("Findings", [Bullets(findings)])
    else:
        yield Bullets(findings)


def requirements(view: View) -> Iterator[Block]:
    rows = list(view.results.requirements.itertuples())
    if not rows:
        return
    yield Paragraph(
        "A requirement is met only if its exact value meets the limit or, where there is none, its whole 95% "
        "Monte Carlo interval does, with every fit that failed or did not converge counted against "
        "it."
    )
    records = (
        {"Requirement": f"{capital(_subject(view, row))} {_limits(row)}"}
        | view.where(row.scenario, row.analysis)
        | {"Simulated": shown(row), "Exact": _exact(row), "Replicates used": whole(row.used)}
        | view.trouble((row.scenario, row.analysis))
        | {"Verdict": Strong(_VERDICTS[row.verdict]), "Replicates needed": whole(row.replicates_needed)}
        for row in rows
    )
    yield from table(
        "requirements", "The verdict on each requirement, in each scenario.", records, notes(rows)
    )


def _verdict(view: View, requirement: Requirement, rows: Sequence[Any]) -> Rich:
    by_verdict = grouped(rows, lambda row: row.verdict)
    verdict = next(name for name in _VERDICTS if name in by_verdict)
    row = max(by_verdict[verdict], key=_excess)
    readings = {
        reading(view, each) if each.measure == "rate" and each.subset == "all" else "" for each in rows
    }
    known_as = f" ({readings.pop()})" if len(readings) == 1 and "" not in readings else ""
    words: list[Rich] = [
        Strong(f"{_VERDICTS[verdict]}. "),
        f"The {_subject(view, row)}{known_as} must be {_limits(row)}",
    ]
    words += [" where ", Math(condition(requirement.where))] if requirement.where else []
    if len(rows) > 1:
        states = {"holds": "met", "fails": "not met", "inconclusive": "undecided"}
        (state, some), *rest = ((states[x], len(by_verdict[x])) for x in _VERDICTS if x in by_verdict)
        tally = [f"{state} in {view.out_of(some, rows)}", *(f"{state} in {some:,}" for state, some in rest)]
        words += [f". That is {joined(tally)}"]
    if math.isfinite(best_known(row)):
        words += [". At worst it" if len(rows) > 1 else ". It", f" is {stated(row, True, _digits(row))}"]
        words += [view.place(row.scenario, row.analysis)]
    words += [" (", Ref("requirements"), ")."]
    if verdict == "inconclusive":
        unsettled = [each for each in by_verdict[verdict] if math.isnan(each.replicates_needed)]
        if unsettled:
            where = view.place(unsettled[0].scenario, unsettled[0].analysis)
            words += [f" {capital(f'{where}, '.lstrip(', ') + prose(unsettled[0].note))}."]
        else:
            needed = max(each.replicates_needed for each in by_verdict[verdict])
            words += [f" About {count(float(f'{needed:.1e}'))} replicates would settle it."]
    return words


def _excess(row: Any) -> float:
    """How far a figure lies beyond its limits."""
    value = best_known(row)
    return max(
        (x for x in (value - row.at_most, row.at_least - value) if not math.isnan(x)), default=math.inf
    )


def _digits(row: Any) -> int:
    """The significant digits that tell an exact value from a limit that it only just misses."""
    rounded = {digits: float(f"{row.exact:.{digits}g}") for digits in range(4, 13)}
    missing = (digits for digits, x in rounded.items() if x < row.at_least or x > row.at_most)
    return next(missing, 4) if row.verdict == "fails" else 4


def _exact(row: Any) -> Value:
    """A value that fails is not rounded to one that would pass."""
    return Value(plain(row.exact, _digits(row)), row.exact) if row.verdict == "fails" else exact(row)


def _subject(view: View, row: Any) -> str:
    among = f" in the subset “{subset(row.subset)}”" * (row.subset != "all")
    return f"{figure_name(view, row.quantity, row.measure)}{among}"


def _limits(row: Any) -> str:
    limits = {"at least": row.at_least, "at most": row.at_most}
    return " and ".join(
        f"{words} {plain(limit, 9)}" for words, limit in limits.items() if not math.isnan(limit)
    )
