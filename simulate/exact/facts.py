"""What is known of an analysis without simulating it, as tables for the manifest."""

from ...results.records import SkippedRule, Tables
from ...study.errors import placed
from ..plan import ScenarioPlan
from .boundaries import boundaries
from .operating_characteristics import exact_values
from .priors import prior_summaries


def manifest_tables(plan: ScenarioPlan, name: str) -> Tables:
    """Return the analysis's skipped rules, exact figures, prior summaries and stopping boundaries."""
    analysis = plan.analyses[name]
    with placed("analyses", name):
        return Tables(
            skipped=[SkippedRule(rule=rule, reason=why) for rule, why in analysis.resolved.skipped.items()],
            exact=exact_values(plan, analysis),
            priors=prior_summaries(plan, analysis),
            boundaries=boundaries(plan, analysis),
        )
