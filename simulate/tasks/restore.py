"""The plan of a stored scenario, rebuilt from its manifest and from the files that the study names."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...models.usercode import user_code
from ...results.manifest import Manifest
from ...study.errors import mistake, suggest
from ...study.load import StudyLike, load
from ...study.schema import Study, Weighting
from ...study.source import Source
from ..plan import ScenarioPlan
from ..planning import make_plans
from ..preflight.checks import settle_truths

DIRECT = "<python>.py:"  # how a manifest names a function that was passed directly
_RESTORE = "restore the version that the run used, or name the study beside it with `--study`"


def scenario_label(manifest: Manifest, scenario: str | int) -> str:
    """The label of a scenario that is given by its label or, failing that, by its number from 1."""
    labels = [entry.label for entry in manifest.scenarios]
    numbered = {str(number): label for number, label in enumerate(labels, 1)}
    if isinstance(scenario, str) and scenario in labels:
        return scenario
    if str(scenario) not in numbered:
        hint = f"{suggest(str(scenario), labels)} (or give a number from 1 to {len(labels)})"
        raise mistake(f"there is no scenario `{scenario}`", hint)
    return numbered[str(scenario)]


def restore_plan(manifest: Manifest, folder: Path, label: str, study: StudyLike | None) -> ScenarioPlan:
    """The scenario as it was run. `study` supplies only files and functions; all else is the manifest's."""
    if manifest.imported:
        raise mistake("these estimates were made elsewhere, so there are no trials to replay")
    stored = _stored_study(manifest, folder, None if study is None else load(study))
    _, plans = make_plans(stored)
    plan = next(plan for plan in plans if plan.label == label)
    if plan.supplied.fingerprints["cohort"] != manifest.fingerprints["cohort"]:
        raise mistake(f"`{stored.source.folder / str(stored.cohort)}` has changed since the run", _RESTORE)
    engines = {entry.analysis: entry.engine for entry in manifest.cells if entry.scenario == label}
    analyses = {name: replace(analysis, engine=engines[name]) for name, analysis in plan.analyses.items()}
    truths, _ = settle_truths(plan, {})
    return replace(plan, analyses=analyses, truths=truths)


def _stored_study(manifest: Manifest, folder: Path, given: Study | None) -> Study:
    """The manifest's study, placed beside its files and with the functions that the run used."""
    stored = load(manifest.study)
    places = [given.source.folder] if given else [folder, folder.resolve().parent]
    home = _home(_files_read(stored), places)

    fingerprints = {entry.analysis: entry.fingerprints.get("code") for entry in manifest.cells}
    analyses = dict(stored.analyses)
    for name, spec in stored.analyses.items():
        for key in ("pymc", "python"):
            reference = getattr(spec, key)
            if reference:
                passed = getattr(given.analyses.get(name), key, None) if given else None
                code = _same_code(reference, passed, fingerprints[name], home)
                analyses[name] = spec.model_copy(update={key: code})
    generate = stored.generate
    if isinstance(generate, str):
        passed = given.generate if given else None
        generate = _same_code(generate, passed, manifest.fingerprints["generator code"], home)
    weighting = _with_same_learners(stored, given, fingerprints, home)
    stored = stored.model_copy(update={"analyses": analyses, "generate": generate, "weighting": weighting})
    stored._source = Source(home / "manifest.json")
    return stored


def _with_same_learners(
    stored: Study, given: Study | None, fingerprints: dict[str, str | None], home: Path
) -> Weighting | None:
    """The stored weighting, with the functions that its candidates' learners were in the run."""
    if not stored.weighting:
        return None
    candidates = dict(stored.weighting.candidates)
    given_candidates = given.weighting.candidates if given and given.weighting else {}
    for name, candidate in stored.weighting.candidates.items():
        if isinstance(candidate.learner, str) and candidate.learner in stored.learners:
            passed = given_candidates[name].learner if name in given_candidates else None
            learner = _same_code(candidate.learner, passed, fingerprints[name], home)
            candidates[name] = candidate.model_copy(update={"learner": learner})
    return stored.weighting.model_copy(update={"candidates": candidates})


def _same_code(reference: str, passed: Any, fingerprint: str | None, home: Path) -> str | Callable[..., Any]:
    """The function that the run used: the one in a file, or else the one that is `passed` again now.

    A file is compared with its fingerprint before it is run.
    """
    if not reference.startswith(DIRECT):
        if user_code(reference, home).fingerprint != fingerprint:
            raise mistake(f"`{home / _file_of(reference)}` or a file that it imports has changed", _RESTORE)
        return reference
    name = reference.removeprefix(DIRECT)
    if passed is None or isinstance(passed, dict):
        cause = f"the function `{name}` was passed directly, and is not stored"
        raise mistake(cause, "in Python, pass the same study as `study=`")
    if user_code(passed, home).fingerprint != fingerprint:
        cause = f"the function `{name}` has changed since the run"
        raise mistake(cause, "restore it, and the values that it reads")
    return passed  # type: ignore[no-any-return]


def _files_read(study: Study) -> list[str]:
    """The study's Python files and its cohort."""
    code = [study.generate, *(spec.pymc or spec.python for spec in study.analyses.values()), *study.learners]
    references = [reference for reference in code if isinstance(reference, str)]
    files = [_file_of(reference) for reference in references if not reference.startswith(DIRECT)]
    return [*files, study.cohort] if study.cohort else files


def _file_of(reference: str) -> str:
    """The file in a study's `file.py:function`."""
    return reference.rpartition(":")[0]


def _home(files: list[str], places: list[Path]) -> Path:
    """The first of `places` that holds all the files."""
    for place in places:
        absent = [file for file in files if not (place / file).is_file()]
        if not absent:
            return place
    cause = f"the study reads `{absent[0]}`, which is not in {' or '.join(map(str, places))}"
    raise mistake(cause, "name the study file beside it with `--study`")
