"""Stored runs whose estimates are drawn directly, so that a test can plant what should be found."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calibrant.reports.notebook import Results
from calibrant.results.manifest import AnalysisEntry, Manifest, MethodEntry, ScenarioEntry
from calibrant.results.rows import Part
from calibrant.results.summary import write_summaries
from calibrant.study.load import load
from calibrant.study.scenarios import scenarios

MODEL = {"effect": "normal(0, 2)", "y": "normal(effect*arm, 4)"}
METHODS = {
    "model": MethodEntry(has_posterior=True),
    "imported": MethodEntry(imported=True),
    "fitted": MethodEntry(weighted=True, scores="fitted"),
}
STUDY = {
    "title": "A planted study",
    "seed": 1,
    "replicates": 2000,
    "scenarios": {"n": [100, 400], "tau": [0, 1.5]},
    "generate": {"arm": "allocate(1, 1)", "y": "normal(tau*arm, 4)"},
    "estimands": {"effect": {"truth": "tau", "units": "mmHg"}},
    "analyses": {"main": {"model": MODEL}},
    "decisions": {"success": "P(effect > 0) > 0.975"},
}


def store(folder, changes=None, bias=None, alter=None, kind="model", engine="conjugate", tables=None):
    """`bias(values)` shifts the estimates; `alter(columns, values, analysis, rng)` may change any column."""
    data = STUDY | (changes or {})
    study, rng = load(data), np.random.default_rng(5)
    count = study.replicates if isinstance(study.replicates, int) else study.replicates.at_most
    (folder / "replicates").mkdir(parents=True)
    entries, cells, truths = [], [], []
    for scenario in scenarios(study):
        label, values = scenario.label, scenario.values
        entries.append(ScenarioEntry(label=label, values=values, replicates=count, n=values.get("n")))
        truth, se = values.get("tau", 0.0), 8 / values.get("n", 100) ** 0.5
        truths.append(
            {"scenario": label, "quantity": "effect", "value": truth, "error": 0, "method": "stated"}
        )
        for analysis in study.analyses or ["first", "second"]:
            estimate = rng.normal(truth + (bias(values) if bias else 0), se, count)
            columns = {"scenario": label, "analysis": analysis, "replicate": np.arange(count)}
            columns |= {"status": "ok", "reason": "", "fit.engine": engine}
            if study.estimands:
                columns |= {"effect.truth": truth, "effect.estimate": estimate, "effect.se": se}
                columns |= {"effect.low": estimate - 1.96 * se, "effect.high": estimate + 1.96 * se}
            columns |= dict.fromkeys(study.decisions, estimate > 1.96 * se)
            if alter:
                alter(columns, values, analysis, rng)
            table = pa.table({name: x if np.ndim(x) else np.full(count, x) for name, x in columns.items()})
            key = f"k{len(cells)}"
            pq.write_table(table, folder / "replicates" / Part(key, "r", 0, count).name)
            cells.append(
                AnalysisEntry(
                    key=key,
                    scenario=label,
                    analysis=analysis,
                    kind=kind,
                    method=METHODS[kind],
                    estimator="mean",
                    engine=engine,
                )
            )
    manifest = Manifest(
        command="calibrant run study.yaml --out results",
        created="2026-01-01T00:00:00",
        study=study.as_data(),
        seed=study.seed,
        scenarios=entries,
        cells=cells,
        tables={"truths": truths} | (tables or {}),
    )
    (folder / "manifest.json").write_text(manifest.model_dump_json())
    write_summaries(folder, manifest)
    return Results(folder)


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    return lambda *args, **options: store(tmp_path_factory.mktemp("run"), *args, **options)
