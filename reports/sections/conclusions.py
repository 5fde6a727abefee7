"""The first page, the findings in full, and the verdict on each requirement."""

import math
from collections.abc import Iterator, Sequence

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
    only_if,
    table,
    whole,
)
from ..findings.first_page import all_findings, headlines
from ..findings.readings import reading
from ..grid import out_of
from ..grouping import grouped
from ..numbers import count, plain, two_digits
from ..printed import exact, shown, stated
from ..rows import RequirementRow
from ..scorecard import scorecard
from ..tables import notes, trouble_columns
from ..view import View
from ..words import capital, figure_name, joined, prose, subset

_VERDICTS = {"fails": "Not met", "inconclusive": "Inconclusive", "holds": "Met"}  # the worst first
_STATES = {"fails": "not met", "inconclusive": "undecided", "holds": "met"}


def conclusions(view: View) -> Iterator[Block]:
    """Write the first page: the verdicts, the scorecard and its figure, and at most five sentences."""
    by_number = grouped(view.requirements, lambda row: row.requirement)
    verdicts = [_verdict(view, view.study.require[number - 1], rows) for number, rows in by_number.items()]
    if verdicts:
        yield Bullets(verdicts)
    yield from scorecard(view)
    yield Bullets(headlines(view))


def findings(view: View) -> Iterator[Block]:
    """Write every finding, each with its worst case and its table."""
    replicates = view.grid.replicates("replicate" if view.imported else "simulated trial")
    analyses = joined([f"“{name}”" for name in view.analyses])
    has_analyses = view.study.analyses or view.imported
    singular, plural = ("analysis", "analyses") if has_analyses else ("weighting", "weightings")
    where = "one scenario" if len(view.scenarios) == 1 else f"each of {len(view.scenarios):,} scenarios"
    yield Paragraph(
        f"This appendix reports on the {singular if len(view.analyses) == 1 else plural} {analyses}, "
        f"from {replicates} in {where}. "
        "MCSE is the Monte Carlo standard error: the noise that a finite simulation leaves in a figure."
    )
    yield Bullets([item for items in all_findings(view).values() for item in items])


def requirements(view: View) -> Iterator[Block]:
    """Tabulate the verdict on each requirement in each scenario."""
    rows = view.requirements
    if not rows:
        return
    yield Paragraph(
        "A requirement is met only if its exact value meets the limit or, where there is none, its whole 95% "
        "Monte Carlo interval does, with every fit that failed or did not converge counted against "
        "it."
    )
    records = (
        {"Requirement": f"{capital(_subject(view, row))} {_limits(row)}"}
        | view.grid.where(*row.key)
        | {"Simulated": shown(row), "Exact": _exact(row), "Replicates used": whole(row.used)}
        | trouble_columns(view, row.key)
        | {"Verdict": Strong(_VERDICTS[row.verdict]), "Replicates needed": whole(row.replicates_needed)}
        for row in rows
    )
    yield from table(
        "requirements", "The verdict on each requirement, in each scenario.", records, notes(rows)
    )


def _verdict(view: View, requirement: Requirement, rows: Sequence[RequirementRow]) -> Rich:
    """State a requirement, its worst verdict in any scenario, and the worst figure with that verdict."""
    by_verdict = grouped(rows, lambda row: row.verdict)
    verdict = next(name for name in _VERDICTS if name in by_verdict)
    worst = max(by_verdict[verdict], key=_excess)
    words: list[Rich] = [
        Strong(f"{_VERDICTS[verdict]}. "),
        f"The {_subject(view, worst)}{_known_as(view, rows)} must be {_limits(requirement)}",
    ]
    if requirement.where:
        words += [" where ", Math(condition(requirement.where))]
    if len(rows) > 1:
        first, *others = (name for name in _STATES if name in by_verdict)
        tally = [f"{_STATES[first]} in {out_of(len(by_verdict[first]), rows)}"]
        tally += [f"{_STATES[name]} in {len(by_verdict[name]):,}" for name in others]
        words.append(f". That is {joined(tally)}")
    if math.isfinite(worst.best_known):
        figure = stated(worst, with_count=True, digits=_digits(worst))
        opening = "At worst it" if len(rows) > 1 else "It"
        if any(_excess(row) > _excess(worst) for row in rows):
            opening = f"Where it is {_STATES[verdict]}, at worst it"
        words.append(f". {opening} is {figure}{view.grid.place(*worst.key)}")
    words += [" (", Ref("requirements"), ")."]
    if verdict == "inconclusive":
        words.append(f" {_what_would_settle(view, by_verdict[verdict])}")
    return words


def _known_as(view: View, rows: Sequence[RequirementRow]) -> str:
    """Call the required rate a type I error or power, if it is that in every scenario."""
    if any((row.measure, row.subset) != ("rate", "all") for row in rows):
        return ""
    first, *others = {reading(view, row) for row in rows}
    return only_if(first and not others, f" ({first})")


def _what_would_settle(view: View, inconclusive: Sequence[RequirementRow]) -> str:
    """Say how many replicates would give a verdict, or why no number would."""
    for row in inconclusive:
        if math.isnan(row.replicates_needed):
            where = view.grid.place(*row.key).strip()
            return capital(only_if(where, f"{where}, ") + f"{prose(row.note)}.")
    needed = max(row.replicates_needed for row in inconclusive)
    return f"About {count(two_digits(needed))} replicates might settle it, unless it lies on the limit."


def _excess(row: RequirementRow) -> float:
    """Return how far a figure lies beyond its limits. One without a value ranks as the worst."""
    gaps = (row.best_known - row.at_most, row.at_least - row.best_known)
    return max((gap for gap in gaps if not math.isnan(gap)), default=math.inf)


def _digits(row: RequirementRow) -> int:
    """Return the significant digits that tell an exact value from a limit that it only just misses."""
    if row.verdict == "fails":
        for digits in range(4, 13):
            rounded = float(f"{row.exact:.{digits}g}")
            if rounded < row.at_least or rounded > row.at_most:
                return digits
    return 4


def _exact(row: RequirementRow) -> Value:
    """Print an exact value, so that one which fails is not rounded to one that would pass."""
    return Value(plain(row.exact, _digits(row)), row.exact) if row.verdict == "fails" else exact(row)


def _subject(view: View, row: RequirementRow) -> str:
    """Name the figure that is required."""
    among = only_if(row.subset != "all", f" in the subset “{subset(view, row.subset)}”")
    return f"{figure_name(view, row.quantity, row.measure)}{among}"


def _limits(limited: Requirement | RequirementRow) -> str:
    """State a requirement's limits, or those of them that bind one row."""
    limits = {"at least": limited.at_least, "at most": limited.at_most}
    return " and ".join(
        f"{words} {plain(limit, 9)}"
        for words, limit in limits.items()
        if limit is not None and not math.isnan(limit)
    )
