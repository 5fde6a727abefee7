"""One stored row made again: its trial, that trial's course, and the chains of its fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from ...models.batch import Batch
from ...models.usercode import describe_exception
from ...models.validity import invalid_data_problems, without_unanalysed
from ...results.columns import Columns
from ...results.fits import Fits
from ...results.problems import FitProblem
from ...study.analysis import ResolvedAnalysis
from ...study.errors import mistake
from ...study.stages import Stage
from ..data.generate import as_observed, blocks
from ..data.timeline import as_generated
from ..data.truth import truths
from ..methods.bayesian import summarise_posterior
from ..methods.engines import engine_for
from ..methods.fitting import data_means
from ..methods.own_draws import returned_by
from ..methods.weighted import with_candidate
from ..plan import AnalysisPlan, Method, Request, ScenarioPlan, Traits
from ..preflight.checks import handed_over
from ..trial.course import CONTINUES, UNKNOWN
from ..trial.loop import fit_stage, recruitment_for
from ..trial.recruitment import ByCounting
from ..trial.rows import analyse, truth_columns
from ..trial.trace import Trace, concluded, stage_title, trace_stages
from .labels import END, Label
from .replay_tree import model_tree, sampled_tree

type StoredRow = Mapping[str, Any]

_FIGURES = (".estimate", ".se", "max_weight", "mean_weight", "max_smd")


@dataclass
class Refit:
    """`complete` is the whole trial with nothing blank. `differences` lists what is not as it was stored.

    `trace` is the trial's course, or None for a fixed sample. `fit` is the posterior, if there is one, and
    `plotted` the part of it whose chains are worth drawing.
    """

    complete: Batch
    analysed: Batch
    trace: Trace | None
    differences: list[str]
    notes: list[str] = field(default_factory=list)
    fit: xr.DataTree | None = None
    plotted: xr.DataTree | None = None


@dataclass(frozen=True)
class _NotTriedAgain(Method):
    """A method that fails as it did in the run, without hanging or crashing again."""

    method: Method
    problem: FitProblem

    def traits(self, engine: str) -> Traits:
        return self.method.traits(engine)

    def fit(self, data: Batch, request: Request) -> Fits:
        if self.problem.at in (None, request.stage.label):
            return Fits.of(1, {0: self.problem})
        return self.method.fit(data, request)


def refit(plan: ScenarioPlan, analysis: AnalysisPlan, row: StoredRow, at: Label | None) -> Refit:
    """The trial of a row and, for a Bayesian analysis, its fit at the look `at` or where the trial ended."""
    resolved, problem = analysis.resolved, FitProblem.from_stored(row["reason"])
    generated = next(blocks(plan, row["replicate"], row["replicate"] + 1))
    trace, complete, notes = None, generated, []
    if resolved.looks or not resolved.is_plain:
        trace, complete = _course(plan, analysis, generated, problem)
    differences = _differing(row, _ending(trace)) if trace else []
    if differences and resolved.is_plain and not analysis.traits.deterministic:
        notes.append(f"The fits do not repeat, so the trial's course is not shown: {differences[0]}.")
        trace, differences = None, []

    if trace:
        reached = [(traced.stage, traced.seen) for traced in trace.stages]
    else:
        reached = _stored_stages(resolved, as_observed(plan, generated), row, problem)
    position = _position_of([stage for stage, _ in reached], at)
    (stage, seen), is_last = reached[position], position == len(reached) - 1
    differences += _differing(row, _checkable(plan, analysis, row, generated, reached[-1][1]))
    replayed = Refit(
        complete, with_candidate(plan, analysis, seen).where(resolved.spec.rows), trace, differences, notes
    )
    if not stage.is_final:
        notes.append(f"The data are those of {stage_title(stage)}.")
    if problem.at is not None and problem.at in (earlier.label for earlier, _ in reached[:position]):
        notes.append(f"The row's reason is about an earlier look; `--at {problem.at}` replays that.")
    if differences:
        return replayed

    leader = resolved.spec.follows
    if problem.lost_its_process and is_last:
        notes.append("The fit is not tried again, since it hung or ended its process.")
    elif leader and not (trace and is_last and trace.stages[-1].ending != UNKNOWN):
        notes.append(f"There is no fit here. The looks are those of `{leader}`, which `--analysis` replays.")
    elif analysis.traits.has_posterior:
        if not is_last:
            row = _row_at(plan, analysis, trace.stages[position].fits if trace else None, stage, seen)
        if leader:  # it is fitted as at its own end
            stage = resolved.stages[-1]
        make_fit = _draw_again if analysis.traits.code and not analysis.traits.compiled else _sample
        make_fit(Request(plan, analysis, stage), row, handed_over(plan, analysis, seen), replayed)
    elif not analysis.traits.deterministic and not problem.lost_its_process:
        changed = _differing(row, analyse(plan, [analysis.name], generated)[analysis.name], _FIGURES)
        if changed:
            notes.append(f"The estimator does not repeat its answer: {changed[0]}.")
    return replayed


def _course(
    plan: ScenarioPlan, analysis: AnalysisPlan, generated: Batch, problem: FitProblem
) -> tuple[Trace, Batch]:
    """The trial's course, and its participants with nothing blank.

    Under a state those are only the enrolled, since nothing says how later ones would have been treated.
    """
    if problem.lost_its_process:
        analysis = replace(analysis, method=_NotTriedAgain(analysis.method, problem))
    follows = analysis.resolved.spec.follows
    leader = plan.analyses[follows] if follows else analysis
    observed = as_observed(plan, generated)
    recruitment = recruitment_for(plan, leader, observed)
    trace = concluded(plan, analysis, trace_stages(plan, leader, observed, recruitment), recruitment)
    if not plan.study.state:
        return trace, generated
    assert isinstance(recruitment, ByCounting)
    treated = recruitment.participants.trials
    return trace, replace(treated, values=as_generated(treated)).head(trace.stages[-1].enrolled)


def _ending(trace: Trace) -> Columns:
    """The columns of a stored row that say how its trial ended."""
    last = trace.stages[-1]
    ending = next(stage.ending for stage in trace.stages if stage.ending != CONTINUES)
    facts = {"sample_size": last.enrolled, "duration": last.time, "fit.stop": ending}
    return {name: np.array([value], float) for name, value in facts.items() if value is not None}


def _stored_stages(
    resolved: ResolvedAnalysis, observed: Batch, row: StoredRow, problem: FitProblem
) -> list[tuple[Stage, Batch]]:
    """Each stage that a row says its trial reached, with the first participants, whom that stage saw."""
    sizes = {stage.at for stage in resolved.stages}
    last = next((size for size in (row.get("sample_size"), problem.at) if size in sizes), max(sizes))
    return [(stage, observed.head(stage.at)) for stage in resolved.stages if stage.at <= last]


def _position_of(reached: list[Stage], at: Label | None) -> int:
    """Which of a trial's stages `at` names. Where a look and the end share a label, it names the look."""
    labels = [stage.label for stage in reached]
    if at is None or at == END:
        return len(reached) - 1
    if at not in labels:
        looks = [str(stage.label) for stage in reached if not stage.is_final]
        raise mistake(f"the trial had no look at {at}", f"choose from: {', '.join([*looks, END])}")
    return labels.index(float(at))


