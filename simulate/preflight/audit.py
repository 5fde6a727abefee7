"""A fast engine against NUTS on the same data sets. A scenario in which they disagree goes to NUTS.

The replicates are fixed by the seed and refitted before the run, so extending a run never changes its engine.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calibrant.models.batch import Batch
from calibrant.results.columns import Columns, select
from calibrant.results.manifest import Record
from calibrant.simulate.analyse import fit_once
from calibrant.simulate.data.generate import as_observed, first_replicates
from calibrant.simulate.judge import ERROR_RATIO
from calibrant.simulate.methods.engines import needs_audit
from calibrant.simulate.plan import AnalysisPlan, ScenarioPlan
from calibrant.study.language.functions import Array

PILOT = 4
AUDIT = 6
SCREENED = 100  # replicates among which half of the audit picks the hardest that were accepted
MOST_ESCALATED = 0.5
WORST_ALLOWED = 5.5  # errors; each is itself estimated from batches, so its ratio has heavy tails


class _UnfitError(Exception):
    """The fast engine cannot be trusted in this scenario, for the reason given."""


def audit(plan: ScenarioPlan, name: str) -> tuple[AnalysisPlan, dict[str, list[Record]]]:
    """The cell with its final engine, and the comparisons that decided it."""
    cell = plan.analyses[name]
    wanted = AUDIT if cell.resolved.spec.audit is None else cell.resolved.spec.audit
    pilot = PILOT if needs_audit(cell.engine) else 0
    batch = as_observed(plan, first_replicates(plan, max(SCREENED if wanted else 0, pilot + wanted)))
    sizes = [batch.n, *(look.at for look in cell.resolved.looks[:1])]
    records: list[Record] = []
    for stage, count, part in (("pilot", pilot, slice(pilot)), ("audit", wanted, slice(pilot, None))):
        if not count or not len(candidates := batch.take(part)):
            continue
        try:
            pairs = [
                x for n in sizes if (x := _refit(plan, cell, candidates.head(n), -(-count // len(sizes))))
            ]
            records += _compare(cell, stage, *map(_joined, zip(*pairs, strict=True))) if pairs else []
            if not all(record["agrees"] for record in records):
                raise _UnfitError("it disagreed with NUTS")
        except _UnfitError as reason:
            why = f"the {cell.engine} engine failed its {stage}: {reason}"
            return replace(cell, engine="nuts", why=why), {"audits": records}
    return cell, {"audits": records}


def _refit(
    plan: ScenarioPlan, cell: AnalysisPlan, batch: Batch, count: int
) -> tuple[Columns, Columns] | None:
    """The fast and the NUTS fits of `count` replicates; None if the model fits none of the block."""
    rules = list(cell.resolved.decisions.values())
    fast = fit_once(plan, replace(cell, escalates=False), batch, rules)
    accepted = np.flatnonzero(fast["converged"] == 1)
    if not (fitted := np.count_nonzero(fast["failed"] == 0)):
        return None
    if len(accepted) < (1 - MOST_ESCALATED) * fitted:
        raise _UnfitError(f"it passed its own checks on only {len(accepted)} of {fitted} data sets")
    hardest = accepted[np.argsort(-fast.get("fit.pareto_k", np.zeros(len(batch)))[accepted], kind="stable")]
    chosen = np.array(list(dict.fromkeys([*hardest[: count // 2], *accepted]))[:count])
    slow = fit_once(plan, replace(cell, engine="nuts", escalates=False), batch.take(chosen), rules)
    if np.count_nonzero(sound := slow["converged"] == 1) < len(chosen) / 2:
        raise _UnfitError("NUTS did not converge on most data sets, so there was nothing to compare with")
    return select(fast, chosen[sound]), select(slow, sound)


def _joined(parts: Sequence[Columns]) -> Columns:
    return {
        name: np.concatenate([x[name] for x in parts]) for name in parts[0] if all(name in x for x in parts)
    }


def _compare(cell: AnalysisPlan, stage: str, fast: Columns, slow: Columns) -> list[Record]:
    def record(quantity: str, column: str, error: Array, sd: Array, ends: list[Array]) -> Record:
        difference = fast[column] - slow[column]
        ratios = np.abs([difference / error, *ends])
        worst = float(np.where(np.isfinite(ratios), ratios, 0).max())
        mean, se = float(np.mean(difference)), float(np.sqrt(np.sum(error**2)) / len(error))
        return {
            "stage": stage,
            "quantity": quantity,
            "replicates": len(error),
            "difference": mean,
            "difference_se": se,
            "posterior_sd": float(np.mean(sd)),
            "worst": worst,
            "agrees": worst <= WORST_ALLOWED and not abs(mean) > 4.5 * se,
        }

    records = []
    with np.errstate(all="ignore"):
        for label in cell.resolved.labels:
            # A quantile's error follows the spread of the posterior near it, which a long tail stretches.
            width, sd = slow[f"{label}.high"] - slow[f"{label}.low"], slow[f"{label}.se"]
            relative = np.hypot(np.maximum(slow[f"{label}.error"] / sd, 0.016), fast[f"{label}.error"] / sd)
            ends = [
                (fast[end] - slow[end]) / (ERROR_RATIO[side] * relative * _stretch(slow, label, end, width))
                for side, end in (("low", f"{label}.low"), ("high", f"{label}.high"))
            ]
            median = cell.resolved.spec.estimator == "median"
            error = relative * (ERROR_RATIO["estimate"] * width / 3.92 if median else sd)
            records.append(record(label, f"{label}.estimate", error, sd, ends))
        for name in (x for x in fast if x.startswith("term.P(") and f"{x}.error" in fast):
            chance = (fast[name] + slow[name]) / 2
            error = np.sqrt(
                fast[f"{name}.error"] ** 2 + slow[f"{name}.error"] ** 2 + chance * (1 - chance) / 4000
            )
            records.append(record(name.removeprefix("term."), name, error, np.full(1, np.nan), []))
    return records


def _stretch(fit: Columns, label: str, end: str, width: Array) -> Array:
    reach = np.abs(fit[end] - fit[f"{label}.estimate"])
    return np.asarray(np.maximum(reach * np.maximum(2 * reach / width, 1), width / 2) / 1.96)
