"""`calibrant check`: everything short of the run itself."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from ..results.records import PreflightCheck
from ..simulate.isolation.child import begin_command
from ..simulate.plan import AnalysisPlan, ScenarioPlan
from ..simulate.planning import make_plans
from ..simulate.preflight.prepare import prepare
from ..simulate.running.pool import open_pool
from ..simulate.tasks.timing import seconds_per_replicate
from ..study.language.expression import names
from ..study.load import StudyLike
from .progress import show_progress


def check(study: StudyLike, *, workers: int | None = None, progress: bool = True) -> pd.DataFrame:
    """Validate a study and run its pre-flight checks. A mistake raises `InputError`.

    There is a row per scenario and analysis: the `columns` read, the `engine` and `why`, `notes` from the
    checks, and the `seconds` that its replicates should take on one core (at the cap, for a precision).
    """
    begin_command()
    study, plans = make_plans(study)
    with study.source.locating(), show_progress(progress) as shown, open_pool(workers) as pool:
        shown.stage("Pre-flight checks")
        prepared = prepare(study, plans, pool)
        shown.stage("Timing")
        seconds = seconds_per_replicate(prepared.plans, pool)
        prepared.confirm()
    replicates = study.replicates if isinstance(study.replicates, int) else study.replicates.at_most
    notes = _notes_on_limits(prepared.tables.preflight)
    rows = []
    for plan in prepared.plans:
        for name, analysis in plan.analyses.items():
            skipped = [f"{rule} does not apply: {why}" for rule, why in analysis.resolved.skipped.items()]
            rows.append(
                {
                    "scenario": plan.label,
                    "analysis": name,
                    "columns": ", ".join(_columns_read(plan, analysis)),
                    "engine": analysis.engine,
                    "why": analysis.why,
                    "notes": "; ".join([*notes[plan.label, name], *skipped]),
                    "replicates": replicates,
                    "seconds": replicates * seconds[plan.label, name],
                }
            )
    return pd.DataFrame(rows)


def _notes_on_limits(checks: Sequence[PreflightCheck]) -> dict[tuple[str, str | None], list[str]]:
    """By scenario and analysis, a note on each estimate that does not tend to its truth."""
    notes = defaultdict(list)
    for record in checks:
        if record.check == "limit" and record.verdict == "differs":
            notes[record.scenario, record.analysis].append(
                f"in a very large trial {record.quantity} tends to {record.value:.3g}, not {record.truth:.3g}"
            )
    return notes


def _columns_read(plan: ScenarioPlan, analysis: AnalysisPlan) -> list[str]:
    """The columns that a model reads, or the rules if there is none. A function gets all but the hidden."""
    resolved, clock = analysis.resolved, plan.resolved.clock
    if resolved.program:
        read = resolved.program.inputs.keys() | names(resolved.spec.rows)
    elif resolved.spec.estimates or analysis.traits.weighted:
        read = set(plan.resolved.columns) - (clock.hidden if clock else set())
    else:
        read = names(resolved.spec.rows, *(term.node for term in resolved.terms.values()))
    return [column for column in plan.resolved.columns if column in read]
