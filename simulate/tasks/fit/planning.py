"""From a study and a data file to the plan and the block that `calibrant fit` analyses."""

from dataclasses import replace
from os import PathLike

import numpy as np
import pandas as pd

from ....models.batch import Batch
from ....study.columns import columns_read, factor_columns, names_analysed
from ....study.errors import Mistakes, mistake, suggest
from ....study.files.datafile import as_values, read_table, require_binary, require_columns
from ....study.language.distributions import DISTRIBUTIONS, RANDOM
from ....study.language.expression import Call, Name, calls, downstream, is_call, names, text
from ....study.language.shapes import ValueShape
from ....study.load import StudyLike, load
from ....study.model_checks import blanks_hint
from ....study.resolve import resolve
from ....study.scenarios import Scenario, scenarios
from ....study.schema import Study
from ...data.supplied import with_generated_types
from ...methods.propensity.cohort import as_batch
from ...plan import AnalysisPlan, ScenarioPlan
from ...planning import plans_for
from ...supplied import Supplied
from ...trial.sufficient.fixed_groups import one_block


def plan_real(
    given: StudyLike, data: str | PathLike[str] | pd.DataFrame, label: str | None
) -> tuple[Study, ScenarioPlan, Batch]:
    """With looks, the plan keeps the planned `n`, whatever the number of rows."""
    study = load(given)
    with study.source.locating():
        if not study.analyses and not study.weighting:
            raise mistake("the study has no analysis", "add `analyses:` or `weighting:`")
        frame = read_table(data, columns_read(study) - study.estimands.keys(), factor_columns(study))
        frame = frame.drop(columns=_unrelated(study, frame), errors="ignore")
        require_columns(frame, sorted(names_analysed(study) & study.lines.keys()))
        for treatment in study.weighting.treatment if study.weighting else ():
            require_binary(frame, treatment)
        _check_codes(study, frame)
        scenario = _scenario(study, label)
        planned = scenario.values.get("n") if study.looks else None
        n = int(planned) if isinstance(planned, float) else len(frame)
        supplied = Supplied(values := as_values(frame), axes=dict.fromkeys(values, ValueShape(rows=True)))
        trial = resolve(study, scenario, mistakes := Mistakes(), supplied.axes, n, real=True)
        (plan,) = plans_for(study, [trial], supplied, mistakes, real=True)
        batch = with_generated_types(study, scenario, as_batch(values, trial.scope.constants))
        for cell in plan.analyses.values():
            if _predicts(study) and batch.n < n:
                _refuse_pending(study, cell, batch)
            _refuse_blanks(cell, batch)
        if _predicts(study):  # an exact prediction needs columns that keep to the design
            axes = {name: its for name, its in supplied.axes.items() if not _as_designed(plan, batch, name)}
            plan = replace(plan, supplied=replace(supplied, axes=axes))
    return (
        study,
        replace(plan, analyses={name: _settled(cell) for name, cell in plan.analyses.items()}),
        batch,
    )


def planned_size(plan: ScenarioPlan, rows: int, at: int | None) -> int:
    """The look, or the end, whose rules apply. Too few rows could be either, so it is never guessed."""
    n = plan.resolved.n
    sizes = sorted({n, *(look.at for cell in plan.analyses.values() for look in cell.resolved.looks)})
    if at is None and (rows in sizes or rows > n):
        return min(rows, n)
    choices = " or ".join(f"`--at {size}`" for size in sizes)
    if at is None:
        raise mistake(f"{rows:,} rows are neither a look nor the planned n", f"say which they are: {choices}")
    if at not in sizes:
        raise mistake(f"no analysis is planned at {at:,} participants", f"give {choices}")
    if at < n <= rows:
        raise mistake(f"{rows:,} rows are the whole trial, not its look at {at:,}", "give that look's rows")
    return at


def _predicts(study: Study) -> bool:
    return any(calls(rule, "predictive") for look in study.looks for rule in look.rules.values())


def _as_designed(plan: ScenarioPlan, batch: Batch, name: str) -> bool:
    """Whether a column has the counts that its `allocate` allows so far, or is what its line computes."""
    line, column = plan.study.lines.get(name), batch.values[name]
    if is_call(line, "allocate"):
        ratio = np.bincount(one_block(plan, line))
        counts = (column[0] == np.arange(len(ratio))).sum(0)
        in_open_block = counts - batch.n // ratio.sum() * ratio
        return bool(counts.sum() == batch.n and ((in_open_block >= 0) & (in_open_block <= ratio)).all())
    if line is None or calls(line, *RANDOM) or not names(line) <= batch.values.keys():
        return False
    return bool((batch.evaluate(line) == column).all())


def _unrelated(study: Study, frame: pd.DataFrame) -> list[str]:
    """The columns whose names the study uses for something else. They must not change its analyses."""
    own = {"row", "n", *study.parameters, *(name for each in scenarios(study) for name in each.values)}
    for name in sorted(own & set(frame.columns) & names_analysed(study)):
        cause = f"the data have a column `{name}`, and an analysis reads the study's own `{name}`"
        raise mistake(cause, "rename the column; if the analysis is to read it, use the new name there too")
    in_models = {name for analysis in study.analyses.values() for name in analysis.model or ()}
    priors = in_models - study.lines.keys() if study.lines and not study.cohort else set()
    return [*own, *study.estimands, *priors]


