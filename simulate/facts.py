"""What is known of a cell without simulating it, as tables for the manifest."""

from calibrant.diagnostics.manifest import Record
from calibrant.simulate.futures import check_predictive
from calibrant.simulate.plan import Plan


def facts(plan: Plan, name: str) -> dict[str, list[Record]]:
    check_predictive(plan, plan.cells[name])
    skipped = plan.cells[name].planned.skipped
    return {"skipped": [{"rule": rule, "reason": reason} for rule, reason in skipped.items()]}
