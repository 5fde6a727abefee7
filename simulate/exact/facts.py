"""What is known of a cell without simulating it, as tables for the manifest."""

from calibrant.diagnostics.manifest import Record
from calibrant.simulate.exact.boundaries import boundaries
from calibrant.simulate.exact.outlook import check_predictive
from calibrant.simulate.exact.priors import prior_summaries
from calibrant.simulate.exact.values import exact_values
from calibrant.simulate.plan import Plan
from calibrant.study.mistakes import placed


def facts(plan: Plan, name: str) -> dict[str, list[Record]]:
    cell = plan.cells[name]
    check_predictive(plan, cell)
    with placed("analyses", name):
        return {
            "skipped": [{"rule": rule, "reason": reason} for rule, reason in cell.planned.skipped.items()],
            "exact": exact_values(plan, cell),
            "priors": prior_summaries(plan, cell),
            "boundaries": boundaries(plan, cell),
        }
