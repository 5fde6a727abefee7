"""The manifest of a run, and the refusal to mix its rows with those of a different study."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from platform import python_version

from calibrant.diagnostics.manifest import CellEntry, Manifest, Record, ScenarioEntry
from calibrant.simulate.plan import Cell, Plan, fingerprint
from calibrant.study.errors import Problem
from calibrant.study.schema import Study

LIBRARIES = ("calibrant", "numpy", "scipy", "pandas", "pyarrow", "pymc", "pytensor", "numba", "nutpie",
             "arviz-stats", "scikit-learn", "formulaic")  # fmt: skip
_FOR_ALL = ("calibrant", "numpy", "scipy")
_FOR_SAMPLING = ("pymc", "pytensor", "numba", "nutpie", "arviz-stats")
_FOR_ENGINE = {"conjugate": (), "python": ("pandas",), "importance": _FOR_SAMPLING, "nuts": _FOR_SAMPLING}


def new_manifest(
    study: Study, command: str, scenarios: list[ScenarioEntry], cells: list[CellEntry]
) -> Manifest:
    return Manifest(
        command=command,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        study=study.as_data(),
        study_text=study.source.text,
        seed=study.seed,
        random_numbers=study.random_numbers,
        versions={"python": python_version()} | {name: version(name) for name in LIBRARIES},
        scenarios=scenarios,
        cells=cells,
    )


def describe_run(
    study: Study,
    plans: Sequence[Plan],
    counts: Mapping[str, int],
    tables: Mapping[str, list[Record]],
    command: str,
) -> Manifest:
    scenarios = [
        ScenarioEntry(
            label=plan.label, values=plan.trial.scenario.values, replicates=counts[plan.label], n=plan.trial.n
        )
        for plan in plans
    ]
    manifest = new_manifest(
        study, command, scenarios, [_entry(p, cell) for p in plans for cell in p.cells.values()]
    )
    return manifest.model_copy(update={"fingerprints": _data_fingerprints(plans[0]), "tables": dict(tables)})


def refuse_changes(previous: Manifest, study: Study, plans: Sequence[Plan]) -> None:
    """Raise an error that names each thing which would make new rows differ from the stored ones."""
    problems = _differing(previous.fingerprints, _data_fingerprints(plans[0]))
    stored = {cell.analysis: cell for cell in previous.cells}
    for name, cell in plans[0].cells.items():
        if name in stored:
            problems += _differing(stored[name].fingerprints, cell.fingerprints, "analyses", name)
    relevant = {
        x for cell in previous.cells for x in _FOR_ENGINE.get(cell.engine, ("scikit-learn", "formulaic"))
    }
    for library in (*_FOR_ALL, *sorted(relevant)):
        if (before := previous.versions.get(library)) != (now := version(library)):
            hint = f"install {library}=={before}, or choose a new `--out` folder"
            problems.append(
                Problem(f"the stored results come from {library} {before}, and this is {now}", hint)
            )
    if any(cell.kind == "imported" for cell in previous.cells):
        problems = [
            Problem("the folder holds results of `calibrant summarize`", "choose a new `--out` folder")
        ]
    if problems:
        raise study.source.error(problems)


def _entry(plan: Plan, cell: Cell) -> CellEntry:
    posterior = cell.kind in ("model", "pymc")
    return CellEntry(
        key=plan.key(cell),
        scenario=plan.label,
        analysis=cell.name,
        kind=cell.kind,
        estimator=cell.planned.spec.estimator if posterior else "python" if cell.code else "weighted",
        engine=cell.engine,
        why=cell.why,
        fingerprints=dict(cell.fingerprints),
    )


def _data_fingerprints(plan: Plan) -> dict[str, str]:
    keys = {"seed", "random_numbers", "level", "parameters", "generate", "missing"}
    stated = plan.study.model_dump(mode="json", include=keys)
    return {key: fingerprint(value) for key, value in stated.items()} | plan.supplied.fingerprints


def _differing(before: Mapping[str, str], now: Mapping[str, str], *where: str) -> list[Problem]:
    changed: Iterable[str] = (key for key in {**before, **now} if before.get(key) != now.get(key))
    hint = "restore it, or choose a new `--out` folder; nothing was deleted"
    if where:
        hint = "restore it, give the analysis a new name, or choose a new `--out` folder; nothing was deleted"
    return [
        Problem("this differs from the run that is stored in the folder", hint, (*where, key))
        for key in changed
    ]
