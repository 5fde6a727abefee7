import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calibrant.results.manifest import AnalysisEntry, Manifest, MethodEntry, ScenarioEntry
from calibrant.results.rows import Part
from calibrant.results.summary import write_summaries


@pytest.fixture
def summarised(tmp_path_factory):
    """Stores {(scenario, analysis): columns} as a run, and summarises it. Masked values are empty."""

    def summarise(cells, values=None, study=None, estimator="mean", part=10**9, **fields):
        folder = tmp_path_factory.mktemp("run")
        (folder / "replicates").mkdir()
        scenarios, entries = {}, []
        for index, ((scenario, analysis), given) in enumerate(cells.items()):
            count = max(np.size(column) for column in given.values())
            columns = {"scenario": scenario, "analysis": analysis, "replicate": np.arange(count)}
            columns |= {"status": "ok", "reason": ""} | given
            table = pa.table({name: x if np.ndim(x) else np.full(count, x) for name, x in columns.items()})
            for start in range(0, count, part):
                name = Part(f"k{index}", "r", start, min(start + part, count)).name
                pq.write_table(table.slice(start, part), folder / "replicates" / name)
            levels = (values or {}).get(scenario, {})
            scenarios[scenario] = ScenarioEntry(label=scenario, values=levels, replicates=count)
            names = {"key": f"k{index}", "scenario": scenario, "analysis": analysis}
            entries.append(
                AnalysisEntry(
                    **names,
                    kind="model",
                    method=MethodEntry(has_posterior=True),
                    estimator=estimator,
                    engine="conjugate",
                )
            )
        listed = {"scenarios": list(scenarios.values()), "cells": entries}
        manifest = Manifest(command="run", created="", study=study or {}, **listed, **fields)
        (folder / "manifest.json").write_text(manifest.model_dump_json())
        return write_summaries(folder, manifest)

    return summarise
