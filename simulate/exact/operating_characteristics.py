"""The exact operating characteristics of a design, where its outcomes can be listed or integrated."""

from ...results.manifest import Record
from ...study.language.distributions import RANDOM
from ...study.language.expression import Call, Name, calls
from ..plan import AnalysisPlan, ScenarioPlan
from ..trial.sufficient.fixed_groups import sole_likelihood
from .counts import enumerated
from .normal import integrated


def exact_values(plan: ScenarioPlan, cell: AnalysisPlan, estimands: bool = True) -> list[Record]:
    """A record for each figure that has an exact value. There are none unless the design is recognised.

    Describing the estimands is most of the cost of an enumeration, and is skipped without `estimands`.
    """
    likelihood = sole_likelihood(cell)
    if likelihood is None or not isinstance(likelihood.observed, Name) or plan.supplied.axes:
        return []
    line = plan.study.lines.get(likelihood.observed.id)
    if not isinstance(line, Call) or line.keywords or calls(line, *RANDOM) != [line]:
        return []
    if likelihood.distribution.function != "normal":
        figures, method = enumerated(plan, cell, line, estimands), "enumeration"
    else:
        figures = integrated(plan, cell, line)
        method = "numerical integration" if cell.resolved.looks else "closed form"
    return [
        {"quantity": quantity, "measure": measure, "value": float(value), "method": method}
        for (quantity, measure), value in figures.items()
    ]
