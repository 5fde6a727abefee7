"""A fast engine against NUTS on the same data sets. A scenario in which they disagree goes to NUTS.

The replicates are fixed by the seed and refitted before the run, so extending a run never changes its engine.
"""

from dataclasses import replace

import numpy as np

from ...models.batch import Batch
from ...results.columns import Columns
from ...results.fits import Fits, concatenate
from ...results.manifest import Record
from ...study.language.functions import Array
from ...study.stages import Stage
from ..data.generate import as_observed, first_replicates
from ..judging import ERROR_RATIO
from ..plan import AnalysisPlan, ScenarioPlan
from ..trial.loop import walk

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
    pilot = PILOT if cell.traits.needs_audit else 0
    batch = as_observed(plan, first_replicates(plan, max(SCREENED if wanted else 0, pilot + wanted)))
    final = replace(cell.resolved.stages[-1], subsets=())
    stages = [final, *(replace(final, at=look.at) for look in cell.resolved.looks[:1])]
    records: list[Record] = []
    for stage, count, part in (("pilot", pilot, slice(pilot)), ("audit", wanted, slice(pilot, None))):
        if not count or not len(candidates := batch.take(part)):
            continue
        try:
            pairs = [
                x for at in stages if (x := _refit(plan, cell, at, candidates, -(-count // len(stages))))
            ]
            records += _compare(cell, stage, *map(concatenate, zip(*pairs, strict=True))) if pairs else []
            if not all(record["agrees"] for record in records):
                raise _UnfitError("it disagreed with NUTS")
        except _UnfitError as reason:
            why = f"the {cell.engine} engine failed its {stage}: {reason}"
            return replace(cell, engine="nuts", why=why), {"audits": records}
    return cell, {"audits": records}


def _refit(
    plan: ScenarioPlan, cell: AnalysisPlan, stage: Stage, trials: Batch, count: int
) -> tuple[Fits, Fits] | None:
    """The fast and the NUTS fits of `count` trials at one stage; None if the model fits none of them."""
    (step,) = walk(plan, replace(cell, escalates=False), trials, [stage])
    fast = step.fits
    accepted, fitted = np.flatnonzero(fast.converged), np.count_nonzero(~fast.failed)
    if not fitted:
        return None
    if len(accepted) < (1 - MOST_ESCALATED) * fitted:
        raise _UnfitError(f"it passed its own checks on only {len(accepted)} of {fitted} data sets")
    pareto_k = fast.diagnostics.get("pareto_k", np.zeros(len(trials)))
    hardest = accepted[np.argsort(-pareto_k[accepted], kind="stable")]
    chosen = np.array(list(dict.fromkeys([*hardest[: count // 2], *accepted]))[:count])
    (step,) = walk(plan, replace(cell, engine="nuts", escalates=False), trials.take(chosen), [stage])
    slow = step.fits
    if np.count_nonzero(slow.converged) < len(chosen) / 2:
        raise _UnfitError("NUTS did not converge on most data sets, so there was nothing to compare with")
    return fast.take(chosen[slow.converged]), slow.take(slow.converged)


def _compare(cell: AnalysisPlan, stage: str, fast_fits: Fits, slow_fits: Fits) -> list[Record]:
    fast, slow = (fits.columns(cell.resolved.estimands) for fits in (fast_fits, slow_fits))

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
