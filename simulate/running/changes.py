"""What differs between a study and the run that a folder holds, so that their rows are never mixed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...models.usercode import UserCode
from ...results.manifest import AnalysisEntry, Manifest
from ...study.errors import InputError, Problem
from ...study.schema import Candidate, Study
from ..plan import ScenarioPlan
from .data_files import refuse_changed_data
from .record import FOR_ALL, data_fingerprints, imported_by, installed


@dataclass(frozen=True)
class Changes:
    """`of_trials` would change every row. `of_analyses` would change only the rows of the analysis named."""

    of_trials: list[Problem]
    of_analyses: dict[str, list[Problem]]

    def refuse(self, study: Study) -> None:
        """Raise an error that names each change, if there is any."""
        problems = [_with_way_out(problem, "simulate everything again") for problem in self.of_trials]
        for of_analysis in self.of_analyses.values():
            problems += [_with_way_out(problem, "refit what changed") for problem in of_analysis]
        if problems:
            raise study.source.error(problems)


def changes_since(
    previous: Manifest | None, folder: Path, study: Study, plans: Sequence[ScenarioPlan]
) -> Changes:
    """Each thing that would make new rows differ from those that the `previous` run stored in the folder."""
    if previous and previous.imported:
        cause = "the folder holds results of `calibrant summarize`"
        raise study.source.error([Problem(cause, "choose a new `--out` folder")])
    of_trials: list[Problem] = []
    try:
        refuse_changed_data(folder, study, has_rows=previous is not None)
    except InputError as error:  # any function may have read the file
        of_trials += error.problems
    if previous is None:
        return Changes(of_trials, {})

    plan = plans[0]
    stored = defaultdict(list)
    for entry in previous.cells:
        stored[entry.analysis].append(entry)
    of_trials += _differing(previous.fingerprints, data_fingerprints(plan), plan.supplied.generator)
    of_trials += _other_versions(previous, plan, stored)
    of_analyses = {}
    for name, analysis in plan.analyses.items():
        keys = {scenario.key(scenario.analyses[name]) for scenario in plans}
        entries = stored.get(name, [])
        is_stored = any(entry.key in keys or entry.fingerprints == analysis.fingerprints for entry in entries)
        if entries and not is_stored:
            where = (*analysis.traits.section, name)
            code = analysis.traits.code
            of_analyses[name] = _differing(entries[0].fingerprints, analysis.fingerprints, code, *where)
    return Changes(of_trials, of_analyses)


def _other_versions(
    previous: Manifest, plan: ScenarioPlan, stored: Mapping[str, list[AnalysisEntry]]
) -> list[Problem]:
    """Each library behind the stored rows that is now installed at another version."""
    used = {*FOR_ALL, *imported_by(plan, stored)}
    for name, analysis in plan.analyses.items():
        engines = {entry.engine for entry in stored.get(name, ()) if entry.kind == analysis.traits.kind}
        used.update(library for engine in engines for library in analysis.method.traits(engine).libraries)
    problems = []
    for library, now in installed(sorted(used)).items():
        before = previous.versions.get(library, now)
        if before != now:
            cause = f"the stored results come from {library} {before}, and this is {now}"
            problems.append(Problem(cause, f"install {library}=={before}, or choose a new `--out` folder"))
    return problems


def _differing(
    before: Mapping[str, str], now: Mapping[str, str], code: UserCode | None, *where: str
) -> list[Problem]:
    renamed = " give the analysis a new name," if "analyses" in where else ""
    hint = f"restore it,{renamed} or choose a new `--out` folder; nothing was deleted"
    problems = []
    for key in (key for key in {**before, **now} if before.get(key) != now.get(key)):
        what, place = "this", (*where, key)
        if key in ("code", "generator code"):
            files = f" ({', '.join(code.files) or f'`{code.name}`, or what it reads'})" if code else ""
            what, place = f"the Python code{files}", where or ("generate",)
        elif where[:1] == ("weighting",) and key not in Candidate.model_fields:
            place = (key,) if key == "estimands" else ("weighting", key)
        problems.append(Problem(f"{what} differs from the run that is stored in the folder", hint, place))
    return problems


def _with_way_out(problem: Problem, effect: str) -> Problem:
    return replace(problem, hint=f"give `--refit` to {effect}; or {problem.hint}")
