"""The exact operating characteristics of a design, where its outcomes can be listed or integrated."""

from typing import Literal

from ...results.records import ExactValue
from ...study.language.distributions import RANDOM
from ...study.language.expression import Call, calls, names
from ..plan import AnalysisPlan, ScenarioPlan
from ..trial.sufficient.fixed_groups import sole_likelihood
from .counts import enumerated
from .normal import integrated


def exact_values(plan: ScenarioPlan, analysis: AnalysisPlan, estimands: bool = True) -> list[ExactValue]:
    """Return each figure that has an exact value. There are none unless the design is recognised.

    Describing the estimands is most of the cost of an enumeration, and is skipped without `estimands`.
    """
    likelihood = sole_likelihood(plan, analysis)
    if likelihood is None or plan.supplied.axes:
        return []
    (outcome,) = names(likelihood.observed)
    outcome_line = plan.study.lines.get(outcome)
    is_one_draw = (
        isinstance(outcome_line, Call)
        and not outcome_line.keywords
        and calls(outcome_line, *RANDOM) == [outcome_line]
    )
    if not is_one_draw:
        return []
    assert isinstance(outcome_line, Call)
    method: Literal["enumeration", "numerical integration", "closed form"]
    if likelihood.distribution.function == "normal":
        figures = integrated(plan, analysis, outcome_line)
        method = "numerical integration" if analysis.resolved.looks else "closed form"
    else:
        figures, method = enumerated(plan, analysis, outcome_line, estimands), "enumeration"
    return [
        ExactValue(quantity=str(key.quantity), measure=key.measure, value=float(value), method=method)
        for key, value in figures.items()
    ]
