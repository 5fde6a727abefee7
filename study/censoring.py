"""Who has an outcome, and the model of that chance by whose inverse they are weighted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .errors import InputError
from .formulas import Design
from .language.evaluate import as_value, evaluate
from .language.expression import Call, Name, Node, Number, calls, joined, names
from .language.shapes import Scope
from .schema import Study
from .true_scores import true_logit


@dataclass(frozen=True)
class CensoringModel:
    """The chance that the condition `has_outcome` holds, which is fitted on `design`.

    `truth` is its true logit, if the study draws the loss of an outcome in the bernoulli line `drawn_in`. The
    oracle has no design. It takes the truth, and without one analyses those with an outcome as they are.
    """

    has_outcome: Node
    design: Design | None = None
    truth: Node | None = None
    drawn_in: str | None = None


def censoring_model(study: Study, outcomes: Sequence[Node], scope: Scope, real: bool) -> CensoringModel:
    """The model for these outcomes, as yet without a design. Whoever lacks one of them is censored."""
    is_lost = joined("or", [_is_lost(outcome, scope) for outcome in dict.fromkeys(outcomes)])
    has_outcome = Call("not", (is_lost,))
    conditions = {study.missing[name] for name in names(*outcomes) & study.missing.keys()}
    if not conditions and not real and study.lines and not study.cohort:
        return CensoringModel(has_outcome, truth=Number(math.inf))  # nobody can lose an outcome
    if real or len(conditions) != 1 or any(calls(outcome, "missing", "where") for outcome in outcomes):
        return CensoringModel(has_outcome)
    (condition,) = conditions
    columns = names(condition) - scope.constants.keys()
    if len(columns) != 1 or scope.axes(condition).size:
        return CensoringModel(has_outcome)
    (column,) = columns
    try:
        logit = true_logit(study, column)
    except InputError:  # the study states no probability for this column
        return CensoringModel(has_outcome)
    lost_at_0, lost_at_1 = (
        bool(evaluate(condition, scope.constants | {column: as_value(code)}).item()) for code in (0, 1)
    )
    if lost_at_0 == lost_at_1:
        return CensoringModel(has_outcome)
    return CensoringModel(has_outcome, truth=logit if lost_at_0 else Call("neg", (logit,)), drawn_in=column)


def selects_complete_cases(rows: Node | None, outcomes: Sequence[Node]) -> bool:
    """Whether a `rows:` asks if an outcome is missing."""
    return rows is not None and not names(*calls(rows, "missing")).isdisjoint(names(*outcomes))


def _is_lost(outcome: Node, scope: Scope) -> Node:
    """The condition that an outcome is blank because a column is. The log of -1 is not lost."""
    blank_columns: list[Node] = []
    for name in sorted(names(outcome) & set(scope.columns)):
        is_blank = Call("missing", (Name(name),))
        blank_columns.append(Call("any", (is_blank,)) if scope.names[name].size else is_blank)
    is_blank = Call("missing", (outcome,))
    return Call("and", (is_blank, joined("or", blank_columns))) if blank_columns else is_blank
