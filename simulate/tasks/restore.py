"""The plan of a stored scenario, rebuilt from its manifest and from the code that is kept beside it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from platform import python_version
from typing import Any

from ...models.usercode import UserCode, user_code
from ...results.manifest import Manifest
from ...results.records import Tables
from ...study.errors import mistake
from ...study.load import StudyLike, load
from ...study.schema import Study, Weighting
from ...study.source import Source
from ..plan import ScenarioPlan
from ..planning import make_plans
from ..preflight.checks import settle_truths
from ..preflight.prepare import as_settled
from ..running.stored_code import STORED_CODE, origin, stored_file, stored_function

DIRECT = "<python>.py:"  # how a manifest names a function that was passed directly
_RESTORE = "restore the version that the run used, or name the study beside it with `--study`"

type Code = str | Callable[..., Any] | UserCode


def restore_plan(
    manifest: Manifest, folder: Path, label: str, study: StudyLike | None, trust: bool = False
) -> ScenarioPlan:
    """The scenario as it was run. `study` supplies only files and functions; all else is the manifest's."""
    if manifest.imported:
        raise mistake("these estimates were made elsewhere, so there are no trials to replay")
    stored = _stored_study(manifest, folder, None if study is None else load(study), trust)
    _, plans = make_plans(stored)
    plan = next(plan for plan in plans if plan.label == label)
    if plan.supplied.fingerprints["cohort"] != manifest.fingerprints["cohort"]:
        raise mistake(f"`{stored.source.folder / str(stored.cohort)}` has changed since the run", _RESTORE)
    entries = {entry.analysis: entry for entry in manifest.cells if entry.scenario == label}
    checks = manifest.tables.checks().by_place()
    analyses = {
        name: as_settled(analysis, entries[name], checks.get((label, name), Tables()))
        for name, analysis in plan.analyses.items()
    }
    truths, _ = settle_truths(plan, {})
    return replace(plan, analyses=analyses, truths=truths)


@dataclass(frozen=True)
class _CodeFinder:
    """Finds the very code that a run used. `places` are the folders in which the study's files may be."""

    manifest: Manifest
    folder: Path
    places: list[Path]
    trust: bool

    def of_analysis(self, name: str, reference: str, passed: object) -> Code:
        entry = next(entry for entry in self.manifest.cells if entry.analysis == name)
        return self.find(reference, passed, entry.fingerprints["code"])

    def find(self, reference: str, passed: object, fingerprint: str) -> Code:
        """The code with this fingerprint: the user's own while that is unchanged, or else the kept copy."""
        if reference.startswith(DIRECT):
            return self._function(reference.removeprefix(DIRECT), passed, fingerprint)
        return self._file(reference, fingerprint)

    def _file(self, reference: str, fingerprint: str) -> UserCode:
        """A file is compared with its fingerprint before it is run."""
        file = reference.rpartition(":")[0]
        holders = [place for place in self.places if (place / file).is_file()]
        for place in holders:
            code = user_code(reference, place)
            if code.fingerprint == fingerprint:
                return code
        kept = stored_file(self.folder, fingerprint, reference, (holders or self.places)[0])
        if kept:
            return kept
        home = _home(file, self.places)
        raise mistake(f"`{home / file}` or a file that it imports has changed", _RESTORE)

    def _function(self, name: str, passed: object, fingerprint: str) -> Callable[..., Any]:
        if callable(passed) and user_code(passed, self.folder).fingerprint == fingerprint:
            return passed
        then, now = self.manifest.versions["python"], python_version()
        if then.split(".")[:2] != now.split(".")[:2]:  # a pickled function holds one series' bytecode
            cause = f"the function `{name}` was stored by Python {then}, and this is {now}"
            raise mistake(cause, f"replay it under Python {then}")
        kept = stored_function(self.folder, fingerprint, self.trust)
        if kept:
            return kept
        if callable(passed):
            cause = f"the function `{name}` has changed since the run"
            raise mistake(cause, "restore it, and the values that it reads")
        cause = f"the function `{name}` was passed directly, and is not in `{STORED_CODE}`"
        raise mistake(cause, "in Python, pass the same study as `study=`")


def _stored_study(manifest: Manifest, folder: Path, given: Study | None, trust: bool) -> Study:
    """The manifest's study, placed beside its cohort and with the functions that the run used."""
    stored = load(manifest.study)
    places = [given.source.folder] if given else [origin(folder), folder, folder.resolve().parent]
    finder = _CodeFinder(manifest, folder, [place for place in dict.fromkeys(places) if place], trust)
    home = _home(stored.cohort, finder.places) if stored.cohort else finder.places[0]

    analyses = dict(stored.analyses)
    for name, spec in stored.analyses.items():
        if spec.code_key and isinstance(spec.code, str):
            passed = given.analyses[name].code if given and name in given.analyses else None
            code = finder.of_analysis(name, spec.code, passed)
            analyses[name] = spec.model_copy(update={spec.code_key: code})
    generate: object = stored.generate
    if isinstance(generate, str):
        generate = finder.find(generate, given and given.generate, manifest.fingerprints["generator code"])
    weighting = _with_same_learners(stored, given, finder)
    stored = stored.model_copy(update={"analyses": analyses, "generate": generate, "weighting": weighting})
    stored._source = Source(home / "manifest.json")
    return stored


def _with_same_learners(stored: Study, given: Study | None, finder: _CodeFinder) -> Weighting | None:
    """The stored weighting, with the functions that its candidates' learners were in the run."""
    if not stored.weighting:
        return None
    candidates = dict(stored.weighting.candidates)
    given_candidates = given.weighting.candidates if given and given.weighting else {}
    for name, candidate in stored.weighting.candidates.items():
        if isinstance(candidate.learner, str) and candidate.learner in stored.learners:
            passed = given_candidates[name].learner if name in given_candidates else None
            learner = finder.of_analysis(name, candidate.learner, passed)
            candidates[name] = candidate.model_copy(update={"learner": learner})
    return stored.weighting.model_copy(update={"candidates": candidates})


def _home(file: str, places: list[Path]) -> Path:
    """The first of `places` that holds the file."""
    for place in places:
        if (place / file).is_file():
            return place
    cause = f"the study reads `{file}`, which is not in {' or '.join(map(str, places))}"
    raise mistake(cause, "name the study file beside it with `--study`")
