"""The plan of a stored scenario, rebuilt from its manifest and from the files that the study names."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...models.usercode import user_code
from ...results.manifest import Manifest
from ...study.errors import mistake, suggest
from ...study.load import StudyLike, load
from ...study.schema import Study
from ...study.source import Source
from ..plan import ScenarioPlan
from ..planning import make_plans
from ..preflight.checks import settle_truths

DIRECT = "<python>.py:"  # how a manifest names a function that was passed directly
_RESTORE = "restore the version that the run used, or name the study beside it with `--study`"


def scenario_label(manifest: Manifest, scenario: str | int) -> str:
    """The label of a scenario that is given by its label or, failing that, by its number from 1."""
    labels = [each.label for each in manifest.scenarios]
    numbered = {str(number): label for number, label in enumerate(labels, 1)}
    if isinstance(scenario, str) and scenario in labels:
        return scenario
    if str(scenario) not in numbered:
        hint = f"{suggest(str(scenario), labels)} (or give a number from 1 to {len(labels)})"
        raise mistake(f"there is no scenario `{scenario}`", hint)
    return numbered[str(scenario)]


def restore_plan(manifest: Manifest, folder: Path, label: str, study: StudyLike | None) -> ScenarioPlan:
    """The scenario as it was run. `study` supplies only files and functions; all else is the manifest's."""
    if any(cell.kind == "imported" for cell in manifest.cells):
        raise mistake("these estimates were made elsewhere, so there are no trials to replay")
    stored, given = load(manifest.study), None if study is None else load(study)
    places = [given.source.folder] if given else [folder, folder.resolve().parent]
    prints = {cell.analysis: cell.fingerprints.get("code") for cell in manifest.cells}
    files = [x.rpartition(":")[0] for x in _references(stored) if not x.startswith(DIRECT)]
    home = _home([*files, *filter(None, [stored.cohort])], places)

    def code(reference: Any, now: Any, fingerprint: str | None) -> str | Callable[..., Any]:
        """The run's own function. A file is compared before it is run."""
        if not reference.startswith(DIRECT):
            if user_code(reference, home).fingerprint != fingerprint:
                raise mistake(
                    f"`{home / reference.rpartition(':')[0]}` or a file that it imports has changed", _RESTORE
                )
            return str(reference)
        if now is None or isinstance(now, dict):
            cause = f"the function `{reference.removeprefix(DIRECT)}` was passed directly, and is not stored"
            raise mistake(cause, "in Python, pass the same study as `study=`")
        if user_code(now, home).fingerprint != fingerprint:
            cause = f"the function `{reference.removeprefix(DIRECT)}` has changed since the run"
            raise mistake(cause, "restore it, and the values that it reads")
        return now  # type: ignore[no-any-return]

    analyses, generate = dict(stored.analyses), stored.generate
    for name, spec in stored.analyses.items():
        for key in (key for key in ("pymc", "python") if getattr(spec, key)):
            now = getattr(given.analyses.get(name), key, None) if given else None
            analyses[name] = spec.model_copy(update={key: code(getattr(spec, key), now, prints[name])})
    if isinstance(generate, str):
        generate = code(generate, given and given.generate, manifest.fingerprints["generator code"])
    stored = stored.model_copy(update={"analyses": analyses, "generate": generate})
    stored._source = Source(home / "manifest.json")

    plan = next(plan for plan in make_plans(stored)[1] if plan.label == label)
    if plan.supplied.fingerprints["cohort"] != manifest.fingerprints["cohort"]:
        raise mistake(f"`{home / str(stored.cohort)}` has changed since the run", _RESTORE)
    engines = {cell.analysis: cell.engine for cell in manifest.cells if cell.scenario == label}
    cells = {name: replace(cell, engine=engines[name]) for name, cell in plan.analyses.items()}
    return replace(plan, analyses=cells, truths=settle_truths(plan, {})[0])


def _references(study: Study) -> list[str]:
    listed = [study.generate, *(spec.pymc or spec.python for spec in study.analyses.values())]
    return [each for each in listed if isinstance(each, str)]


def _home(files: list[str], places: list[Path]) -> Path:
    """The first of `places` that holds all the files."""
    for place in places:
        if not (absent := [file for file in files if not (place / file).is_file()]):
            return place
    cause = f"the study reads `{absent[0]}`, which is not in {' or '.join(map(str, places))}"
    raise mistake(cause, "name the study file beside it with `--study`")
