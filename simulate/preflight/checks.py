"""The pre-flight checks, which catch a fault in the study that would otherwise pass for bias."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...models.validity import invalid_data_reasons, without_unanalysed
from ...results.manifest import Record
from ...study.errors import Problem, mistake, placed
from ...study.language.expression import calls, names
from ...study.language.functions import OVER_PARTICIPANTS, Array
from ...study.schema import Sampler
from ..data.generate import (
    as_observed,
    draw_parameters,
    first_replicates,
    preflight_trials,
)
from ..data.streams import Independent
from ..data.supplied import check_randomness
from ..data.truth import (
    Integral,
    ancestors,
    integrate_definition,
    truths,
    varies_between_trials,
)
from ..methods.fitting import fit_whole
from ..plan import AnalysisPlan, ScenarioPlan

type Tables = dict[str, list[Record]]
type Integrals = dict[str, Integral]

ROUNDING = 5e-4  # a stated truth may be rounded by this share of itself
TRIED = 20  # replicates that must all fail, in every scenario checked, for a run to stop


def check_generator(plan: ScenarioPlan) -> None:
    """Refuse a Python generator that ignores its random numbers.

    It need draw nothing itself if it is handed a draw for each participant, or stands beside a cohort.
    """
    if not plan.supplied.generator:
        return
    parameters = draw_parameters(plan, Independent(plan.data_seeds.child("trial run")), 1)
    draws = sum(x.size for name, x in parameters.items() if name not in plan.constants)
    needs_noise = draws < plan.resolved.n and not plan.supplied.cohort
    check_randomness(plan.supplied.generator, parameters, plan.resolved.n, needs_noise)


def settle_truths(plan: ScenarioPlan, integrals: Integrals) -> tuple[dict[str, Array], Tables]:
    """The truths that are the same in every replicate, and each definition against its stated truth."""
    batch, scope = preflight_trials(plan), plan.resolved.scope
    fixed: dict[str, Array] = {}
    tables: Tables = {"truths": [], "preflight": []}
    for name, estimand in plan.study.estimands.items():
        stated, definition, labels = (
            estimand.truth,
            estimand.definition,
            plan.resolved.estimands[name].labels(name),
        )
        error, method = np.zeros(len(labels)), "stated"
        if definition:
            with placed("estimands", name, "definition"):
                found = _integral(plan, name, batch, integrals)
        if stated:
            value = truths(plan, batch, [name])[name][0]
            if scope.is_constant(stated):
                fixed[name] = value
            if definition:
                of_sample = names(stated) & batch.columns or calls(stated, *OVER_PARTICIPANTS)
                apart = np.abs(found.value - value) > 6 * found.error + ROUNDING * np.abs(value) + 1e-9
                verdicts = np.where(apart, "unavailable" if of_sample else "differs", "agrees")
                tables["preflight"] += check_records(
                    "definition", labels, found.value, found.error, value, verdicts
                )
        else:
            assert definition
            value, error, method = found.value, found.error, "exact" if found.exact else "integrated"
            if not varies_between_trials(plan, definition):
                fixed[name] = value
        tables["truths"] += [
            {"quantity": label, "value": float(x) if name in fixed else None, "method": method}
            | {"error": float(its) if name in fixed else 0.0}
            for label, x, its in zip(labels, value, error, strict=True)
        ]
    return fixed, tables


def disagreements(records: Iterable[Record]) -> Iterator[Problem]:
    for each in records:
        if each["check"] == "definition" and each["verdict"] == "differs":
            cause = f"the truth is {each['truth']:.6g}, but the definition gives {each['value']:.6g}"
            hint = "check the sign, the coding and the scale; with `definition` alone the truth is computed"
            yield Problem(
                f"{cause} (in scenario {each['scenario']})",
                hint,
                ("estimands", each["quantity"].split("[")[0]),
            )


def always_fails(_: ScenarioPlan, plans: Sequence[ScenarioPlan], name: str) -> Problem | None:
    """The mistake, if an analysis fails on all of the first replicates of all these scenarios."""
    reason = ""
    for plan in plans:
        cell, batch = plan.analyses[name], as_observed(plan, first_replicates(plan, TRIED))
        if program := cell.resolved.program:
            with placed("analyses", name):
                reasons = invalid_data_reasons(
                    program, without_unanalysed(program, batch.where(cell.resolved.spec.rows))
                )
            if len(reasons) < len(batch):
                return None
            reason = reasons[0]
            continue
        for position in range(len(batch)):
            fit = fit_whole(plan, quick_cell(cell), batch.take([position]))
            if not fit.failed[0]:
                return None
            reason = str(fit.problems[0])
            if fit.problems[0].lost_its_process and position >= 2:
                break
    return Problem(
        f"the analysis failed on every replicate that was tried: {reason}", "correct it", ("analyses", name)
    )


def reversals(records: Iterable[Record]) -> Iterator[Problem]:
    for each in records:
        if each["verdict"] == "reversed":
            cause = (
                f"in one very large trial `{each['quantity']}` is estimated as {each['value']:.4g}, "
                f"which is minus its truth of {each['truth']:.4g} (in scenario {each['scenario']})"
            )
            hint = "check the coding of the arms and the direction of the subtraction"
            yield Problem(cause, hint, ("analyses", each["analysis"]))


def _integral(plan: ScenarioPlan, name: str, batch: Batch, known: Integrals) -> Integral:
    """The definition's value in the block's first trial. Scenarios with the same population share it."""
    definition = plan.study.estimands[name].definition
    assert definition
    first = batch.take([0])
    read = ancestors(plan, names(definition))
    values = {
        x: first.values[x].tolist()
        for x in sorted((read | ({"n"} if "row" in read else set())) - first.columns)
    }
    if (key := repr([name, values])) not in known or (
        read & first.columns and varies_between_trials(plan, definition)
    ):
        known[key] = integrate_definition(plan, definition, first.values)
    if not np.isfinite(known[key].value).all():
        hint = "check what it divides by"
        hint += ", and remove the cohort's rows in which what it reads is blank" * bool(plan.study.cohort)
        raise mistake(f"the definition is not a finite number (in scenario {plan.label})", hint)
    return known[key]


def quick_cell(cell: AnalysisPlan) -> AnalysisPlan:
    """The cell with no retries and short chains: enough to see whether it runs and where it lands."""
    if not cell.traits.compiled:
        return cell
    spec = cell.resolved.spec.model_copy(
        update={"sampler": Sampler(chains=2, draws=100, tune=200, target_accept=0.8)}
    )
    return replace(cell, resolved=replace(cell.resolved, spec=spec))


def check_records(
    check: str, labels: list[str], values: Array, errors: Array, truth: Array, verdicts: Array
) -> list[Record]:
    """The rows of the table `preflight` for one check."""
    fields = ("quantity", "value", "error", "truth", "verdict")
    rows = zip(labels, values.tolist(), errors.tolist(), truth.tolist(), verdicts.tolist(), strict=True)
    return [{"check": check} | dict(zip(fields, row, strict=True)) for row in rows]