def _check_codes(study: Study, frame: pd.DataFrame) -> None:
    """An arm coded 1 and 2 would pass through `where(arm == 1, ...)` with the arms swapped."""
    for name, line in study.lines.items():
        if name not in frame or not isinstance(line, Call):
            continue
        count = _categories(line)
        if count == 2:
            require_binary(frame, name)
        elif count and (odd := set(frame[name].dropna()) - set(range(count))):
            cause = f"`{name}` holds {min(map(str, odd))}, but the study codes it from 0 to {count - 1}"
            raise mistake(cause, "recode it in the file", ("generate", name))


def _categories(line: Call) -> int:
    """How many codes a line of `generate` gives; 0 if it does not show."""
    match line:
        case Call("bernoulli"):
            return 2
        case Call("allocate", listed) | Call("categorical", (Call("list", listed),)):
            return len(listed)
    return 0


def _scenario(study: Study, label: str | None) -> Scenario:
    """The scenario that was named, or any if the analyses read nothing in which scenarios differ."""
    grid = {scenario.label: scenario for scenario in scenarios(study)}
    if label is not None:
        if label not in grid:
            raise mistake(f"there is no scenario `{label}`", suggest(f'"{label}"', (f'"{x}"' for x in grid)))
        return grid[label]
    first, *others = grid.values()
    varying = {
        x for each in others for x in each.values | first.values if each.values.get(x) != first.values.get(x)
    }
    varying = downstream(study.parameters, varying if study.looks else varying - {"n"})
    read = names_analysed(study) | names(*(at for look in study.looks for at in look.counts))
    read |= names(*(each.definition for each in study.estimands.values())) if study.weighting else set()
    for name, line in reversed(study.lines.items()) if _predicts(study) else ():
        is_outcome = any(name in (analysis.model or ()) for analysis in study.analyses.values())
        if name in read and not is_outcome and not calls(line, *DISTRIBUTIONS):
            read |= names(line)  # future participants get this column from its line
    if unsettled := varying & (read | ({"n"} if study.looks else set())):
        hint = f'say which to use, as in --scenario "{first.label}"'
        raise mistake(f"the analysis depends on `{min(unsettled)}`, which differs between scenarios", hint)
    return first


def _refuse_pending(study: Study, cell: AnalysisPlan, batch: Batch) -> None:
    """Refuse a blank outcome at a look unless the plan expects losses.

    A pending outcome will count at the end and a lost one will not, so the two give different predictions.
    """
    program = cell.resolved.program
    outcomes = (
        names(*(line.as_written.observed for line in program.likelihoods if line.axes.rows))
        if program
        else set()
    )
    for name in sorted((outcomes & batch.columns) - downstream(study.lines, study.missing)):
        blanks = int((batch.values[name] != batch.values[name]).sum())
        if blanks:
            cause = (
                f"`{name}` is blank in {blanks:,} rows, and a prediction depends on whether it is pending "
                "or lost"
            )
            hint = (
                "if it is pending, leave those rows out of the file and give the look with `--at`: they "
                "are then "
                "predicted with those yet to enrol. If it is lost, say how the plan loses it, with "
                f"`missing: {{{name}: "
                f"...}}`, and add `rows: not missing({text(Name(name))})`"
            )
            raise mistake(cause, hint, ("analyses", cell.name))


def _refuse_blanks(cell: AnalysisPlan, batch: Batch) -> None:
    """No row is left out unless `rows:` says so, and a `rows:` that cannot tell says nothing."""
    rows, program = cell.resolved.spec.rows, cell.resolved.program
    where = ("weighting",) if cell.traits.weighted else ("analyses", cell.name)
    if rows and (count := int(np.isnan(batch.evaluate(rows)).sum())):
        name = min(names(rows), key=lambda name: not (batch.values[name] != batch.values[name]).any())
        hint = f"say what to do with them, as in: rows: not missing({text(Name(name))}) and ({text(rows)})"
        raise mistake(
            f"`rows` cannot tell for {count:,} of the rows, in which `{name}` is blank", hint, where
        )
    nodes = cell.method.reads(cell)
    analysed, blanks = batch.where(rows).mask, {}
    read = batch.columns - (program.priors.keys() if program else set())
    for name in names(*(node for node in nodes if not calls(node, "missing"))) & read:
        if count := int((analysed & (batch.values[name] != batch.values[name])).sum()):
            blanks[name] = count
    if blanks:
        listed = ", ".join(f"`{name}` in {blanks[name]:,}" for name in sorted(blanks))
        complete = " and ".join(f"not missing({text(Name(name))})" for name in sorted(blanks))
        hint = f"fill them, or analyse complete cases with the line: rows: {complete}"
        if program and len(program.likelihoods) > 1:
            hint = blanks_hint(program, min(blanks))
        raise mistake(f"of the {int(analysed.sum()):,} rows, some are blank: {listed}", hint, where)


def _settled(cell: AnalysisPlan) -> AnalysisPlan:
    """One data set is cheap to sample, and gives no pilot that could vouch for importance sampling."""
    unvouched = cell.traits.needs_audit and cell.resolved.spec.engine == "auto"
    return replace(cell, engine="nuts") if unvouched else cell
