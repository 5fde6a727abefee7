"""What is known of a cell without simulating it, as tables for the manifest."""

from ...results.manifest import Record
from ...study.errors import placed
from ..plan import ScenarioPlan
from ..trial.future_data import check_predictive
from .boundaries import boundaries
from .operating_characteristics import exact_values
from .priors import prior_summaries


def manifest_tables(plan: ScenarioPlan, name: str) -> dict[str, list[Record]]:
    cell = plan.analyses[name]
    check_predictive(plan, cell)
    with placed("analyses", name):
        return {
            "skipped": [{"rule": rule, "reason": reason} for rule, reason in cell.resolved.skipped.items()],
            "exact": exact_values(plan, cell),
            "priors": prior_summaries(plan, cell),
            "boundaries": boundaries(plan, cell),
        }
