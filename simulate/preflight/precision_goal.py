"""The refusal, before anything is simulated, of a target Monte Carlo error for a figure that no run has."""

from collections.abc import Sequence

from ...study.schema import Precision, Study
from ..plan import ScenarioPlan
from ..running.precision import covers, no_such_figure
from .required import figures_of


def check_precision(study: Study, plans: Sequence[ScenarioPlan]) -> None:
    """Raise an error if `replicates:` aims at a figure that none of the analyses has.

    Propensity diagnostics, and the outputs of a user's function, are known only once there are rows.
    """
    goal = study.replicates
    if not isinstance(goal, Precision) or study.weighting:
        return
    for plan in plans:
        for analysis in plan.analyses.values():
            is_known = analysis.traits.compiled or not analysis.traits.code
            if not is_known or any(
                covers(goal, key.quantity, [key.measure]) for key in figures_of(plan, analysis)
            ):
                return
    raise no_such_figure(goal)
