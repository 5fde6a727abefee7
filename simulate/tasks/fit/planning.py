"""From a study and a data file to the plan and the data that `calibrant fit` analyses."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ....models.batch import Batch
from ....study.cohort_fits import refuse_transformed, transformed_columns
from ....study.columns import names_analysed, names_scheduled
from ....study.errors import Mistakes, mistake, suggest
from ....study.files.datafile import Data, require_binary
from ....study.language.distributions import DISTRIBUTIONS, RANDOM, without_draws
from ....study.language.expression import COMPARISONS, Call, Name, calls, downstream, is_call, names, upstream
from ....study.language.shapes import ValueShape
from ....study.resolve import resolve
from ....study.scenarios import Scenario, scenarios
from ....study.schema import Study
from ....study.state import adaptive_lines
from ...data.supplied import with_generated_types
from ...methods.own_returns import has_uncalled_functions, with_returns
from ...methods.propensity.cohort import as_batch
from ...plan import AnalysisPlan, ScenarioPlan
from ...planning import plans_for
from ...supplied import Supplied
from ...trial.sufficient.fixed_groups import one_block
from .calendar import Calendar, When
from .cutoff import known_at_cutoff
from .reading import RealFile, read_real


@dataclass(frozen=True)
class RealTrial:
    """`data` holds everyone who had entered by the cut-off, as the file has them."""

    study: Study
    plan: ScenarioPlan
    data: Batch
    calendar: Calendar
    enters_by_row: bool
    notes: list[str]
    identifiers: pd.Series | None


def plan_real(
    study: Study,
    data: Data,
    label: str | None,
    cutoff: When | None = None,
    start: When | None = None,
    identifier: str | None = None,
) -> RealTrial:
    """Plan the analyses of a file. With looks or an `end`, the plan keeps its `n`, whatever the number of
    rows.
    """
    if not study.analyses and not study.weighting:
        raise mistake("the study has no analysis", "add `analyses:` or `weighting:`")
    scenario = _scenario(study, label)
    for name in sorted(names_analysed(study).intersection(transformed_columns(study))):
        refuse_transformed(study, name, "`fit` would analyse")
    file = read_real(study, scenario, data, cutoff, start, identifier)
    planned = scenario.values.get("n") if _has_schedule(study) else None
    n = int(planned) if isinstance(planned, float) else len(file.frame)
    axes = {
        name: ValueShape(True, column.shape[-1] if name not in file.frame else None)
        for name, column in file.values.items()
    }
    supplied, mistakes = Supplied(file.values, axes=axes), Mistakes()
    resolved = resolve(study, scenario, mistakes, axes, n, real=True)
    _check_codes(study, file.frame, resolved.scope.names)
    (plan,) = plans_for(study, [resolved], supplied, mistakes, real=True)
    batch = with_generated_types(study, scenario, as_batch(file.values, resolved.scope.constants))
    if has_uncalled_functions(study):
        seen = known_at_cutoff(resolved.clock, file.calendar, batch).seen
        return plan_real(with_returns(study, lambda: [(plan, seen)]), data, label, cutoff, start, identifier)
    if _predicts(study):  # an exact prediction needs columns that keep to the design
        axes = {name: shape for name, shape in axes.items() if not _as_designed(plan, batch, name)}
        plan = replace(plan, supplied=replace(supplied, axes=axes))
    plan = replace(plan, analyses={name: _settled(analysis) for name, analysis in plan.analyses.items()})
    notes = file.notes + _unused(plan, file, batch)
    return RealTrial(study, plan, batch, file.calendar, file.enters_by_row, notes, file.identifiers)


def only_analysis(study: Study, name: str) -> Study:
    """Return the study with one analysis, the one that it follows, and those that ignore its rules."""
    written = [other for other, analysis in study.analyses.items() if not analysis.variant_of]
    if name not in written:
        raise mistake(f"there is no analysis `{name}`", suggest(name, written))
    kept = {name, study.leader_of(name)}
    analyses = {
        other: analysis for other, analysis in study.analyses.items() if kept & {other, analysis.variant_of}
    }
    weighting, wanted = study.weighting, {analysis.weighting for analysis in analyses.values()}
    if weighting:
        candidates = {key: candidate for key, candidate in weighting.candidates.items() if key in wanted}
        weighting = weighting.model_copy(update={"candidates": candidates}) if any(wanted) else None
    return study.model_copy(update={"analyses": analyses, "weighting": weighting})


def _unused(plan: ScenarioPlan, file: RealFile, data: Batch) -> list[str]:
    """A note of what the file holds that is not known at the cut-off."""
    counts = {"rows": file.later} | known_at_cutoff(plan.resolved.clock, file.calendar, data).withheld
    listed = ", ".join(f"{what} ({count:,})" for what, count in counts.items() if count)
    return [f"these come after the cut-off, or are not yet due, and are not used: {listed}"] if listed else []


def _has_schedule(study: Study) -> bool:
    return bool(study.looks) or any(map(study.schedule_of, study.analyses.values()))


def _predicts(study: Study) -> bool:
    conditions = [node for look in study.all_looks for node in (*look.rules.values(), *look.update.values())]
    return any(calls(condition, "predictive") for condition in conditions)


def _as_designed(plan: ScenarioPlan, batch: Batch, name: str) -> bool:
    """Whether a column has the counts that its `allocate` allows so far, or is what its line computes."""
    line, column = plan.study.lines.get(name), batch.values[name]
    if name in adaptive_lines(plan.study):
        return False
    if is_call(line, "allocate"):
        ratio = np.bincount(one_block(plan, line))
        counts = (column[0] == np.arange(len(ratio))).sum(0)
        in_open_block = counts - batch.n // ratio.sum() * ratio
        return bool(counts.sum() == batch.n and ((in_open_block >= 0) & (in_open_block <= ratio)).all())
    if line is None or calls(line, *RANDOM) or not names(line) <= batch.values.keys():
        return False
    return bool((batch.evaluate(line) == column).all())


def _check_codes(study: Study, frame: pd.DataFrame, shapes: Mapping[str, ValueShape]) -> None:
    """Refuse codes that the study does not give: an arm coded 1 and 2 would be read with the arms swapped."""
    for name, line in study.lines.items():
        if name not in frame or not isinstance(line, Call):
            continue
        count = _categories(line, shapes)
        strays = set(frame[name].dropna()) - set(range(count))
        if count == 2:
            require_binary(frame, name)
        elif count and strays:
            cause = f"`{name}` holds {min(map(str, strays))}, but the study codes it from 0 to {count - 1}"
            raise mistake(cause, "recode it under `columns:`", ("generate", name))


def _categories(line: Call, shapes: Mapping[str, ValueShape]) -> int:
    """How many codes a line of `generate` gives; 0 if it does not show."""
    match line:
        case Call("bernoulli"):
            return 2
        case Call("allocate", listed) | Call("categorical", (Call("list", listed),)):
            return len(listed)
        case Call("categorical", (Name(chances),)) if chances in shapes:
            return shapes[chances].size or 0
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
        name
        for other in others
        for name in other.values | first.values
        if other.values.get(name) != first.values.get(name)
    }
    varying = downstream(study.parameters, varying if _has_schedule(study) else varying - {"n"})
    unsettled = varying & _names_read(study)
    if unsettled:
        hint = f'say which to use, as in --scenario "{first.label}"'
        raise mistake(f"the analysis depends on `{min(unsettled)}`, which differs between scenarios", hint)
    return first


def _names_read(study: Study) -> set[str]:
    """Every name whose value can change what `fit` gives."""
    read = names_analysed(study) | names_scheduled(study) | names(*study.state.values())
    if _has_schedule(study):
        read.add("n")
    if study.weighting:
        read |= names(*(estimand.definition for estimand in study.estimands.values()))
    outcomes = {
        name
        for analysis in study.analyses.values()
        for name in (*(analysis.model or ()), *analysis.predict_with)
    }
    timing, adaptive = study.timing, adaptive_lines(study)
    read |= _deciding_blanks(study, read | outcomes) if _predicts(study) else set()
    for name, line in reversed(study.lines.items()):
        is_computed = name in read and name not in outcomes and not calls(line, *DISTRIBUTIONS)
        is_entry = timing is not None and name == timing.entry
        if is_entry and calls(line, *RANDOM):
            continue
        if is_computed and (_predicts(study) or is_entry):
            read |= names(line)  # those who are not in the file get this column from its line
        elif name in adaptive and is_call(line, "allocate", "categorical", "bernoulli"):
            is_allocation = names(line).isdisjoint(study.lines) and name not in outcomes
            read |= names(line) if is_allocation else set()
    return read


def _deciding_blanks(study: Study, read: Set[str]) -> set[str]:
    """The names in those comparisons behind a blank that futures make too, as `x > cut` or `row >= 140`."""
    order_of_entry = {"row", *([str(study.timing.entry)] if study.timing else [])}
    known = read & study.lines.keys() | downstream(without_draws(study.lines), order_of_entry)
    unread = {name: line for name, line in study.lines.items() if name not in read}
    behind = upstream(unread, names(*study.missing.values())) & unread.keys()
    lines = [*study.missing.values(), *(unread[name] for name in behind)]
    return names(*(x for line in lines for x in calls(line, *COMPARISONS) if names(x) & known))


def _settled(analysis: AnalysisPlan) -> AnalysisPlan:
    """One data set is cheap to sample, and gives no pilot that could vouch for importance sampling."""
    is_unvouched = analysis.traits.needs_audit and analysis.resolved.spec.engine == "auto"
    return replace(analysis, engine="nuts" if is_unvouched else analysis.engine, is_real=True)