def _row_at(
    plan: ScenarioPlan, analysis: AnalysisPlan, fits: Fits | None, stage: Stage, seen: Batch
) -> StoredRow:
    """The columns that a look's fit would have had, had the trial ended there."""
    fits = fit_stage(plan, analysis, stage, seen) if fits is None else fits
    return {name: column[0] for name, column in fits.columns(analysis.resolved.estimands).items()}


def _checkable(
    plan: ScenarioPlan, analysis: AnalysisPlan, row: StoredRow, generated: Batch, last_seen: Batch
) -> Columns:
    """What a row holds that depends on its data alone: truths, column means, and any exact answer."""
    fitted = handed_over(plan, analysis, last_seen)
    means = data_means(fitted, [name for name in plan.resolved.columns if name in fitted.columns])
    columns = {f"data.{name}": mean for name, mean in means.items()}
    final_state = {name: last_seen.values[name] for name in plan.study.state}
    ended = replace(generated, values={**generated.values, **final_state})
    columns |= truth_columns(analysis, truths(plan, ended, analysis.resolved.estimands))
    if analysis.traits.deterministic and not FitProblem.from_stored(row["reason"]).lost_its_process:
        again = analyse(plan, [analysis.name], generated)[analysis.name]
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


def _draw_again(request: Request, row: StoredRow, data: Batch, replayed: Refit) -> None:
    """Call a function that returns draws, with the random numbers that the run gave it."""
    from ...models.user_draws import read_draws

    resolved = request.analysis.resolved
    try:
        returned = returned_by(request, data)
        draws = read_draws(returned, resolved, data)
    except (Exception, SystemExit) as error:
        replayed.notes.append(f"There is no fit: {describe_exception(error)}")
        return
    replayed.fit = (
        returned if isinstance(returned, xr.DataTree) else xr.DataTree.from_dict({"posterior": returned})
    )
    fit = summarise_posterior(Fits.of(1), request.plan.study, resolved, draws.posterior, [])
    changed = _differing(row, fit.columns(resolved.estimands), _FIGURES)
    if changed:
        replayed.notes.append(f"The function does not repeat its draws: {changed[0]}.")
    else:
        replayed.notes.append("These draws are the very fit that the run made.")


def _sample(request: Request, row: StoredRow, data: Batch, replayed: Refit) -> None:
    """Run NUTS with the seeds and the number of draws that `fit_at_effort` gives it."""
    analysis, notes = request.analysis, replayed.notes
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
    replayed.fit, replayed.plotted = model_tree(analysis, data, chains, notes), sampled_tree(chains)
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
