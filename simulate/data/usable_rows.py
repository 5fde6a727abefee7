"""The rows of a cohort that can be simulated: those in which a blank stops no draw and no truth."""

from collections.abc import Iterator, Mapping

import numpy as np

from ...study.errors import mistake
from ...study.forecaster import conjuncts
from ...study.language.distributions import RANDOM
from ...study.language.evaluate import evaluate
from ...study.language.expression import Call, Name, Node, calls, names, text
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.language.shapes import Scope, ValueShape
from ...study.schema import Study


def usable_rows(study: Study, cohort: Mapping[str, Array]) -> Array:
    """Mark the rows to simulate. Any other must be one that every analysis leaves out by its `rows:`."""
    is_usable = np.ones(next(iter(cohort.values())).shape[1], bool)
    unusable = {}
    for name, column in cohort.items():
        is_blank = (column != column)[0].all(-1)
        if is_blank.any() and _is_needed(study, name, _definitions_needed(study)):
            unusable[name] = is_blank
            is_usable &= ~is_blank
    if not unusable:
        return is_usable

    is_analysed = np.zeros_like(is_usable)
    for condition in _conditions_on_rows(study):
        is_analysed |= _may_hold(condition, study, cohort)
    in_the_way = {name: int((is_blank & is_analysed).sum()) for name, is_blank in unusable.items()}
    in_the_way = {name: count for name, count in in_the_way.items() if count}
    if in_the_way:
        listed = ", ".join(f"`{name}` in {count:,}" for name, count in in_the_way.items())
        complete = " and ".join(f"not missing({text(Name(name))})" for name in unusable)
        hint = f"fill them under `columns:`, or give the weighting and each analysis `rows: {complete}`"
        if not any(_is_needed(study, name, []) for name in in_the_way):
            hint = (
                "draw the outcome from a regression under `fits`; or state the estimand's `truth`, and give "
                f"each candidate `censoring:`; or {hint}"
            )
        raise mistake(f"some rows cannot be simulated, since they are blank: {listed}", hint, ("cohort",))
    if not is_usable.any():
        raise mistake("no row can be simulated: each has a blank", "look for an empty column", ("cohort",))
    return is_usable


def weights_for_blank_outcomes(study: Study) -> bool:
    """Whether a cohort's own blank outcomes are left to a candidate's `censoring:`."""
    candidates = study.weighting.candidates.values() if study.weighting and study.cohort else ()
    return any(candidate.censoring is not None for candidate in candidates)


def _definitions_needed(study: Study) -> list[Node]:
    """The definitions that must be worked out on every row. Under censoring a stated truth stands alone."""
    return [
        estimand.definition
        for estimand in study.estimands.values()
        if estimand.definition and not (estimand.truth and weights_for_blank_outcomes(study))
    ]


def _is_needed(study: Study, column: str, definitions: list[Node]) -> bool:
    """Whether a blank in a column of the file is certain to reach a draw's parameters, or a definition."""
    blank = {column}
    for name, line in study.lines.items():
        if any(_is_blank(argument, blank) for draw in calls(line, *RANDOM) for argument in draw.args):
            return True
        blank = blank | {name} if _is_blank(line, blank) else blank - {name}
    means = [mean for definition in definitions for mean in calls(definition, "E")]
    return any(
        _is_blank(outcome, blank - dict(mean.keywords).keys())
        for mean in means
        for outcome in mean.args
        if names(mean.keyword("given")) <= set(study.weighting.treatment if study.weighting else ())
    )


def _is_blank(node: Node, blank: set[str]) -> bool:
    """Whether an expression is blank wherever these names are, whatever else it reads."""
    if not isinstance(node, Call):
        return isinstance(node, Name) and node.id in blank
    if node.function in ("missing", "any", "all", *OVER_PARTICIPANTS) or node.keyword("among"):
        return False
    are_blank = [_is_blank(argument, blank) for argument in node.args]
    if node.function == "where":
        return any(are_blank[:1]) or all(are_blank[1:])
    return all(are_blank) if node.function in ("and", "or", "list") else any(are_blank)


def _conditions_on_rows(study: Study) -> Iterator[list[Node]]:
    """For each candidate and each analysis, the conditions that all hold for those whom it reads."""
    weighting, of_candidate = study.weighting, {}
    if weighting:
        of_candidate = {
            name: candidate.rows or weighting.rows for name, candidate in weighting.candidates.items()
        }
        yield from map(conjuncts, [weighting.rows, *of_candidate.values()])
    for analysis in study.analyses.values():
        yield conjuncts(analysis.rows) + conjuncts(of_candidate.get(analysis.weighting or ""))


def _may_hold(conditions: list[Node], study: Study, cohort: Mapping[str, Array]) -> Array:
    """Mark the rows that are not ruled out by a condition that reads only the file."""
    from_file = {name: column for name, column in cohort.items() if name not in study.lines}
    scope = Scope(
        {name: ValueShape(True, x.shape[-1] if x.shape[-1] > 1 else None) for name, x in from_file.items()}
    )
    may_hold = np.ones(next(iter(cohort.values())).shape[1], bool)
    for condition in conditions:
        if names(condition) <= from_file.keys() and not calls(condition, *OVER_PARTICIPANTS):
            scope.single(condition, "`rows`", rows=True)
            may_hold &= evaluate(condition, from_file)[0, :, 0] != 0
    return may_hold
