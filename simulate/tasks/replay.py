"""One stored row made again: its trial, and the chains of its fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ...models.batch import Batch
from ...models.validity import invalid_data_problems, without_unanalysed
from ...results.columns import Columns
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...study.errors import mistake
from ...study.stages import Stage
from ..data.generate import as_observed, blocks
from ..data.truth import truths
from ..methods.bayesian import summarise_posterior
from ..methods.engines import engine_for
from ..methods.fitting import data_means
from ..plan import AnalysisPlan, Request, ScenarioPlan
from ..trial.loop import walk
from ..trial.rows import analyse, truth_columns

if TYPE_CHECKING:
    from ...models.nuts import Chains

type StoredRow = Mapping[str, Any]

_FIGURES = (".estimate", ".se", "max_weight", "mean_weight", "max_smd")


@dataclass
class Refit:
    """`complete` is the whole trial with nothing blank. `differences` lists what is not as it was stored."""

    complete: Batch
    analysed: Batch
    differences: list[str]
    notes: list[str] = field(default_factory=list)
    chains: "Chains | None" = None


def refit(plan: ScenarioPlan, analysis: AnalysisPlan, row: StoredRow, at: int | None) -> Refit:
    """The trial of a row and, for a Bayesian analysis, its fit at the look `at` or where the trial ended."""
    complete = next(blocks(plan, row["replicate"], row["replicate"] + 1))
    observed, problem = as_observed(plan, complete), FitProblem.from_stored(row["reason"])
    stages = {stage.label: stage for stage in analysis.resolved.stages}
    last = next(stages[size] for size in (row.get("sample_size"), problem.at, complete.n) if size in stages)
    if at is not None and (at not in stages or at > last.at):
        reached = ", ".join(str(size) for size in stages if size <= last.at)
        raise mistake(f"the trial had no look at {at}", f"choose from: {reached}")
    stage = last if at is None else stages[at]

    def analysed(stage: Stage) -> Batch:
        return observed.head(stage.at).where(analysis.resolved.spec.rows)

    differences = _differing(row, _checkable(plan, analysis, row, complete, analysed(last)))
    replayed = Refit(complete, analysed(stage), differences)
    if stage.at < complete.n:
        replayed.notes.append(f"This is the look at {stage.at} of the {complete.n} planned participants.")
    if problem.at is not None and problem.at < stage.at:
        replayed.notes.append(f"The row's reason is about an earlier look; `--at {problem.at}` replays that.")
    if differences:
        return replayed
    if problem.lost_its_process:
        replayed.notes.append("The fit is not tried again, since it hung or ended its process.")
    elif analysis.traits.has_posterior:
        if stage is not last:
            (step,) = walk(plan, analysis, observed, [stage])
            row = {name: column[0] for name, column in step.fits.columns(analysis.resolved.estimands).items()}
        _sample(Request(plan, analysis, stage), row, replayed)
    elif not analysis.traits.deterministic:
        changed = _differing(row, analyse(plan, [analysis.name], complete)[analysis.name], _FIGURES)
        if changed:
            replayed.notes.append(f"The estimator does not repeat its answer: {changed[0]}.")
    return replayed


def _checkable(
    plan: ScenarioPlan, analysis: AnalysisPlan, row: StoredRow, complete: Batch, analysed: Batch
) -> Columns:
    """What a row holds that depends on its data alone: truths, column means, and any exact answer."""
    columns = {f"data.{name}": mean for name, mean in data_means(analysed, plan.resolved.columns).items()}
    columns |= truth_columns(analysis, truths(plan, complete, analysis.resolved.estimands))
    if analysis.traits.deterministic:
        again = analyse(plan, [analysis.name], complete)[analysis.name]
        if not _differing(row, again, "fit.attempts"):  # under earlier rules, it may have taken more draws
            columns |= {name: again[name] for name in again if name.endswith(_FIGURES)}
    return columns


def _differing(row: StoredRow, columns: Columns, ends: str | tuple[str, ...] = "") -> list[str]:
    """A sentence for each column with these endings that is not the stored number, but for rounding."""
    return [
        f"`{name}` is {column[0]:.8g}, but {row[name]:.8g} was stored"
        for name, column in columns.items()
        if name.endswith(ends) and row.get(name) is not None and not np.isnan(row[name])
        if not np.isclose(column[0], row[name], rtol=1e-6, atol=1e-9)
    ]


def _sample(request: Request, row: StoredRow, replayed: Refit) -> None:
    """Run NUTS with the seeds and the number of draws that `fit_at_effort` gives it."""
    analysis, data, notes = request.analysis, replayed.analysed, replayed.notes
    resolved, engine = analysis.resolved, row.get("fit.engine") or analysis.engine
    if resolved.program:
        data = without_unanalysed(resolved.program, data)
        invalid = invalid_data_problems(resolved.program, data)
        if invalid:
            notes.append(f"There is no fit: {invalid[0]}")
            return
    effort = 1 if engine == "nuts" and row.get("fit.refined") == 1 else 0
    nuts: Any = engine_for(analysis, "nuts", effort)
    chains = nuts.sample(data, request.seeds.child("nuts", effort))
    if isinstance(chains, FitProblem):
        notes.append(f"There is no fit: {chains}")
        return
    replayed.chains = chains
    fit = summarise_posterior(Fits.of(1), request.plan.study, resolved, chains.posterior, [])
    changed = _differing(row, fit.columns(resolved.estimands), _FIGURES)
    if engine != "nuts":
        notes.append(f"The row comes from the {engine} engine. These chains are a new NUTS fit.")
    elif changed:
        notes.append(
            f"These chains are not those of the run: {changed[0]}. The data and seeds are the same, "
            "so the machine, a library or the model's code differs."
        )
    else:
        notes.append("These chains are the very fit that the run made.")
    if chains.earlier:
        notes.append(f"They are a retry. The first attempt did not converge: {chains.earlier}")
    if chains.weighted:
        notes.append(f"The row's figures are not from these chains' own draws ({chains.weighted}).")
    if chains.trouble and engine != "nuts":
        notes.append(f"They did not converge: {chains.trouble}")
