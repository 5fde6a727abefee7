"""What is known of a cell without simulating it, as tables for the manifest."""

from calibrant.results.manifest import Record
from calibrant.simulate.exact.boundaries import boundaries
from calibrant.simulate.exact.operating_characteristics import exact_values
from calibrant.simulate.exact.priors import prior_summaries
from calibrant.simulate.plan import ScenarioPlan
from calibrant.simulate.trial.future_data import check_predictive
from calibrant.study.errors import placed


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
