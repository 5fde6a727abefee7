"""One stored row made again: its trial, and the chains of its fit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.models.batch import Batch
from calibrant.models.validity import invalid_data_reasons, without_unanalysed
from calibrant.results.columns import Columns, truth_columns
from calibrant.simulate.analyse import analyse, fit_once, stages
from calibrant.simulate.data.generate import as_observed, blocks
from calibrant.simulate.data.truth import truths
from calibrant.simulate.isolation.child import LOST
from calibrant.simulate.methods.bayesian import summarise_posterior
from calibrant.simulate.methods.engines import engine_for
from calibrant.simulate.methods.python_estimator import data_means
from calibrant.simulate.plan import AnalysisPlan, ScenarioPlan
from calibrant.study.errors import mistake

if TYPE_CHECKING:
    from calibrant.models.nuts import Chains

type Row = Mapping[str, Any]

_FIGURES = (".estimate", ".se", "max_weight", "mean_weight", "max_smd")


@dataclass
class Refit:
    """`complete` is the whole trial with nothing blank. `differences` lists what is not as it was stored."""

    complete: Batch
    analysed: Batch
    differences: list[str]
    notes: list[str] = field(default_factory=list)
    chains: "Chains | None" = None


def refit(plan: ScenarioPlan, cell: AnalysisPlan, row: Row, at: int | None) -> Refit:
    """The trial of a row and, for a Bayesian analysis, its fit at the look `at` or where the trial ended."""
    complete = next(blocks(plan, row["replicate"], row["replicate"] + 1))
    observed, looks = as_observed(plan, complete), dict(stages(cell.resolved, complete.n))
    trouble = [int(x) for x in re.findall(r"\(at (\d+) participants\)\Z", row["reason"])]
    size = row.get("sample_size") or np.nan
    last = int(size) if size in looks else trouble[0] if trouble else complete.n
    if at is not None and (at not in looks or at > last):
        raise mistake(
            f"the trial had no look at {at}", f"choose from: {', '.join(str(x) for x in looks if x <= last)}"
        )
    at = at or last

    def analysed(n: int) -> Batch:
        return observed.head(n).where(cell.resolved.spec.rows)

    found = Refit(
        complete, analysed(at), _differing(row, _checkable(plan, cell, row, complete, analysed(last)))
    )
    if at < complete.n:
        found.notes.append(f"This is the look at {at} of the {complete.n} planned participants.")
    if trouble and trouble[0] < at:
        found.notes.append(f"The row's reason is about an earlier look; `--at {trouble[0]}` replays that.")
    if found.differences:
        return found
    if row["reason"].startswith(LOST):
        found.notes.append("The fit is not tried again, since it hung or ended its process.")
    elif cell.kind == "python":
        if changed := _differing(row, analyse(plan, [cell.name], complete)[cell.name], _FIGURES):
            found.notes.append(f"The estimator does not repeat its answer: {changed[0]}.")
    elif cell.kind in ("model", "pymc"):
        if at < last:
            row = {name: x[0] for name, x in fit_once(plan, cell, observed.head(at), looks[at]).items()}
        _sample(plan, cell, row, found)
    return found


def _checkable(plan: ScenarioPlan, cell: AnalysisPlan, row: Row, complete: Batch, analysed: Batch) -> Columns:
    """What a row holds that depends on its data alone: truths, column means, and any exact answer."""
    columns = data_means(analysed, plan.resolved.columns)
    columns |= truth_columns(cell.resolved, truths(plan, complete, cell.resolved.estimands))
    if cell.engine == "conjugate" or cell.scheme:
        fits = analyse(plan, [cell.name], complete)[cell.name]
        if not _differing(row, fits, "fit.attempts"):  # under earlier rules, it may have taken more draws
            columns |= {name: fits[name] for name in fits if name.endswith(_FIGURES)}
    return columns


def _differing(row: Row, columns: Columns, ends: str | tuple[str, ...] = "") -> list[str]:
    return [
        f"`{name}` is {column[0]:.8g}, but {row[name]:.8g} was stored"
        for name, column in columns.items()
        if name.endswith(ends) and row.get(name) is not None and not np.isnan(row[name])
        if not np.isclose(column[0], row[name], rtol=1e-6, atol=1e-9)
    ]


def _sample(plan: ScenarioPlan, cell: AnalysisPlan, row: Row, found: Refit) -> None:
    """Run NUTS with the seeds and the number of draws that `attempt` gives it."""
    program, one, engine = cell.resolved.program, found.analysed, row.get("fit.engine") or cell.engine
    if program and (reasons := invalid_data_reasons(program, one := without_unanalysed(program, one))):
        found.notes.append(f"There is no fit: {reasons[0]}")
        return
    effort = int(engine == "nuts" and row.get("fit.refined") == 1)
    nuts: Any = engine_for(cell, "nuts", effort)
    if isinstance(chains := nuts.sample(one, plan.fit_seeds(cell).child(one.n, "nuts", effort)), str):
        found.notes.append(f"There is no fit: {chains}")
        return
    found.chains = chains
    if engine != "nuts":
        found.notes.append(f"The row comes from the {engine} engine. These chains are a new NUTS fit.")
    elif changed := _differing(
        row, summarise_posterior(plan.study, cell.resolved, chains.posterior, []), _FIGURES
    ):
        found.notes.append(
            f"These chains are not those of the run: {changed[0]}. The data and seeds are the same, "
            "so the machine, a library or the model's code differs."
        )
    else:
        found.notes.append("These chains are the very fit that the run made.")
    if chains.earlier:
        found.notes.append(f"They are a retry. The first attempt did not converge: {chains.earlier}")
    if chains.weighted:
        found.notes.append(f"The row's figures are not from these chains' own draws ({chains.weighted}).")
    if chains.trouble and engine != "nuts":
        found.notes.append(f"They did not converge: {chains.trouble}")
