"""`auto` and a default NUTS fit against long NUTS runs, on the same data sets of each non-conjugate example.

Errors are in posterior SDs. The long runs have 40,000 draws, and their own error is part of each figure.
"""

import contextlib
import sys
import tempfile

import numpy as np
from engines import first_analysis
from timing import example

import calibrant

EXAMPLES = ("logistic", "counts", "survival", "ordinal", "emax", "cluster", "dropout", "own-model")
REPLICATES = 16


def measure(name: str) -> str:
    study = first_analysis(name) | {"decisions": {}}
    (analysis,) = study["analyses"].values()
    analysis = {key: value for key, value in analysis.items() if key not in ("engine", "decisions")}
    long = {"sampler": {"draws": 10_000, "target_accept": 0.9}}
    study["analyses"] = {"auto": analysis, "nuts": analysis | {"engine": "nuts"}, "long": analysis | long}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(example(name).parent):
        results = calibrant.run(study, folder, replicates=REPLICATES, workers=1, report=False, progress=False)
        auto, nuts, long = (results.rows(results.manifest.scenarios[0].label, x) for x in study["analyses"])
    estimands = [column.removesuffix(".estimate") for column in long if column.endswith(".estimate")]

    def errors(rows: object, *parts: str) -> np.ndarray:
        return np.array(
            [(rows[f"{x}.{y}"] - long[f"{x}.{y}"]) / long[f"{x}.se"] for x in estimands for y in parts]
        )

    means = errors(auto, "estimate").mean(axis=0)
    cells = [name, ", ".join(sorted(set(auto["fit.engine"])))]
    cells.append(f"{means.mean():.4f} ({means.std(ddof=1) / REPLICATES**0.5:.4f})")
    for parts in (["estimate"], ["low", "high"]):
        cells += [f"{np.sqrt((errors(rows, *parts) ** 2).mean()):.3f}" for rows in (auto, nuts)]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    for name in sys.argv[1:] or EXAMPLES:
        print(measure(name), flush=True)
