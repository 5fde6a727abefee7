"""The manifest of a run: what was run, and the fingerprints and versions that later runs must match."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from pathlib import Path
from platform import python_version

from ...results.files import write_whole
from ...results.manifest import AnalysisEntry, Manifest, MethodEntry, ScenarioEntry
from ...results.records import Tables
from ...study.schema import Study
from ..plan import AnalysisPlan, ScenarioPlan, fingerprint
from .store import COURSE

LIBRARIES = ("calibrant", "numpy", "scipy", "pandas", "pyarrow", "pymc", "pytensor", "numba", "nutpie",
             "arviz-stats", "scikit-learn", "formulaic")  # fmt: skip
RECORD_VERSION = 1  # of `solution.json` and `sbc.json`, whose formats are apart from the manifest's
_CHANGE_NO_TRIAL = ("title", "text", "require", "combine")
FOR_ALL = ("calibrant", "numpy", "scipy")


def write_record(path: Path, **fields: object) -> None:
    """What a command other than `run` did, as JSON. It also marks the files beside it as that command's."""
    record = {"format_version": RECORD_VERSION, **fields, "versions": installed(LIBRARIES)}
    write_whole(path, lambda partial: partial.write_text(json.dumps(record, indent=1), "utf-8"))


def new_manifest(
    study: Study, command: str, scenarios: list[ScenarioEntry], cells: list[AnalysisEntry]
) -> Manifest:
    return Manifest(
        command=command,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        study=study.as_data(),
        study_text=study.source.text,
        seed=study.seed,
        random_numbers=study.random_numbers,
        versions={"python": python_version()} | installed(LIBRARIES),
        scenarios=scenarios,
        cells=cells,
    )


def describe_run(
    study: Study,
    plans: Sequence[ScenarioPlan],
    counts: Mapping[str, int],
    tables: Tables,
    command: str,
) -> Manifest:
    scenarios = [
        ScenarioEntry(
            label=plan.label,
            values=plan.resolved.scenario.values,
            replicates=counts[plan.label],
            n=plan.resolved.n,
        )
        for plan in plans
    ]
    manifest = new_manifest(
        study,
        command,
        scenarios,
        [describe_analysis(p, analysis) for p in plans for analysis in p.analyses.values()],
    )
    known = {"fingerprints": data_fingerprints(plans[0]), "tables": tables}
    return manifest.model_copy(update=known | {"versions": manifest.versions | installed(relevant(plans))})


def rules_by_key(plans: Sequence[ScenarioPlan]) -> dict[str, str]:
    """All that an analysis's rows depend on, and that may change without making every stored fit useless."""
    rules = {}
    for plan in plans:
        for analysis in plan.analyses.values():
            time_limit = analysis.resolved.spec.time_limit
            rules[plan.key(analysis)] = plan.rules(analysis) + (
                fingerprint(time_limit, 4) if time_limit else ""
            )
    return rules


def stored_courses(finished: Manifest | None, manifest: Manifest) -> Tables | None:
    """Return a finished run's example trials and adaptation, if this run has the very same trials."""

    def trials_of(run: Manifest) -> list[object]:
        return [
            {key: run.study[key] for key in run.study if key not in _CHANGE_NO_TRIAL},
            run.scenarios,
            run.cells,
        ]

    if finished is None or trials_of(finished) != trials_of(manifest):
        return None
    return finished.tables.courses()


def relevant(plans: Sequence[ScenarioPlan]) -> list[str]:
    """The libraries whose versions can change the rows."""
    used = {x for plan in plans for analysis in plan.analyses.values() for x in analysis.traits.libraries}
    return sorted({*FOR_ALL, *used, *imported_by(plans[0], plans[0].analyses)})


def installed(libraries: Iterable[str]) -> dict[str, str]:
    """Return the version of each of these libraries that is installed."""
    versions = {name: _version(name) for name in libraries}
    return {name: number for name, number in versions.items() if number}


@cache
def _version(library: str) -> str | None:
    """Asked once, so that it goes on describing what this process has loaded."""
    try:
        return version(library)
    except PackageNotFoundError:
        return None


def imported_by(plan: ScenarioPlan, analyses: Iterable[str]) -> set[str]:
    """The installed libraries that the generator and these analyses' own functions import."""
    codes = [
        plan.supplied.generator,
        *(plan.analyses[name].traits.code for name in analyses if name in plan.analyses),
    ]
    packages = {name for code in codes if code for name in code.libraries} - sys.stdlib_module_names
    return {library for package in packages for library in _providers(package)}


@cache
def _providers(package: str) -> list[str]:
    return [package] if _version(package) else packages_distributions().get(package, [])


def describe_analysis(plan: ScenarioPlan, analysis: AnalysisPlan) -> AnalysisEntry:
    """Return the manifest's entry for one analysis in one scenario."""
    traits, program = analysis.traits, analysis.resolved.program
    method = MethodEntry(
        has_posterior=traits.has_posterior,
        runs_user_code=traits.code is not None,
        weighted=traits.weighted,
        scores=traits.scores,
    )
    return AnalysisEntry(
        key=plan.key(analysis),
        scenario=plan.label,
        analysis=analysis.name,
        kind=analysis.traits.kind,
        method=method,
        estimator=analysis.traits.estimator,
        engine=analysis.engine,
        why=analysis.why,
        likelihoods=tuple(line.name for line in program.likelihoods) if program else None,
        fingerprints=dict(analysis.fingerprints),
        course=checked_course(plan, analysis),
    )


def checked_course(plan: ScenarioPlan, analysis: AnalysisPlan) -> str:
    """Return a fingerprint of an analysis's looks, updates and end, if the pre-flight checks depend on them.

    They do where the course shapes the data, and where its predictions are audited.
    """
    resolved = analysis.resolved
    predicts = any(term.function == "predictive" for term in resolved.terms.values())
    return plan.rules(analysis)[:COURSE] if predicts or not resolved.is_plain else ""


def data_fingerprints(plan: ScenarioPlan) -> dict[str, str]:
    """A fingerprint of each thing that every analysis's rows depend on."""
    keys = {
        "seed",
        "random_numbers",
        "level",
        "parameters",
        "generate",
        "missing",
        *(key for key in ("timing", "state") if getattr(plan.study, key)),
    }
    stated = plan.study.model_dump(mode="json", include=keys, exclude={"timing": {"unit"}})
    return {key: fingerprint(value) for key, value in stated.items()} | plan.supplied.fingerprints
